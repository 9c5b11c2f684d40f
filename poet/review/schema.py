"""The review database's tables. A change here needs a new revision in migrations/versions."""

from enum import StrEnum
from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)


class Status(StrEnum):
    PENDING = "pending"
    SKIPPED = "skipped"
    ACCEPTED = "accepted"  # as the model wrote it
    EDITED = "edited"
    REJECTED = "rejected"


UNDECIDED = (Status.PENDING, Status.SKIPPED)
APPROVED = (Status.ACCEPTED, Status.EDITED)
DECIDED = (*APPROVED, Status.REJECTED)


class String(TypeDecorator[str]):
    """Text without what PostgreSQL refuses: the NUL character, and halves of emoji."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Any) -> str | None:
        return value and value.replace("\0", " ").encode(errors="replace").decode()


metadata = MetaData()

catalogs = Table(
    "review_catalogs",
    metadata,
    Column("key", Integer, primary_key=True),
    Column("shop", String, nullable=False),  # a workspace's data set
    Column("origin", String, nullable=False),  # the catalogue that was named on the command line
    Column("upload", String, nullable=False),  # the file that was dropped on that catalogue's page, or ""
    Column("content", String, nullable=False),  # a hash of the file and of how it was read
    Column("is_export", Boolean, nullable=False),  # of a platform, which has an import file
    Column("left_out", JSON, nullable=False),  # why, for each row that names no product
    UniqueConstraint("shop", "origin", "upload", name="review_catalogs_place"),
)

products = Table(
    "review_products",
    metadata,
    Column("key", Integer, primary_key=True),
    Column("shop", String, nullable=False),
    # From the catalogue.
    Column("id", String, nullable=False),
    Column("content", String, nullable=False),  # a hash of the media's locations and the listed aspects
    Column("stamp", String, nullable=False),  # a hash of all that was read, with the files' sizes and times
    Column("media", JSON, nullable=False),
    Column("aspects", JSON, nullable=False),
    Column("present", String, nullable=False),  # the shop's own text
    Column("keywords", String, nullable=False),  # what a search looks through
    Column("fault", String, nullable=False),  # why the row cannot be captioned
    Column("dead_links", JSON, nullable=False),  # the media that it names and that has no file, with the reasons
    # From the model.
    Column("job", String, nullable=False, server_default=""),  # a hash of the model and the wishes
    Column("model", String, nullable=False, server_default=""),
    Column("result", JSON, nullable=False, server_default="{}"),  # the captions, and the remarks on them
    Column("draft", String, nullable=False, server_default=""),  # the best caption, or the one that was decided on
    Column("confidence", Double),  # null until it is captioned
    Column("flagged", Boolean, nullable=False, server_default="1"),
    # From the reviewers.
    Column("version", String, nullable=False, server_default=""),  # the id of the last event
    Column("status", String, nullable=False, server_default=Status.PENDING.value),
    Column("text", String, nullable=False, server_default=""),
    Column("corrected_aspects", JSON(none_as_null=True)),
    Column("reviewer", String, nullable=False, server_default=""),
    Column("changed_at", Double),  # in seconds since 1970
    Index("review_products_id", "shop", "id"),
    Index("review_products_queue", "confidence", "key", "status", "flagged"),
)

# Catalogues that list the same product share its row in `products`, and so its decision.
listings = Table(
    "review_listings",
    metadata,
    Column("catalog", Integer, ForeignKey(catalogs.c.key), primary_key=True),
    Column("product", Integer, ForeignKey(products.c.key), primary_key=True),
    Column("position", Integer, nullable=False),
)

# Rows are only ever added here.
events = Table(
    "review_events",
    metadata,
    Column("key", Integer, primary_key=True),
    Column("id", String, nullable=False),  # chosen by the client, so that a request that is sent twice counts once
    Column("product", Integer, ForeignKey(products.c.key), nullable=False, index=True),
    Column("action", String, nullable=False),
    Column("reviewer", String, nullable=False),
    Column("at", Double, nullable=False),
    Column("before", JSON, nullable=False),  # the product's columns that it set, with their earlier values
    Column("after", JSON, nullable=False),
    UniqueConstraint("id", "product", name="review_events_once"),
)
