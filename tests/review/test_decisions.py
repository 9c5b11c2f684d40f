"""The queue and the decisions on it. tests/ops runs these on PostgreSQL too."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from poet.errors import PoetError
from poet.review.database import VERSION_TABLE, open_database
from poet.review.schema import metadata
from tests.review.support import LEARNED, PRODUCTS, english_model, rate, reviewing, write_products
from tests.support import wait_until


def test_the_migrations_build_the_schema_and_a_later_one_is_refused():
    with open_database(None) as database, database.writing() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE, "compare_type": False})
        assert compare_metadata(context, metadata) == []
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = 'future'"))
    with pytest.raises(PoetError, match=r"a later release .* upgrade Poet"), open_database(None):
        pass


def test_the_least_sure_come_first_in_pages_views_and_searches(reviewer):
    rate({"001": 0.9, "002": 0.2, "003": 0.6, "004": 0.2})
    first = reviewer.products(limit=1)["002"]
    assert list(reviewer.products(after=first["key"], confidence=first["confidence"])) == ["004", "003", "001"]
    assert list(reviewer.products("unflagged")) == ["003", "001"]
    assert list(reviewer.products(search="DRESS cotton")) == ["001"]
    assert list(reviewer.products(search="text of 004")) == ["004"]
    assert reviewer.products(search="%") == reviewer.products(search="\0x") == {}
    progress = reviewer.get("progress", search="type:top")
    assert (progress["counts"]["pending"], progress["found"]["flagged"], progress["found"]["unflagged"]) == (4, 2, 0)


def test_a_candidate_counts_as_accepted_and_other_words_as_edited(reviewer):
    second = reviewer.products()["001"]["captions"][1]["caption"]
    assert reviewer.decide("001", text=f" {second}\n")["status"] == "accepted"
    assert reviewer.decide("002", text="=Our own words.")["status"] == "edited"
    reviewer.decide("003", "reject")
    for bad in ("...", "x" * 5001):
        assert reviewer.send(reviewer.products()["004"], action="accept", text=bad).status_code == 422

    sheet = reviewer.client.get(f"{reviewer.path}/accepted.csv").content.decode("utf-8-sig")
    rows = [(row["id"], row["description"], row["decision"]) for row in csv.DictReader(io.StringIO(sheet))]
    assert rows == [("001", second, "accepted"), ("002", "'=Our own words.", "edited")]


def test_of_many_reviewers_at_once_one_wins_and_the_others_hear_who(reviewer):
    seen = reviewer.products()["001"]

    def accept(name):
        return reviewer.send(seen, action="accept", text=f"By {name}.", reviewer=name)

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(accept, "abcdefgh"))
    (winner,) = [reply.json() for reply in replies if reply.status_code == 200]
    assert [reply.json()["product"] for reply in replies if reply.status_code == 409] == [winner] * 7
    assert [event["text"] for event in reviewer.get(f"products/{seen['key']}/history")] == [winner["text"]]


def test_a_resent_decision_counts_once_and_an_offline_chain_overwrites_nobody(reviewer):
    seen = reviewer.products()["001"]
    first = {"id": "first-request", "action": "accept", "text": "First."}
    reviewer.send(seen, **first)
    reviewer.decide("001", text="Second.")
    assert reviewer.send(seen, **first).json()["text"] == "Second."

    assert reviewer.send(seen, id="offline-1", action="skip").status_code == 409
    assert reviewer.send(seen | {"version": "offline-1"}, action="accept", text="Third.").status_code == 409
    assert [event["text"] for event in reviewer.get(f"products/{seen['key']}/history")] == ["Second.", "First."]
    assert reviewer.send(reviewer.products()["002"], action="skip", product_id="other").status_code == 404


def test_undo_goes_back_step_by_step_and_never_over_another_decision(reviewer):
    start = reviewer.products()["001"]
    rewritten = reviewer.send(start, "rewrite", aspects="name:Gale|type:dress|colour:Green|material:silk").json()
    assert "green" in rewritten["draft"] and ["material", "silk"] in rewritten["aspects"]
    edited = reviewer.decide("001", text="Ours.")
    assert reviewer.send(edited, action="undo", undoes=rewritten["version"]).status_code == 409

    product = edited
    for step, earlier in ((edited, rewritten), (rewritten, start)):
        product = reviewer.send(product, action="undo", undoes=step["version"]).json()
        assert product | {"version": "", "changed_at": 0} == earlier | {"version": "", "changed_at": 0}
    actions = [event["action"] for event in reviewer.get(f"products/{start['key']}/history")]
    assert actions == ["undo", "undo", "accept", "rewrite"]
    assert "no aspects" in reviewer.send(product, "rewrite", aspects="").json()["detail"]


def test_all_unflagged_are_accepted_at_once_and_taken_back(reviewer):
    rate({"001": 0.9, "002": 0.2, "003": 0.6, "004": 0.7})
    request = {"id": "all-at-once", "excluding": [reviewer.products()["004"]["key"]]}
    assert [reviewer.post("accept-unflagged", **request).json()["count"] for _ in range(2)] == [2, 2]
    assert all(product["text"] == product["draft"] for product in reviewer.products("accepted").values())
    reviewer.decide("003", text="Changed since.")
    assert reviewer.post("undo-all", undoes="all-at-once").json() == {"count": 1}
    assert list(reviewer.products("accepted")) == ["003"]


def test_captioning_again_keeps_every_decision(catalog, model, tmp_path):
    with reviewing(catalog, model) as reviewer:
        decided = [reviewer.decide("001", text="Ours."), reviewer.decide("002", "reject")]
        seen = reviewer.products()["003"]
    other = english_model(tmp_path / "other", [(0, aspects, f"New! {text}") for _, aspects, text in LEARNED])
    write_products(catalog, {name: f"{aspects}|fit:slim" for name, aspects in PRODUCTS.items() if name != "004"})

    with reviewing(catalog, other) as reviewer:
        now = reviewer.products()
        assert list(now) == ["001", "002", "003"] and now["003"]["draft"].startswith("New!")
        for product in decided:
            assert now[product["id"]] | {"aspects": [], "stamp": ""} == product | {"aspects": [], "stamp": ""}
        # A decision that waited in a browser is still one on the earlier model's draft.
        late = reviewer.send(seen, action="accept", text=seen["draft"], draft=seen["draft"], model=seen["model"]).json()
        assert (late["status"], late["model"]) == ("accepted", seen["model"])


def test_a_new_model_replaces_the_undecided_drafts_of_an_unchanged_catalogue(catalog, model, tmp_path):
    with reviewing(catalog, model) as reviewer:
        accepted = reviewer.decide("001")
    other = english_model(tmp_path / "other", [(0, aspects, f"New! {text}") for _, aspects, text in LEARNED])
    with reviewing(catalog, other) as reviewer:
        wait_until(lambda: len(reviewer.products(search="New!")) == 3, 30)
        assert reviewer.products()["001"] == accepted


def test_another_catalogue_shares_a_decision_only_for_the_same_product(reviewer, model, tmp_path):
    reviewer.decide("001", text="Ours.")
    reviewer.decide("002", text="Ours too.")
    other = write_products(tmp_path / "other.csv", {"001": PRODUCTS["001"], "002": "type:lamp"})
    with reviewing(other, model) as second:
        assert {name: product["text"] for name, product in second.products().items()} == {"001": "Ours.", "002": ""}
        assert second.client.get(f"{reviewer.path}/products").status_code == 404


def test_the_guard_names_the_words_of_an_edit_as_they_were_typed(reviewer):
    def objections(text):
        reply = reviewer.post(f"products/{reviewer.products()['001']['key']}/check", text=text)
        return [(objection["kind"], objection["text"]) for objection in reply.json()]

    assert objections("A red cotton dress.") == objections("") == []
    assert objections("A CHEAP dress in Silk.") == [("banned", "CHEAP"), ("unsupported", "Silk")]
    assert objections("这是顶级的真丝连衣裙。") == [("unlawful", "顶级"), ("unsupported", "真丝")]
    assert objections("A soft soft dress.") == [("repeats", "")]
    assert reviewer.decide("001", text="A cheap dress in silk.")["status"] == "edited"
