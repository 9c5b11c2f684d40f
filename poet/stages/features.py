"""Extract what the cache lacks on Ray workers, and build the data set's feature store from the cache."""

from collections.abc import Sequence

from poet.catalog.curation import require_every_split
from poet.catalog.items import Item, load_items
from poet.errors import PoetError
from poet.features.released import copy_into_cache
from poet.features.store import FeatureCache, FeatureLayout, Features, Unread, write_store
from poet.utils.files import digest, write_json_lines
from poet.vision.spec import NO_EXTRACTOR, ExtractorSpec
from poet.workspace.layout import DatasetPaths, Workspace

UNREAD_FILE = "unread.jsonl"


def run(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    items = load_items(data.items)
    spec = ExtractorSpec.load(data.extractor)
    cache = FeatureCache(workspace.feature_cache / spec.identity)
    layout = FeatureLayout.of(spec)
    with_media = [item for item in items if item.media]

    failed = _lacking_files(with_media, spec)
    _record_failures(workspace, data, failed, len(items))  # before hours go into the rest

    to_read = [] if spec == NO_EXTRACTOR else [item for item in with_media if item.id not in failed]
    keys = {item.id: digest(_present_digests(item)) for item in to_read}
    cached = cache.keys()
    todo = {keys[item.id]: item for item in to_read if keys[item.id] not in cached}
    unreadable = _extract(todo, data, spec, cache)
    failed |= {item_id: unreadable[key] for item_id, key in keys.items() if key in unreadable}
    _record_failures(workspace, data, failed, len(items))

    def rows_of(item_id: str) -> Features:
        return cache[keys[item_id]] if item_id in keys else layout.no_rows()

    usable = [item for item in items if item.id not in failed]
    require_every_split(usable, "none of its media can be read")
    write_store(data.features, layout, [item.id for item in usable], rows_of)
    read = [item for item in to_read if item.id not in failed]
    extracted = len(todo) - len(unreadable)
    reused = sum(keys[item.id] not in todo for item in read)
    unseen = f"; {len(usable) - len(read):,} go by their aspects alone" if len(read) < len(usable) else ""
    print(f"{dataset}: extracted {extracted:,}, reused {reused:,}, set aside {len(failed):,}{unseen}")
    if failed:
        print(f"{dataset}: the reasons are in {data.failed.relative_to(workspace.root)}")

    incomplete = _incomplete_items(read, keys, cache)
    listing = data.features / UNREAD_FILE
    write_json_lines(listing, incomplete)
    if incomplete:
        print(
            f"{dataset}: {len(incomplete):,} of {len(usable):,} items are used without some of their files; "
            f"see {listing.relative_to(workspace.root)}"
        )


def _lacking_files(items: Sequence[Item], spec: ExtractorSpec) -> dict[str, str]:
    """Return the reason, by id, for each item that has too few of its files to be read."""
    has_enough = all if spec.method == "released" else any  # released features are a pair of files
    return {item.id: "; ".join(_missing_files(item)) for item in items if not has_enough(item.digests)}


def _record_failures(workspace: Workspace, data: DatasetPaths, failed: dict[str, str], item_count: int) -> None:
    """Write the reasons, and raise PoetError if there are more than the settings allow."""
    write_json_lines(data.failed, ({"id": item_id, "reason": reason} for item_id, reason in sorted(failed.items())))
    limit = workspace.settings.features.max_failed
    if len(failed) > limit * item_count:
        raise PoetError(
            f"{len(failed):,} of {item_count:,} items cannot be read, which is more than features.max_failed "
            f"({limit:g}); for example {min(failed.values())}. All are in {data.failed.relative_to(workspace.root)}"
        )


def _extract(todo: dict[str, Item], data: DatasetPaths, spec: ExtractorSpec, cache: FeatureCache) -> dict[str, str]:
    """Put the items' features in the cache under their keys. Return the reason for each key that cannot be read."""
    if not todo:
        return {}
    if spec.method == "released":
        media = {key: data.media(item.media) for key, item in todo.items()}
        return copy_into_cache(media, FeatureLayout.of(spec), cache)

    from poet.cluster.tasks import extract_into_cache

    files = {}
    for key, item in todo.items():
        locations = data.media(_present_files(item))
        files[key] = list(zip(locations, _present_digests(item), strict=True))
    return extract_into_cache(files, data.extractor, cache)


def _incomplete_items(items: Sequence[Item], keys: dict[str, str], cache: FeatureCache) -> list[dict[str, object]]:
    """Return a record for each item that is used without some of its files."""
    unread_by_key = cache.load_unread(set(keys.values()))
    records: list[dict[str, object]] = []
    for item in items:
        reasons = _missing_files(item) + _name_unread(item, unread_by_key.get(keys[item.id], []))
        if reasons:
            records.append({"id": item.id, "unread_media": reasons})
    return records


def _name_unread(item: Item, unread: Unread) -> list[str]:
    # The cache holds positions and not names, as other items may have the same content under other names.
    return [f"{_present_files(item)[position]}: {reason}" for position, reason in unread]


def _present_digests(item: Item) -> list[str]:
    return [content for content in item.digests if content]


def _present_files(item: Item) -> list[str]:
    return [name for name, content in zip(item.media, item.digests, strict=True) if content]


def _missing_files(item: Item) -> list[str]:
    return [f"{name}: no such file" for name, content in zip(item.media, item.digests, strict=True) if not content]
