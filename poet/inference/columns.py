"""Several models that each write one column of the same products, and read their media once where they can."""

from collections.abc import Sequence

from poet.inference.captioner import Captioner, CaptionRequest
from poet.inference.trained import TrainedCaptioner


def reads_alike(first: Captioner, other: Captioner) -> bool:
    """Whether both models make the same frames and features of any media, so that one's requests serve the other."""
    if not (isinstance(first, TrainedCaptioner) and isinstance(other, TrainedCaptioner)):
        return False
    has_same_reader = type(first).read_media is type(other).read_media
    return has_same_reader and first.extractor_spec.identity == other.extractor_spec.identity


def with_features(captioner: Captioner, requests: Sequence[CaptionRequest]) -> list[CaptionRequest]:
    """Return the requests with their features, so that the backbone runs for none of them again."""
    if not isinstance(captioner, TrainedCaptioner):
        return list(requests)
    all_features = captioner.extract_features(requests)
    return [request._replace(features=features) for request, features in zip(requests, all_features, strict=True)]
