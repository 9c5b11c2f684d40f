"""The pipeline from stored features to the champion, in this process."""

from mlflow import MlflowClient

from poet.stages import curate, details, evaluate, fingerprint, publish, report, text, train
from poet.tracking.location import local_uri
from poet.workspace.layout import Workspace
from tests.support import set_params

UNTRAINED = {"epochs": 1, "lr": 1e-9}
PHOTO = "data/raw/shop/2.png"
ASPECTS = "材质:纯棉"
CAPTION = "这款蓝色连衣裙，纯棉面料柔软透气。"


def reproduce(root, cells, **sections):
    set_params(root, matrix={"models": cells}, **sections)
    workspace = Workspace(root)
    fingerprint.run(workspace)
    curate.run(workspace, "shop")
    text.run(workspace, "shop")
    details.run(workspace, "shop")
    for cell in workspace.cells():
        train.run(workspace, cell)
        evaluate.run(workspace, cell)
    report.run(workspace)
    publish.run(workspace)


def champion(root, name="poet-shop", uri=None):
    return MlflowClient(uri or local_uri(Workspace(root))).get_model_version_by_alias(name, "champion")
