"""List the training media that parts are learned from. The list is kept, because new parts change every feature."""

from poet.catalog.items import load_items
from poet.errors import PoetError
from poet.utils.files import digest, read_json, write_json
from poet.workspace.layout import Workspace

MAX_ITEMS = 256


def run(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    if not (data.part_media.exists() and read_json(data.part_media)):  # a data set may gain its first media
        write_part_media(workspace, dataset)
    listed = {tuple(media) for media in read_json(data.part_media)}
    held_out = {tuple(item.media) for item in load_items(data.items) if item.split != "train"}
    if leaked := listed & held_out:
        raise PoetError(
            f"parts were learned from {len(leaked)} items that are now in the validation or test split; "
            f"run `poet refit-parts --dataset {dataset}`, after which every item is extracted again"
        )


def write_part_media(workspace: Workspace, dataset: str) -> None:
    """Choose training items by a hash of their ids, and write the list of their media anew."""
    data = workspace.data(dataset)
    candidates = [item for item in load_items(data.items) if item.split == "train" and any(item.digests)]
    candidates.sort(key=lambda item: digest(item.id))
    for name in workspace.settings.datasets_sharing(dataset):  # one list gives them one extractor
        write_json(workspace.data(name).part_media, [item.media for item in candidates[:MAX_ITEMS]])
