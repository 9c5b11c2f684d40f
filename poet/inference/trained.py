"""What every model that Poet trained has in its folder: an extractor, a detector, a tokenizer and the guard's words."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from poet.details.detector import Detector
from poet.errors import PoetError
from poet.features.released import NEEDS_FEATURE_FILES, read_released
from poet.features.store import FeatureLayout, Features
from poet.guard.details import DetailChecker
from poet.guard.lexicon import Lexicon
from poet.inference.captioner import Captioner, CaptionRequest, Clip, LoadOptions
from poet.inference.notes import training_note
from poet.models.config import (
    DETECTOR_FOLDER,
    EXPORT_NAME,
    EXTRACTOR_FOLDER,
    GUARD_FILE,
    LEXICON_FILE,
    TOKENIZER_FILE,
    ModelConfig,
)
from poet.settings import Guard, Language
from poet.text.aspects import parse_aspects
from poet.text.tokenizer import Tokenizer
from poet.utils.files import check_format, decode_filename, read_json, write_json
from poet.utils.storage import Location
from poet.vision.distinct import without_blanks
from poet.vision.extractor import Extractor
from poet.vision.frames import Frames, UnreadFile, sample_frames
from poet.vision.spec import BACKBONE_FOLDER, NO_EXTRACTOR, ExtractorSpec, bundle_backbone

GUARD_FORMAT = 1
TRAINED_WITHOUT_MEDIA = "this model was trained without media"


class FramePair(Frames):
    """The frames for a model that reads pictures. They carry the backbone's along, which are more and smaller."""

    def __init__(self, shown: Frames, for_backbone: Frames) -> None:
        super().__init__(shown, shown.unread)
        self.for_backbone = for_backbone


class TrainedCaptioner(Captioner):
    """The base of each model family's captioner. A subclass loads its own weights and implements `generate`."""

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.config = ModelConfig.load(folder)
        self.tokenizer = Tokenizer.load(folder / TOKENIZER_FILE)
        self.search = options.search or self.config.search
        self.shop_words = options.guard or self._stored_shop_words()
        self.lexicon = options.lexicon or self._stored_lexicon()
        self.note = training_note(self.config)
        detector = options.detector or folder / DETECTOR_FOLDER
        # Release 0.4 trained no detector, and nor does a data set without media.
        self.detector = Detector.load(detector) if Detector.is_saved_in(detector) else None

    @cached_property
    def extractor_spec(self) -> ExtractorSpec:
        return ExtractorSpec.load(self.folder / EXTRACTOR_FOLDER)

    @cached_property
    def extractor(self) -> Extractor:
        if self.extractor_spec.method == "released":
            raise PoetError(NEEDS_FEATURE_FILES)
        return Extractor(self.folder / EXTRACTOR_FOLDER, self.device)

    def read_media(self, files: Sequence[Location]) -> Clip:
        if not files:
            return Frames()
        if self.extractor_spec == NO_EXTRACTOR:
            return _left_unread(files)
        if self.extractor_spec.method == "released":
            features, _ = read_released(files, FeatureLayout.of(self.extractor_spec))
            return features
        frames = self.extractor.read(files)
        return Frames(without_blanks(frames), frames.unread)

    def read_frame_pair(self, files: Sequence[Location], count: int, size: int) -> Clip:
        """Decode a product's files twice: for the backbone, and as `count` frames of about `size` x `size` pixels."""
        for_backbone = TrainedCaptioner.read_media(self, files)
        if not files or not isinstance(for_backbone, Frames):  # released features come without frames
            return for_backbone
        return FramePair(sample_frames(files, count, size), for_backbone)

    def extract_features(self, requests: Sequence[CaptionRequest]) -> list[Features]:
        """Return each request's features. Those that hold frames go through the backbone together.

        A product without media has no rows.
        """
        clips = [request.clip if request.features is None else request.features for request in requests]
        clips = [clip.for_backbone if isinstance(clip, FramePair) else clip for clip in clips]
        clips = [clip if len(clip) else FeatureLayout.of(self.extractor_spec).no_rows() for clip in clips]
        raw_clips = [clip for clip in clips if isinstance(clip, list)]
        extracted = iter(self.extractor.encode(raw_clips) if raw_clips else ())
        return [next(extracted) if isinstance(clip, list) else clip for clip in clips]

    def detect_details(self, requests: Sequence[CaptionRequest]) -> list[CaptionRequest]:
        if self.detector is None:
            return list(requests)
        detected = []
        for request, features in zip(requests, self.extract_features(requests), strict=True):
            details = DetailChecker(self.detector, features, request.aspects) if len(features) else None
            detected.append(request._replace(features=features, details=details))
        return detected

    def stated_values(self, text: str) -> dict[str, set[str]]:
        return self.detector.stated_values(text) if self.detector else {}

    def full_stop(self, language: Language) -> str:
        return self.lexicon.full_stop if self.tokenizer.keep_stop_words else ""

    def warm_up(self) -> None:
        spec = self.extractor_spec
        if spec.backbone:
            _ = self.extractor
        blank = np.zeros((1, spec.dim + spec.parts * spec.part_dim), np.float16)
        self.caption_batch([CaptionRequest(blank, parse_aspects("a:b"))])

    def _stored_lexicon(self) -> Lexicon:
        if (self.folder / LEXICON_FILE).exists():
            return Lexicon.load(self.folder / LEXICON_FILE)
        return Lexicon.from_aspects(parse_aspects(self.tokenizer.aspects))  # the oldest models have no lexicon

    def _stored_shop_words(self) -> Guard:
        file = self.folder / GUARD_FILE
        if not file.exists():
            return Guard()
        return Guard(**check_format(read_json(file), GUARD_FORMAT, file))


def export_model(source: Path, into: Path, options: LoadOptions) -> Path:
    """Copy a model's folder so that it stands alone: with its backbone, and with the options as its defaults."""
    target = into / EXPORT_NAME
    shutil.copytree(source, target, copy_function=shutil.copyfile)

    extractor = target / EXTRACTOR_FOLDER
    if ExtractorSpec.load(extractor).backbone and not (extractor / BACKBONE_FOLDER).exists():
        bundle_backbone(source / EXTRACTOR_FOLDER, extractor)

    config = ModelConfig.load(source)
    replace(config, search=options.search or config.search).save(target)
    if options.guard:
        write_json(target / GUARD_FILE, {"format": GUARD_FORMAT, **options.guard.model_dump()})
    if options.detector:
        shutil.copytree(options.detector, target / DETECTOR_FOLDER, copy_function=shutil.copyfile, dirs_exist_ok=True)
    if options.lexicon:
        options.lexicon.save(target / LEXICON_FILE)
    return target


def _left_unread(files: Sequence[Location]) -> Frames:
    """Return no picture, and each file as unread. Raises MediaError if none is readable, as for any other model."""
    sample_frames(files, count=1)
    names = [decode_filename(Path(file).name) for file in files]
    return Frames(unread=[UnreadFile(position, name, TRAINED_WITHOUT_MEDIA) for position, name in enumerate(names)])
