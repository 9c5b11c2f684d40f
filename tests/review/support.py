"""A review in this process, and a reviewer who uses its API."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

from fastapi.testclient import TestClient

from poet.cli.review import open_session
from poet.features.store import FeatureLayout, write_store
from poet.guard.constraints import Wishes
from poet.review.database import open_database
from poet.review.schema import products as product_table
from poet.settings import Dataset
from poet.vision.spec import NO_EXTRACTOR
from poet.web.review import make_review_app
from poet.web.service import Limits
from poet.workspace.layout import Workspace
from tests.language_models import job_of
from tests.support import wait_until
from tests.toy import Toy, fit, save_trained

LIMITS = Limits(upload_bytes=10**6, queue=4)
WISHES = Wishes(candidates=3, banned=("cheap", "便宜"))
LEARNED = [
    (0, "name:Alda|type:dress|colour:Red|material:cotton", "Alda dress in soft red cotton."),
    (0, "name:Dune|type:dress|colour:Red|material:cotton", "Dune dress in red cotton."),
    (0, "name:Brio|type:dress|colour:Blue|material:linen", "Brio dress in blue linen with a round neck."),
    (0, "name:Cove|type:top|colour:White|material:cotton", "Cove top in white cotton with long sleeves."),
]
PRODUCTS = {
    "001": "name:Gale|type:dress|colour:Red|material:cotton",
    "002": "name:Hale|type:top|colour:White|material:cotton",
    "003": "name:Iris|type:dress|colour:Blue|material:linen",
    "004": "name:Juno|type:top|colour:Black|material:wool",
}


def english_model(folder, rows=LEARNED):
    """A model without media, which trains at once."""
    folder.mkdir(exist_ok=True)
    toy = Toy(folder, rows, language="en")
    layout = FeatureLayout.of(NO_EXTRACTOR)
    write_store(folder, layout, [item.id for item in toy.items + toy.val], lambda _: layout.no_rows())
    job = job_of(toy, "adapted", {})
    NO_EXTRACTOR.save(folder / "extractor")
    save_trained(job, fit(job), folder / "model", folder / "extractor")
    return folder / "model"


def write_products(path, products=PRODUCTS):
    rows = [f"{name},{aspects},Old text of {name}.\n" for name, aspects in products.items()]
    path.write_text("id,aspects,description\n" + "".join(rows))
    return path


def rate(confidences):
    """Stand in for a detector, which a model without media lacks. Above one half, a draft has no doubts."""
    with open_database(None) as database, database.writing() as connection:
        for name, confidence in confidences.items():
            connection.execute(
                product_table.update().filter_by(id=name).values(confidence=confidence, flagged=confidence < 0.5)
            )


@contextmanager
def review_app(catalog, model, limits=LIMITS, reading=None):
    """Yield the application of `poet review` in the current folder. Its model runs on a thread, which starts sooner."""
    workspace = Workspace.find()
    dataset = workspace.settings.matrix.datasets[0] if workspace else ""
    arguments = (catalog and str(catalog), reading or Dataset(), model and str(model), False, WISHES)
    with (
        ThreadPoolExecutor(1) as thread,
        patch("poet.review.drafting.model_process", lambda: thread),
        open_session(workspace, dataset, *arguments) as session,
    ):
        yield make_review_app(session, limits, session.uploads)


@contextmanager
def reviewing(catalog, model, **options):
    """Yield a reviewer, once every product has its draft."""
    with review_app(catalog, model, **options) as app, TestClient(app, "http://localhost") as client:
        yield Reviewer(client)


class Reviewer:
    def __init__(self, client, catalog=None):
        self.client = client
        self.catalog = catalog or client.get("/catalogs").json()["catalogs"][0]["key"]
        self.path = f"/catalogs/{self.catalog}"
        wait_until(self._has_every_draft, 120)

    def _has_every_draft(self):
        progress = self.get("progress")
        assert not progress["error"]
        return progress["counts"]["waiting"] == 0

    def get(self, route, **query):
        return self.client.get(f"{self.path}/{route}", params=query).raise_for_status().json()

    def post(self, route, **fields):
        return self.client.post(f"{self.path}/{route}", json={"id": uuid.uuid4().hex} | fields)

    def products(self, view="all", **query):
        return {product["id"]: product for product in self.get("products", view=view, **query)}

    def send(self, product, route="decisions", **fields):
        """Send a request on the product as it was last seen, and return the reply."""
        return self.post(f"products/{product['key']}/{route}", version=product["version"], **fields)

    def decide(self, name, action="accept", text=None):
        product = self.products()[name]
        return self.send(product, action=action, text=text or product["draft"]).raise_for_status().json()

    def drop(self, *files):
        return self.client.post("/catalogs", files=[("files", file) for file in files])
