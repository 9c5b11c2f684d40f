"""Read a catalogue, filter it by traffic and split it."""

import gc

from poet.catalog.curation import curate, require_every_split
from poet.catalog.items import save_items
from poet.catalog.source import SYNTHETIC_MARK
from poet.datasets.bfvd import read_release
from poet.evaluation import published
from poet.evaluation.records import DatasetInfo
from poet.utils.files import write_json, write_json_lines
from poet.utils.storage import is_remote
from poet.vision.video import total_hours
from poet.workspace.layout import Workspace


def run(workspace: Workspace, dataset: str) -> None:
    settings, data = workspace.settings, workspace.data(dataset)
    source = settings.datasets[dataset]
    gc.disable()  # millions of objects and no cycles, so collecting only costs time
    release = read_release(data.raw, source, source.release) if source.release else None
    curated = curate(data.raw, source, settings.filter, settings.split, workspace.digests(dataset), release)
    write_json_lines(data.dropped, (row.record() for row in curated.dropped))
    hours = total_hours(data.raw, [name for item in curated.items for name in item.media if not is_remote(name)])
    write_json(data.funnel, curated.funnel() | {"hours": hours, "split": settings.split.model_dump()})
    print(f"{dataset}: {curated.summary()}")
    if curated.traffic:
        unknown = curated.unmatched_traffic()
        write_json_lines(data.unmatched, ({"id": name} for name in unknown))
        listed = f"; {len(unknown):,} are not in the catalogue, and are in {data.unmatched.relative_to(workspace.root)}"
        print(f"{dataset}: {curated.traffic.summary()}{listed * bool(unknown)}")
    if source.release and (splits := published.SPLITS.get(dataset.upper())):
        print(f"{dataset}: the paper has", ", ".join(f"{split} {count:,}" for split, count in splits.items()))
    if curated.dropped:
        print(f"{dataset}: every dropped row is in {data.dropped.relative_to(workspace.root)}")
    require_every_split(curated.items, "add rows, or change `split` or `filter` in params.yaml")
    save_items(data.items, curated.items)
    DatasetInfo(curated.language, synthetic=(data.raw / SYNTHETIC_MARK).exists()).save(data.about)
