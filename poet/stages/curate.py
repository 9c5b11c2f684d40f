"""Read a catalogue, filter it by traffic and split it."""

import gc

from poet.catalog.curation import CurationResult, curate, require_every_split
from poet.catalog.items import Item, save_items
from poet.catalog.source import SYNTHETIC_MARKER_FILE
from poet.datasets.bfvd import read_release
from poet.evaluation import published
from poet.evaluation.records import DatasetInfo
from poet.utils.files import write_json, write_json_lines
from poet.utils.storage import is_remote
from poet.vision.video import total_hours
from poet.workspace.layout import Workspace


def run(workspace: Workspace, dataset: str) -> None:
    settings = workspace.settings
    source = settings.dataset(dataset)
    data = workspace.data(dataset)

    gc.disable()  # millions of objects and no cycles, so collecting only costs time
    release = read_release(data.raw, source, source.release) if source.release else None
    sharing = settings.datasets_sharing(dataset)
    memory = workspace.digests(sharing[0])
    placed: list[Item] = []
    for name in sharing[: sharing.index(dataset) + 1]:  # a column follows the splits of those before it
        curated = curate(data.raw, settings.dataset(name), settings.filter, settings.split, memory, release, placed)
        placed += curated.items

    # These come first, as they explain an empty split.
    write_json_lines(data.dropped, (row.record() for row in curated.dropped))
    local_media = [name for item in curated.items for name in item.media if not is_remote(name)]
    hours = total_hours(data.raw, local_media)
    write_json(data.funnel, curated.funnel() | {"hours": hours, "split": settings.split.model_dump()})
    _report(workspace, dataset, curated)

    require_every_split(curated.items, "add rows, or change `split` or `filter` in params.yaml")
    save_items(data.items, curated.items)
    is_synthetic = (data.raw / SYNTHETIC_MARKER_FILE).exists()
    DatasetInfo(curated.language, is_synthetic, curated.drafts()).save(data.about)


def _report(workspace: Workspace, dataset: str, curated: CurationResult) -> None:
    """Say what was kept, and list the ids that have traffic but no row."""
    data = workspace.data(dataset)
    print(f"{dataset}: {curated.summary()}")
    for note in curated.notes():
        print(f"{dataset}: {note}")

    if curated.traffic:
        unmatched = curated.unmatched_traffic()
        write_json_lines(data.unmatched, ({"id": name} for name in unmatched))
        line = curated.traffic.summary()
        if unmatched:
            listing = data.unmatched.relative_to(workspace.root)
            line += f"; {len(unmatched):,} are not in the catalogue, and are in {listing}"
        print(f"{dataset}: {line}")

    in_paper = published.SPLITS.get(dataset.upper())
    if in_paper and workspace.settings.datasets[dataset].release:
        print(f"{dataset}: the paper has", ", ".join(f"{split} {count:,}" for split, count in in_paper.items()))
    if curated.dropped:
        print(f"{dataset}: every dropped row is in {data.dropped.relative_to(workspace.root)}")
