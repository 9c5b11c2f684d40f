"""List the training media that parts are learned from. The list stays, as new parts change every feature."""

from poet.catalog.items import load_items
from poet.errors import PoetError
from poet.utils.files import digest, read_json, write_json
from poet.workspace.layout import Workspace

ITEMS = 256


def run(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    if not data.part_media.exists():
        write_list(workspace, dataset)
    held_out = {tuple(item.media) for item in load_items(data.items) if item.split != "train"}
    if moved := held_out.intersection(map(tuple, read_json(data.part_media))):
        raise PoetError(
            f"parts were learned from {len(moved)} items that are now in the validation or test split; "
            f"run `poet refit-parts --dataset {dataset}`, after which every item is extracted again"
        )


def write_list(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    train = [item for item in load_items(data.items) if item.split == "train" and any(item.digests)]
    write_json(data.part_media, [item.media for item in sorted(train, key=lambda item: digest(item.id))[:ITEMS]])
