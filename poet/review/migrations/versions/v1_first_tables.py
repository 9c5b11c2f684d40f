"""Catalogues, their products, and the products' history."""

from typing import Any

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Integer, Text, UniqueConstraint

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "review_catalogs",
        Column("key", Integer, primary_key=True),
        *_required(Text, "shop", "origin", "upload", "content"),
        *_required(Boolean, "is_export"),
        *_required(JSON, "left_out"),
        UniqueConstraint("shop", "origin", "upload", name="review_catalogs_place"),
    )
    op.create_table(
        "review_products",
        Column("key", Integer, primary_key=True),
        Column("status", Text, nullable=False, server_default="pending"),
        Column("flagged", Boolean, nullable=False, server_default="1"),
        Column("confidence", Double),
        Column("changed_at", Double),
        *_required(Text, "shop", "id", "content", "stamp", "fault"),
        *_required(Text, "job", "model", "version", "reviewer", "draft", "text", default=""),
        *_required(Text, "keywords", "present"),
        *_required(JSON, "media", "aspects", "dead_links"),
        *_required(JSON, "result", default="{}"),
        Column("corrected_aspects", JSON),
    )
    op.create_index("review_products_id", "review_products", ["shop", "id"])
    op.create_index("review_products_queue", "review_products", ["confidence", "key", "status", "flagged"])
    op.create_table(
        "review_listings",
        Column("catalog", Integer, ForeignKey("review_catalogs.key"), primary_key=True),
        Column("product", Integer, ForeignKey("review_products.key"), primary_key=True),
        *_required(Integer, "position"),
    )
    op.create_table(
        "review_events",
        Column("key", Integer, primary_key=True),
        Column("product", Integer, ForeignKey("review_products.key"), nullable=False, index=True),
        *_required(Text, "id", "action", "reviewer"),
        *_required(Double, "at"),
        *_required(JSON, "before", "after"),
        UniqueConstraint("id", "product", name="review_events_once"),
    )


def _required(kind: Any, *names: str, default: str | None = None) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False, server_default=default) for name in names]
