"""The base of the captioners that consult what the shop wrote about the products most like a new one."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from statistics import fmean, median

from scipy.special import softmax

from poet.catalog.curation import PRODUCTS_TO_LEARN_FROM
from poet.details.caption import Caption, Reason
from poet.features.store import Features
from poet.guard.repair import is_title
from poet.inference.captioner import CaptionRequest, CaptionResult, LoadOptions
from poet.inference.consensus import Consensus, NgramRarity, Reference
from poet.inference.trained import TrainedCaptioner
from poet.models.adaptation import Adapted, Slots, plain_description
from poet.models.examples import ExampleIndex
from poet.text.segmentation import is_word, tokenize

NEIGHBOURS = 20
TEXTS_TO_TELL_TITLES = 50
SHARPNESS = 0.45  # the index's logits are fitted to pick one neighbour, and a consensus wants several
MIN_SHARE_OF_USUAL_LENGTH = 0.4  # "Hinges are sold separately." states nothing wrong, and describes nothing
AGREEMENT_WEIGHT = 0.2  # of a draft's agreement with the detector, beside its consensus with the neighbours


@dataclass(frozen=True)
class Product:
    """A request without its bans and its limit, and the descriptions of its neighbours in its own terms."""

    request: CaptionRequest
    features: Features
    neighbours: list[Adapted]  # the nearest first
    comparable: list[Adapted]  # those so alike that their descriptions may hold for this product too
    consensus: Consensus


class NeighbourCaptioner(TrainedCaptioner):
    """A subclass writes several drafts. Of what the guard leaves, the one most like the neighbours' texts wins."""

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.language = self.tokenizer.language
        self.index = ExampleIndex.load(folder)
        self.slots = Slots(self.index.examples)
        self._rarity = NgramRarity(self.index.description_words, self.language)

    @abstractmethod
    def draft(self, products: Sequence[Product]) -> list[list[str]]:
        """Return some drafts for each product. The first wins a tie."""

    def generate(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        """Bans and the length limit only cut the chosen text, since another draft might state other facts."""
        products = list(map(self._look_up, map(_unrestricted, requests), self.extract_features(requests)))
        return list(map(self._choose, self.draft(products), products, requests))

    def caption_batch(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        """On a small catalogue the few captions without a doubt are no safer than the others, so they get one."""
        results = super().caption_batch(requests)
        if len(self.index.examples) >= PRODUCTS_TO_LEARN_FROM:
            return results
        return [result._replace(checked=list(map(self._doubted, result.checked))) for result in results]

    @cached_property
    def writes_titles(self) -> bool:
        """Whether the shop's texts are runs of keywords, and not prose."""
        sample = self.index.examples[:TEXTS_TO_TELL_TITLES]
        return fmean(is_title(tokenize(example.text, self.language)) for example in sample) > 1 / 2

    def guarded(self, draft: str, request: CaptionRequest) -> str:
        """Return what the guard and the wishes leave of one draft."""
        return self.apply_guard([draft], request).best

    def _doubted(self, caption: Caption) -> Caption:
        return caption if caption.doubts else Caption.doubted_whole(caption.text, Reason.BORROWED, self.language)

    def _look_up(self, request: CaptionRequest, features: Features) -> Product:
        examples = self.index.nearest(features, request.aspects, NEIGHBOURS)
        neighbours = [self.slots.adapt(example, request.aspects) for example in examples]
        chances = softmax([SHARPNESS * example.similarity for example in examples]).tolist()
        references = list(map(Reference, [adapted.text for adapted in neighbours], chances))
        is_comparable = [self.index.is_comparable(example, request.aspects) for example in examples]
        # Without aspects there is nothing else to write from.
        comparable = list(compress(neighbours, is_comparable)) if request.aspects else neighbours
        return Product(request, features, neighbours, comparable, Consensus(references, self._rarity))

    def _choose(self, drafts: Sequence[str], product: Product, request: CaptionRequest) -> CaptionResult:
        guarded = filter(is_word, dict.fromkeys(self.guarded(draft, product.request) for draft in drafts))
        ranked = sorted(guarded, key=lambda text: self._merit(text, product), reverse=True)
        result = self.apply_guard(ranked or [self._plain_text(request)], request)
        usual_length = median(len(adapted.text) for adapted in product.neighbours)
        is_stub = not ranked or len(ranked[0]) < MIN_SHARE_OF_USUAL_LENGTH * usual_length
        return result._replace(clip=product.features, is_stub=is_stub)

    def _merit(self, text: str, product: Product) -> float:
        details = product.request.details
        agreement = details.agreement(tokenize(text, self.language)) if details else 0
        return product.consensus(text) + AGREEMENT_WEIGHT * agreement

    def _plain_text(self, request: CaptionRequest) -> str:
        """Return the aspects themselves, for when no draft can stand."""
        title = self.slots.plain_title(request.aspects) if self.writes_titles else ""
        return title or plain_description(request.aspects, self.language)


def _unrestricted(request: CaptionRequest) -> CaptionRequest:
    return request._replace(wishes=replace(request.wishes, banned=(), max_length=None))
