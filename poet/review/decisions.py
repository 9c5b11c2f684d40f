"""What reviewers do to a product. Each change is an event in its history, and can be undone.

A client gives each request an id, which becomes the product's version. So a request that arrives twice counts once,
and one that was based on an earlier version is refused, even at the end of a chain that was made offline.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints
from sqlalchemy import Connection, bindparam, func, select

from poet.catalog.rows import MAX_DESCRIPTION_LENGTH
from poet.errors import PoetError
from poet.review.queue import NotFound, Product, Queue, matching
from poet.review.schema import Status, events, products
from poet.text.layout import tidy_lines
from poet.text.segmentation import is_word

MAX_KEY = 2**31 - 1
MAX_SEARCH_LENGTH = 200

EventId = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_-]{8,64}$")]
Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_DESCRIPTION_LENGTH)]
Name = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200)]
Key = Annotated[int, Field(ge=1, le=MAX_KEY)]
Columns = Mapping[str, Any]


class Request(BaseModel):
    id: EventId
    reviewer: Name = ""


class Change(Request):
    version: Name  # of the product, as the reviewer saw it
    product_id: Name = ""  # if given it must match, in case the address has come to serve another workspace


class Decision(Change):
    action: Literal["accept", "reject", "skip", "undo"]
    text: Text = ""  # to accept
    undoes: Name = ""  # the id of the request to take back
    # What the reviewer was shown, in case another model has captioned the product since.
    draft: str = Field("", max_length=MAX_DESCRIPTION_LENGTH)
    model: Name = ""


class AcceptUnflagged(Request):
    search: str = Field("", max_length=MAX_SEARCH_LENGTH)
    excluding: list[Key] = Field([], max_length=1000)  # the products that the reviewer has begun to edit


class UndoAll(Request):
    undoes: EventId


class Conflict(PoetError):
    """Someone else changed the product first."""

    def __init__(self, product: Product) -> None:
        super().__init__(f"{product.reviewer or 'another reviewer'} has changed {product.id} in the meantime")
        self.product = product


def decide(queue: Queue, key: int, decision: Decision) -> Product:
    """Record a decision, and return the product. Raises Conflict, or PoetError for a text without words."""
    with queue.database.writing() as connection:
        row = queue.row(connection, key)
        if _is_new(connection, row, decision):
            values = _restored(connection, row, decision) if decision.action == "undo" else _decided(row, decision)
            _record(connection, decision, decision.action, [(row, values)])
        return Product.of(queue.row(connection, key))


def replace_draft(queue: Queue, key: int, change: Change, values: Columns) -> Product:
    """Give a product the captions that were written from corrected aspects. It is then undecided. Raises Conflict."""
    with queue.database.writing() as connection:
        row = queue.row(connection, key)
        if _is_new(connection, row, change):
            _record(connection, change, "rewrite", [(row, {**values, "status": Status.PENDING, "text": ""})])
        return Product.of(queue.row(connection, key))


def accept_unflagged(queue: Queue, request: AcceptUnflagged) -> int:
    """Accept the best caption of each pending product that has no doubt. Return how many those are."""
    query = queue.select(products.c.key, products.c.status, products.c.text, products.c.draft)
    query = query.where(*matching("unflagged", request.search), products.c.key.not_in(request.excluding))
    with queue.database.writing() as connection:
        if count := _count_events(connection, request):
            return count
        rows = connection.execute(query).all()
        changes = [(row, {"status": Status.ACCEPTED, "text": row.draft, "draft": row.draft}) for row in rows]
        _record(connection, request, "accept", changes)
    return len(rows)


def undo_all(queue: Queue, request: UndoAll) -> int:
    """Take back `accept_unflagged` for the products that nobody has changed since. Return how many those are."""
    query = queue.select(products.c.key, products.c.status, products.c.text, products.c.draft)
    query = query.where(products.c.version == request.undoes, products.c.status == Status.ACCEPTED)
    with queue.database.writing() as connection:
        if count := _count_events(connection, request):
            return count
        rows = connection.execute(query).all()
        changes = [(row, {"status": Status.PENDING, "text": "", "draft": row.draft}) for row in rows]
        _record(connection, request, "undo", changes)
    return len(rows)


def _is_new(connection: Connection, row: Any, change: Change) -> bool:
    """Return False for a request that is recorded already. Raises Conflict if it was made on another version."""
    if change.product_id not in ("", row.id):
        raise NotFound(f"the catalogue has no product {change.product_id} here")
    if _find_event(connection, row, change.id):
        return False
    if row.version != change.version:
        raise Conflict(Product.of(row))
    return True


def _decided(row: Any, decision: Decision) -> Columns:
    candidates = [caption["caption"] for caption in row.result.get("captions", ())]
    if decision.action == "skip":
        return {"status": Status.SKIPPED, "text": "", "draft": candidates[0] if candidates else ""}

    shown = {"draft": decision.draft or row.draft, "model": decision.model or row.model}
    shown["confidence"] = row.confidence or 0.0  # a decided product waits for no draft
    if decision.action == "reject":
        return shown | {"status": Status.REJECTED, "text": ""}
    if not is_word(decision.text):
        raise PoetError("there is no text to accept")
    if tidy_lines(decision.text) in map(tidy_lines, [shown["draft"], *candidates]):
        return shown | {"status": Status.ACCEPTED, "text": decision.text, "draft": decision.text}
    return shown | {"status": Status.EDITED, "text": decision.text}


def _restored(connection: Connection, row: Any, decision: Decision) -> Columns:
    """Return the values from before an event. Raises Conflict if the product is no longer as that event left it."""
    event = _find_event(connection, row, decision.undoes)
    if event is None or (event.after["status"], event.after["text"]) != (row.status, row.text):
        raise Conflict(Product.of(row))
    return dict(event.before)


def _find_event(connection: Connection, row: Any, event_id: str) -> Any:
    return connection.execute(select(events).where(events.c.id == event_id, events.c.product == row.key)).first()


def _count_events(connection: Connection, request: Request) -> int:
    return connection.execute(select(func.count()).where(events.c.id == request.id)).scalar_one()


def _record(connection: Connection, request: Request, action: str, changes: Sequence[tuple[Any, Columns]]) -> None:
    """Set the values of each row, and add that to its history."""
    if not changes:
        return
    now = time.time()
    update = products.update().where(products.c.key == bindparam("target"))
    update = update.values(version=request.id, reviewer=request.reviewer, changed_at=now)
    connection.execute(update, [{"target": row.key, **values} for row, values in changes])

    insert = events.insert().values(id=request.id, action=action, reviewer=request.reviewer, at=now)
    entries = [
        {"product": row.key, "before": {name: getattr(row, name) for name in values}, "after": values}
        for row, values in changes
    ]
    connection.execute(insert, entries)
