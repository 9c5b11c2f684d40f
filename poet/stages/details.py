"""Learn the details that the training descriptions speak of, and train the detector that sees them."""

from functools import partial

from poet.catalog.items import read_items
from poet.details.fitting import fit_detector
from poet.evaluation.records import DatasetInfo
from poet.features.store import FeatureStore
from poet.utils.files import write_text
from poet.vision.text_tower import embed_phrases
from poet.workspace.layout import Workspace

NO_DETECTOR_FILE = "none.txt"
NO_DETECTOR = "no training item has media, so there is no detector of details"


def run(workspace: Workspace, dataset: str) -> None:
    data = workspace.data(dataset)
    store = FeatureStore(data.features)
    train = [item for item in store.usable(read_items(data.items, "train")) if len(store[item.id])]
    if not train:
        write_text(data.detector / NO_DETECTOR_FILE, NO_DETECTOR + "\n")  # DVC needs the stage's folder
        print(f"{dataset}: {NO_DETECTOR}")
        return
    language = DatasetInfo.load(data.about).language

    detector = fit_detector(train, store, language, partial(embed_phrases, data.extractor))
    detector.save(data.detector)
    print(
        f"{dataset}: the detector sees {len(detector.typical):,} of {len(detector.vocabulary.labels):,} details, "
        f"and {len(detector.listed.names):,} aspects; {len(detector.kinds):,} kinds of detail exclude each other"
    )
