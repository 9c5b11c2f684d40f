"""Extract what the cache lacks on Ray workers, and build the data set's feature store from the cache."""

from collections.abc import Iterator, Sequence

from poet.catalog.curation import require_every_split
from poet.catalog.items import Item, load_items
from poet.errors import PoetError
from poet.features.released import copy_into_cache
from poet.features.store import FeatureCache, FeatureLayout, Unread, write_store
from poet.utils.files import digest, write_json_lines
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import Workspace

UNREAD_FILE = "unread.jsonl"


def run(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    items, spec = load_items(data.items), ExtractorSpec.load(data.extractor)
    cache = FeatureCache(workspace.feature_cache / spec.identity)
    keys = {item.id: digest([content for content in item.digests if content]) for item in items}
    has_enough = all if spec.method == "released" else any  # released features are a pair of files
    failed = {item.id: "; ".join(_missing(item)) for item in items if not has_enough(item.digests)}
    limit = workspace.settings.features.max_failed

    def report_failures() -> None:
        write_json_lines(data.failed, ({"id": name, "reason": reason} for name, reason in sorted(failed.items())))
        if len(failed) > limit * len(items):
            raise PoetError(
                f"{len(failed):,} of {len(items):,} items cannot be read, which is more than features.max_failed "
                f"({limit:g}); for example {min(failed.values())}. All are in {data.failed.relative_to(workspace.root)}"
            )

    report_failures()  # before hours go into the rest
    cached = cache.keys()
    todo = {keys[item.id]: item for item in items if item.id not in failed and keys[item.id] not in cached}
    unreadable: dict[str, str] = {}
    if spec.method == "released":
        unreadable = copy_into_cache(
            {key: data.media(item.media) for key, item in todo.items()}, FeatureLayout.of(spec), cache
        )
    elif todo:
        from poet.cluster.tasks import extract_into_cache

        files = {
            key: list(zip(data.media(_present(item)), filter(None, item.digests), strict=True))
            for key, item in todo.items()
        }
        unreadable = extract_into_cache(files, data.extractor, cache)
    failed |= {name: unreadable[key] for name, key in keys.items() if key in unreadable}
    report_failures()
    usable = [item for item in items if item.id not in failed]
    require_every_split(usable, "none of its media can be read")
    write_store(data.features, FeatureLayout.of(spec), [item.id for item in usable], lambda name: cache[keys[name]])
    reused = sum(keys[item.id] not in todo for item in usable)
    print(f"{dataset}: extracted {len(todo) - len(unreadable):,}, reused {reused:,}, set aside {len(failed):,}")
    if failed:
        print(f"{dataset}: the reasons are in {data.failed.relative_to(workspace.root)}")

    unread = list(_unread_files(usable, keys, cache.load_unread(set(keys.values()))))
    listing = data.features / UNREAD_FILE
    write_json_lines(listing, unread)
    if unread:
        where = listing.relative_to(workspace.root)
        print(f"{dataset}: {len(unread):,} of {len(usable):,} items are used without some of their files; see {where}")


def _present(item: Item) -> list[str]:
    return [name for name, content in zip(item.media, item.digests, strict=True) if content]


def _missing(item: Item) -> list[str]:
    return [f"{name}: no such file" for name, content in zip(item.media, item.digests, strict=True) if not content]


def _unread_files(
    items: Sequence[Item], keys: dict[str, str], by_key: dict[str, Unread]
) -> Iterator[dict[str, str | list[str]]]:
    """The cache holds positions and not names, as other items may have the same content under other names."""
    for item in items:
        left_out = [f"{_present(item)[position]}: {reason}" for position, reason in by_key.get(keys[item.id], ())]
        if unread := _missing(item) + left_out:
            yield {"id": item.id, "unread_media": unread}
