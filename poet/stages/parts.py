"""Learn the product parts, and fix the feature extractor."""

from poet.features.released import describe_release
from poet.utils.devices import describe_device, select_device
from poet.utils.files import read_json
from poet.vision.extractor import fit_extractor
from poet.vision.spec import NO_EXTRACTOR
from poet.workspace.extractors import copy_known_extractor, share_extractor
from poet.workspace.layout import Workspace


def run(workspace: Workspace, dataset: str) -> None:
    settings = workspace.settings
    data = workspace.data(dataset)
    media = [data.media(names) for names in read_json(data.part_media)]
    if settings.datasets[dataset].release:
        describe_release(media).save(data.extractor)
        return
    if not media:
        NO_EXTRACTOR.save(data.extractor)
        print(f"{dataset}: no training item has media, so no backbone is needed")
        return
    if origin := copy_known_extractor(workspace, dataset):
        print(f"{dataset}: the extractor is that of {origin}")
        return
    device = select_device()
    fit_extractor(media, settings.vision, settings.parts, data.extractor, device)
    share_extractor(workspace, dataset)
    print(f"{dataset}: {settings.vision.backbone} with parts: {settings.parts.method}, on {describe_device(device)}")
