"""Train, validation and test rows that share no product and no file."""

from collections.abc import Sequence

from poet.catalog.items import Dropped, Item
from poet.files import digest
from poet.settings import Split

_CLAIM_ORDER = {"test": 0, "val": 1, "train": 2, "": 3}


def hashed_split(key: str, shares: Split) -> str:
    position = int(digest(key), 16) / 2**128
    return "test" if position < shares.test else "val" if position < shares.test + shares.val else "train"


def assign_splits(items: Sequence[Item], shares: Split) -> tuple[list[Item], list[Dropped]]:
    """Items without a split follow an earlier twin, or else a hash, so appended rows move none."""
    files, products, dropped = dict[str, Item](), dict[str, Item](), list[Dropped]()
    for item in sorted(items, key=lambda item: _CLAIM_ORDER[item.split]):
        contents = item.digests or [""] * len(item.media)
        links = [("file", files, content or name) for content, name in zip(contents, item.media, strict=True)]
        links += [("product", products, item.product_id)] if item.product_id else []
        twins = [(what, owners[key]) for what, owners, key in links if key in owners]
        if not item.split:
            item.split = twins[0][1].split if twins else hashed_split(item.product_id or item.id, shares)
        if clashes := [(what, twin) for what, twin in twins if twin.split != item.split]:
            what, twin = clashes[0]
            dropped += item.drop("twin", f"same {what} as {twin.id}, which is in the {twin.split} split")
        else:
            for _, owners, key in links:
                owners.setdefault(key, item)
    gone = {row.id for row in dropped}
    return [item for item in items if item.id not in gone], dropped
