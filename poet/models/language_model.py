"""A language model in the hub's layout, which continues a prompt by a beam search that a check can steer."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from poet.errors import PoetError
from poet.settings import Search
from poet.text.segmentation import detokenize, language_of, whole_sentences
from poet.utils.devices import precision_dtype, widen_on_overflow

TOKENS_TRIED = 8  # after each hypothesis
MAX_NATS_BEHIND = 3  # a hypothesis that trails the best by more is not worth a row of the batch

TextCheck = Callable[[str, bool], bool]  # given a text and whether it is finished: may it stand?


@dataclass
class Hypothesis:
    ids: list[int]
    log_probability: float
    parent_row: int = 0  # in the batch of the step that wrote its last token
    row: int = 0  # in the next batch


class Continuations(NamedTuple):
    """What search found for one prompt."""

    texts: list[str]  # the best first; there may be none
    has_ended: bool  # if not, the check or the limit stopped every hypothesis, and the text is only a beginning


class LanguageModel:
    """Any causal model, or an encoder such as BERT that is made to read from left to right."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype | None = None) -> None:
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        dtype = dtype or precision_dtype(device)
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            config.is_decoder = True
            network: Any = AutoModelForCausalLM.from_pretrained(
                folder, config=config, dtype=dtype, use_safetensors=True, trust_remote_code=False
            )
            self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise PoetError(f"{folder} is not a language model: {reason}") from None
        self.network = widen_on_overflow(network.to(device).eval())
        self.is_wordpiece = self.tokenizer.eos_token_id is None  # as in BERT, which knows neither spaces nor lines
        self.end_id: int = self.tokenizer.sep_token_id if self.is_wordpiece else self.tokenizer.eos_token_id

    def encode(self, text: str) -> list[int]:
        """Return a text's ids. An aspect that spells a special token stays text."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def decode(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return detokenize(text.split(), language_of(text)) if self.is_wordpiece else text.removeprefix(" ")

    def training_inputs(self, prompts: Sequence[str], replies: Sequence[str]) -> tuple[dict[str, Tensor], list[int]]:
        """Return the prompts with their replies as one batch, and how many of each row's last tokens are the reply."""
        reply_ids = [[*self.encode(f" {reply}"), self.end_id] for reply in replies]
        rows = [self.encode(prompt) + reply for prompt, reply in zip(prompts, reply_ids, strict=True)]
        return self._batch(rows), list(map(len, reply_ids))

    @torch.inference_mode()
    def generate(
        self, prompts: Sequence[str], checks: Sequence[TextCheck], max_tokens: int, search: Search
    ) -> list[Continuations]:
        """Return each prompt's continuations that pass its check.

        transformers' own search reads a prompt once for each beam, and computes finished rows until all are done.
        """
        from poet.models.beam_cache import BeamCache  # which imports transformers

        beams = [_Beam(self, check, search, row) for row, check in enumerate(checks)]
        batch = self._batch(list(map(self.encode, prompts)))
        width = batch["input_ids"].size(1)
        max_length = min(width + max_tokens, self.network.config.max_position_embeddings)
        cache = BeamCache(self.network.config, len(prompts), len(prompts) * search.beams, max_length)
        for length in range(width, max_length):
            output = self.network(**batch, cache=cache, use_cache=True, logits_to_keep=1)
            top = output.logits[:, -1].float().log_softmax(-1).topk(TOKENS_TRIED)
            choices = list(map(zip, top.indices.tolist(), top.values.tolist()))
            live = [hypothesis for beam in beams for hypothesis in beam.advance(choices)]
            if not live:
                break
            rows = cache.branch([hypothesis.parent_row for hypothesis in live], length)
            for hypothesis, row in zip(live, rows, strict=True):
                hypothesis.row = row
            batch = _next_batch(batch, sorted(live, key=lambda hypothesis: hypothesis.row))
        return [beam.continuations() for beam in beams]

    def save(self, folder: Path) -> None:
        self.network.half().save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def _batch(self, rows: Sequence[list[int]]) -> dict[str, Tensor]:
        """Pad on the left, so that every row ends in the same column."""
        width = max(map(len, rows))
        limit = self.network.config.max_position_embeddings
        if width > limit:
            raise PoetError(f"a text takes {width:,} tokens, and the language model reads at most {limit:,}")
        ids = torch.tensor([[self.end_id] * (width - len(row)) + row for row in rows], device=self.network.device)
        lengths = ids.new_tensor(list(map(len, rows)))
        positions = torch.arange(width, device=ids.device) - (width - lengths[:, None])
        return {"input_ids": ids, "attention_mask": (positions >= 0).long(), "position_ids": positions.clamp(min=0)}


def _next_batch(batch: dict[str, Tensor], hypotheses: Sequence[Hypothesis]) -> dict[str, Tensor]:
    """Return the inputs that continue a batch with these hypotheses' last tokens, one to a row."""
    parents = batch["input_ids"].new_tensor([hypothesis.parent_row for hypothesis in hypotheses])
    return {
        "input_ids": parents.new_tensor([hypothesis.ids[-1:] for hypothesis in hypotheses]),
        "attention_mask": F.pad(batch["attention_mask"][parents], (0, 1), value=1),
        "position_ids": batch["position_ids"][parents, -1:] + 1,
    }


class _Beam:
    """One prompt's search. A hypothesis is checked only when it would be kept."""

    def __init__(self, model: LanguageModel, check: TextCheck, search: Search, row: int) -> None:
        self.model = model
        self.check = check
        self.search = search
        self.live = [Hypothesis([], 0, row=row)]
        self.finished: list[Hypothesis] = []
        self.sentences = ""  # the whole ones of the leading hypothesis

    def advance(self, choices: Sequence[Iterable[tuple[int, float]]]) -> list[Hypothesis]:
        """Extend the hypotheses by their rows' likeliest tokens, and return those that go on."""
        extended = [
            Hypothesis([*hypothesis.ids, token], hypothesis.log_probability + log_probability, hypothesis.row)
            for hypothesis in self.live
            for token, log_probability in choices[hypothesis.row]
        ]
        extended.sort(key=lambda hypothesis: hypothesis.log_probability, reverse=True)

        kept: list[Hypothesis] = []
        for hypothesis in extended:
            # Once there is a sentence to fall back on, a word that the model itself finds unlikely is no way out.
            leaders = extended if self.sentences else kept
            is_far_behind = leaders and hypothesis.log_probability < leaders[0].log_probability - MAX_NATS_BEHIND
            if is_far_behind or len(kept) + len(self.finished) >= self.search.beams:
                break
            if self.check(self.model.decode(hypothesis.ids), self._has_ended(hypothesis)):
                (self.finished if self._has_ended(hypothesis) else kept).append(hypothesis)
        self.live = kept
        if kept:
            self.sentences = whole_sentences(self.model.decode(kept[0].ids)) or self.sentences
        return kept

    def continuations(self) -> Continuations:
        """Return the hypotheses that ended, the best first, and the whole sentences of the one that came furthest."""
        ranked = sorted(self.finished, key=self._score, reverse=True)
        texts = [self.model.decode(hypothesis.ids) for hypothesis in ranked]
        return Continuations(list(dict.fromkeys(filter(None, [*texts, self.sentences]))), has_ended=bool(texts))

    def _has_ended(self, hypothesis: Hypothesis) -> bool:
        return hypothesis.ids[-1] == self.model.end_id

    def _score(self, hypothesis: Hypothesis) -> float:
        return hypothesis.log_probability / len(hypothesis.ids) ** self.search.length_penalty
