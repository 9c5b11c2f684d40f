"""What a workspace's reviewers have decided, over all its catalogues."""

from collections import Counter, defaultdict
from typing import Any

from sqlalchemy import func, select

from poet.review.database import Database, has_database, open_database
from poet.review.schema import APPROVED, DECIDED, Status, products
from poet.workspace.layout import Workspace


def decided_texts(workspace: Workspace, dataset: str = "") -> dict[str, str]:
    """Return each decided product's text by its id, and "" for a rejected one. The data set is by default the first."""
    if not has_database(workspace):
        return {}
    with open_database(workspace, dataset) as database:
        decided = [row for row in latest_decisions(database).values() if row.status in DECIDED]
    return {row.id: row.text if row.status in APPROVED else "" for row in decided}


def latest_decisions(database: Database) -> dict[str, Any]:
    """Return the row of each product that a reviewer has touched. Of several with one id, the last decided counts."""
    columns = products.c["id", "status", "text", "present", "media", "aspects", "corrected_aspects"]
    query = select(*columns).where(products.c.shop == database.shop, products.c.version != "")
    with database.reading() as connection:
        rows = connection.execute(query.order_by(products.c.status.in_(DECIDED), products.c.changed_at))
        return {row.id: row for row in rows}


def counts_by_model(database: Database) -> dict[str, Counter[Status]]:
    """Count the drafts that were accepted unchanged, edited and rejected, for each model that wrote any of them."""
    group = (products.c.model, products.c.status)
    conditions = (products.c.shop == database.shop, products.c.version != "", products.c.draft != "")
    counts: dict[str, Counter[Status]] = defaultdict(Counter)
    with database.reading() as connection:
        for model, status, count in connection.execute(
            select(*group, func.count()).where(*conditions).group_by(*group)
        ):
            counts[model][Status(status)] = count if status in DECIDED else 0
    return dict(counts)
