"""Brings a catalogue's rows into the review database. Doing so again keeps every decision."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, bindparam, select

from poet.catalog.cells import identifier
from poet.catalog.rows import read_aspects, read_descriptions
from poet.catalog.source import CatalogSource
from poet.catalog.table import Row
from poet.errors import PoetError
from poet.inference.catalog_io import RowTask, read_rows
from poet.review.database import Database
from poet.review.queue import Queue
from poet.review.schema import UNDECIDED, catalogs, listings, products
from poet.text.aspects import fold
from poet.utils.files import decode_filename, digest

MAX_ID_LENGTH = 200

Entry = dict[str, Any]  # a product's columns that come from the catalogue


def import_catalog(
    database: Database, source: CatalogSource, origin: str, upload: str = "", content: str = ""
) -> Queue:
    """Add or update a catalogue, and return its queue. Raises PoetError if it lists no product.

    An id that this catalogue listed before is the same product. So is one that another lists with the same content.
    """
    left_out: list[str] = []
    entries = list(_read_entries(source, left_out))
    if not entries:
        raise PoetError(f"{source.file.name} lists no product" + "".join(f"; {why}" for why in left_out[:1]))

    with database.writing() as connection:
        place = {"shop": database.shop, "origin": origin, "upload": upload}
        about = {"content": content, "left_out": left_out, "is_export": source.table.export is not None}
        queue = Queue(database, _save_catalog(connection, place, about))
        keys = _save_products(connection, queue, entries)
        connection.execute(listings.delete().where(listings.c.catalog == queue.catalog))
        listed = [{"product": key, "position": position} for position, key in enumerate(keys)]
        connection.execute(listings.insert().values(catalog=queue.catalog), listed)
    return queue


def _read_entries(source: CatalogSource, left_out: list[str]) -> Iterator[Entry]:
    """Yield an entry for the first row of each id. Why a row has no usable id goes to `left_out`."""
    seen = set()
    for (number, cells), task in zip(source.table.read_data_rows(), read_rows(source, False), strict=True):
        row = source.table.cells_by_column(cells)
        try:
            product_id = _read_id(row)
        except PoetError as error:
            left_out.append(f"row {number}: {error}")
            continue
        if product_id in seen:
            continue
        seen.add(product_id)

        entry: Entry = {"id": product_id, "dead_links": source.find_media.dead_links(row), "present": "", "aspects": []}
        with suppress(PoetError):  # the task has the reason
            entry["aspects"] = task.aspects if isinstance(task, RowTask) else read_aspects(row)
            entry["present"] = next(filter(None, read_descriptions(row)), "")
        entry["media"] = list(map(str, task.media)) if isinstance(task, RowTask) else []
        entry["fault"] = "" if isinstance(task, RowTask) else decode_filename(task.error)
        entry["keywords"] = fold(" ".join([product_id, *map(str, entry["aspects"])]))
        entry["content"] = digest(entry["media"], entry["aspects"])
        yield entry | {"stamp": digest(entry, isinstance(task, RowTask) and task.stamp)}


def _read_id(row: Row) -> str:
    product_id = identifier(row.get("id", ""))
    if not product_id:
        raise PoetError("id is empty")
    if len(product_id) > MAX_ID_LENGTH:
        raise PoetError(f"an id may have at most {MAX_ID_LENGTH} characters")
    return product_id


def _save_catalog(connection: Connection, place: dict[str, str], about: dict[str, Any]) -> int:
    key = connection.scalar(select(catalogs.c.key).filter_by(**place))
    if key is None:
        return connection.scalars(catalogs.insert().values(**place, **about).returning(catalogs.c.key)).one()
    connection.execute(catalogs.update().filter_by(key=key).values(about))
    return int(key)


def _save_products(connection: Connection, queue: Queue, entries: Sequence[Entry]) -> list[int]:
    """Insert the new products and update the changed ones. Return the key of each entry."""
    shop = queue.database.shop
    columns = (products.c.key, products.c.id, products.c.content, products.c.stamp)
    listed = {row.id: row for row in connection.execute(queue.select(*columns))}
    in_shop = connection.execute(select(*columns).where(products.c.shop == shop).order_by(products.c.key))
    alike = {(row.id, row.content): row for row in in_shop}

    keys = {}
    new = []
    changed = []
    for entry in entries:
        known = listed.get(entry["id"]) or alike.get((entry["id"], entry["content"]))
        if known is None:
            new.append(entry)
            continue
        keys[entry["id"]] = known.key
        if known.stamp != entry["stamp"]:
            changed.append(entry | {"target": known.key})

    if changed:
        _update_products(connection, changed)
    if new:
        inserted = connection.execute(products.insert().values(shop=shop).returning(products.c.id, products.c.key), new)
        keys |= {row.id: row.key for row in inserted}
    return [keys[entry["id"]] for entry in entries]


def _update_products(connection: Connection, changed: Sequence[Entry]) -> None:
    """A changed product is captioned again, unless it is decided. New aspects take the place of corrected ones."""
    update = products.update().where(products.c.key == bindparam("target"))
    targets = [{"target": entry["target"], "new_content": entry["content"]} for entry in changed]
    is_undecided = (products.c.status == UNDECIDED[0]) | (products.c.status == UNDECIDED[1])
    has_new_content = products.c.content != bindparam("new_content")
    connection.execute(update.where(is_undecided, has_new_content).values(corrected_aspects=None), targets)
    connection.execute(update.where(is_undecided).values(confidence=None), targets)
    connection.execute(update.values(job=""), changed)
