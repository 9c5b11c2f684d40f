"""List the training media that parts are learned from. The list stays, as new parts change every feature."""

from poet.catalog.items import load_items
from poet.files import digest, write_json
from poet.workspace.layout import Workspace

ITEMS = 256


def run(workspace: Workspace, dataset: str) -> None:
    if not workspace.data(dataset).part_media.exists():
        write_list(workspace, dataset)


def write_list(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    train = [item for item in load_items(data.items) if item.split == "train" and all(item.digests)]
    write_json(data.part_media, [item.media for item in sorted(train, key=lambda item: digest(item.id))[:ITEMS]])
