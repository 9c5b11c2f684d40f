"""Reads one catalogue's queue: its products, the least sure first, with their counts and history."""

from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, Select, exists, func, or_, select, tuple_

from poet.errors import PoetError
from poet.inference.reply import CheckedCaption
from poet.review.database import Database
from poet.review.schema import APPROVED, Status, events, listings, products
from poet.text.aspects import Aspect, fold

View = Literal["pending", "flagged", "unflagged", "skipped", "accepted", "rejected", "all"]
Position = tuple[float, int]  # in the queue: a product's confidence, and its key

MAX_SEARCH_WORDS = 10

_STATUSES: dict[View, tuple[Status, ...]] = {
    "pending": (Status.PENDING,),
    "flagged": (Status.PENDING,),
    "unflagged": (Status.PENDING,),
    "skipped": (Status.SKIPPED,),
    "accepted": APPROVED,
    "rejected": (Status.REJECTED,),
    "all": tuple(Status),
}
_IS_FLAGGED: dict[View, bool] = {"flagged": True, "unflagged": False}


class NotFound(PoetError):
    """The catalogue, the product or the file is not one of this review's."""


class Product(BaseModel):
    """A product as a reviewer sees it."""

    key: int
    id: str
    stamp: str
    media: list[str]
    aspects: list[Aspect]  # with the reviewers' corrections
    present: str
    dead_links: list[str]
    model: str
    captions: list[CheckedCaption] = []
    error: str = ""  # why there is no caption
    unread_media: list[str] = []
    draft: str
    confidence: float | None
    flagged: bool
    version: str
    status: Status
    text: str
    reviewer: str
    changed_at: float | None

    @classmethod
    def of(cls, row: Any) -> Self:
        aspects = row.aspects if row.corrected_aspects is None else row.corrected_aspects
        return cls(**dict(row._mapping) | row.result | {"aspects": aspects})


class HistoryEntry(BaseModel):
    action: str
    reviewer: str
    at: float
    status: Status
    text: str  # the accepted text, or the draft


@dataclass(frozen=True)
class Queue:
    database: Database
    catalog: int

    def page(self, view: View, search: str = "", after: Position | None = None, limit: int = 50) -> list[Product]:
        """Return the captioned products that come after a position."""
        position = (products.c.confidence, products.c.key)
        query = self.select(products).where(*matching(view, search)).order_by(*position).limit(limit)
        if after:
            query = query.where(tuple_(*position) > after)
        with self.database.reading() as connection:
            return list(map(Product.of, connection.execute(query)))

    def counts(self, search: str = "") -> dict[str, int]:
        """Count the products of each view, and as `waiting` those that are not captioned yet."""
        counters: dict[str, Any] = {view: func.count().filter(*matching(view)) for view in _STATUSES}
        counters["waiting"] = func.count().filter(products.c.confidence.is_(None))
        query = self.select(*counters.values()).where(*_found_by(search))
        with self.database.reading() as connection:
            return dict(zip(counters, connection.execute(query).one(), strict=True))

    def product(self, key: int) -> Product:
        with self.database.reading() as connection:
            return Product.of(self.row(connection, key))

    def history(self, key: int) -> list[HistoryEntry]:
        """Return what reviewers did to a product, the latest first."""
        with self.database.reading() as connection:
            self.row(connection, key)
            found = connection.execute(select(events).where(events.c.product == key).order_by(events.c.key.desc()))
            return list(map(_history_entry, found))

    def approved(self) -> list[Product]:
        """Return the accepted and edited products, in the catalogue's order."""
        query = select(products).join(listings).filter_by(catalog=self.catalog).order_by(listings.c.position)
        query = query.where(products.c.status.in_(APPROVED))
        with self.database.reading() as connection:
            return list(map(Product.of, connection.execute(query)))

    def select(self, *columns: Any) -> Select[Any]:
        """Return a query on this catalogue's products."""
        # With a join, SQLite would read and sort every product, and not go along the queue's index.
        is_listed = exists().where(listings.c.catalog == self.catalog, listings.c.product == products.c.key)
        return select(*columns).select_from(products).where(is_listed)

    def row(self, connection: Connection, key: int) -> Any:
        """Return a product's columns. Raises NotFound unless this catalogue lists it."""
        row = connection.execute(self.select(products).where(products.c.key == key)).first()
        if row is None:
            raise NotFound("the catalogue has no such product")
        return row


def matching(view: View, search: str = "") -> list[ColumnElement[bool]]:
    """Return the conditions on the products that a view and a search show."""
    conditions = [products.c.confidence.is_not(None), products.c.status.in_(_STATUSES[view]), *_found_by(search)]
    if view in _IS_FLAGGED:
        conditions.append(products.c.flagged == _IS_FLAGGED[view])
    return conditions


def _found_by(search: str) -> list[ColumnElement[bool]]:
    """Every word must occur in the id, the aspects or one of the texts."""
    texts = (products.c.draft, products.c.text, products.c.present)
    conditions = []
    for word in search.split()[:MAX_SEARCH_WORDS]:
        in_texts = (text.icontains(word, autoescape=True) for text in texts)
        conditions.append(or_(products.c.keywords.contains(fold(word), autoescape=True), *in_texts))
    return conditions


def _history_entry(event: Any) -> HistoryEntry:
    text = event.after["text"] or event.after["draft"]
    return HistoryEntry(
        action=event.action, reviewer=event.reviewer, at=event.at, status=event.after["status"], text=text
    )
