"""A language model in the hub's layout, which continues a prompt by a beam search that a check can steer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from poet.errors import PoetError
from poet.text.segmentation import detokenize, language_of, whole_sentences
from poet.utils.devices import has_bf16

TOKENS_TRIED = 8  # after each hypothesis, from the likeliest down
TOKENS_KEPT = 3
MAX_NATS_BELOW_BEST = 4  # a less likely token is not worth checking
DEAD_END_PENALTY = 20

TextCheck = Callable[[str, bool], bool]  # given a text and whether it is finished: may it stand?


class LanguageModel:
    """Any causal model, or an encoder such as BERT that is made to read from left to right."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype | None = None) -> None:
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        dtype = dtype or (torch.bfloat16 if has_bf16(device) else torch.float32)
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
        self.network = network.to(device).eval()
        self.is_wordpiece = self.tokenizer.eos_token_id is None  # as in BERT, which knows neither spaces nor lines
        self.end_id: int = self.tokenizer.sep_token_id if self.is_wordpiece else self.tokenizer.eos_token_id

    def encode(self, text: str) -> list[int]:
        """Return a text's ids. An aspect that spells a special token stays text."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def decode(self, ids: Sequence[int]) -> str:
        text = self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return detokenize(text.split(), language_of(text)) if self.is_wordpiece else text

    def training_inputs(self, prompts: Sequence[str], replies: Sequence[str]) -> tuple[dict[str, Tensor], list[int]]:
        """Return the prompts with their replies as one batch, and how many of each row's last tokens are the reply."""
        reply_ids = [[*self.encode(reply), self.end_id] for reply in replies]
        rows = [self.encode(prompt) + reply for prompt, reply in zip(prompts, reply_ids, strict=True)]
        return self._batch(rows), list(map(len, reply_ids))

    @torch.no_grad()
    def generate(
        self, prompts: Sequence[str], checks: Sequence[TextCheck | None], max_tokens: int, beams: int, **options: Any
    ) -> list[list[str]]:
        """Return each prompt's continuations, the best first. They pass its check wherever search can find a way."""
        batch = self._batch(list(map(self.encode, prompts)))
        prompt_length = batch["input_ids"].size(1)
        steering = _Steering(self, [check for check in checks for _ in range(beams)], prompt_length)
        ids = self.network.generate(
            input_ids=batch["input_ids"],
            attention_mask=batch["attention_mask"],
            cache=self._prefill(batch, beams),
            logits_processor=[steering],
            max_new_tokens=max_tokens,
            num_beams=beams,
            num_return_sequences=beams,
            early_stopping=True,
            do_sample=False,
            eos_token_id=self.end_id,
            pad_token_id=self.end_id,
            **options,
        )
        texts = list(map(self._finished_text, ids[:, prompt_length:].tolist()))
        return [texts[start : start + beams] for start in range(0, len(texts), beams)]

    def save(self, folder: Path) -> None:
        self.network.half().save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)

    def _finished_text(self, ids: list[int]) -> str:
        text = self.decode(ids).strip()
        return text if self.end_id in ids else whole_sentences(text) or text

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

    def _prefill(self, batch: dict[str, Tensor], beams: int) -> Any:
        """Read each prompt once. Left to itself, `generate` would read it once for each beam."""
        all_but_last = {name: tensor[:, :-1] for name, tensor in batch.items()}
        cache = self.network(**all_but_last, use_cache=True, logits_to_keep=1).past_key_values
        cache.batch_repeat_interleave(beams)
        return cache


class _Steering:
    """A logits processor that keeps only the likeliest tokens after which a hypothesis passes its check."""

    def __init__(self, model: LanguageModel, checks: Sequence[TextCheck | None], prompt_length: int) -> None:
        self.model = model
        self.checks = checks
        self.prompt_length = prompt_length

    def __call__(self, ids: Tensor, scores: Tensor) -> Tensor:
        written = ids[:, self.prompt_length :].tolist()
        top_scores, top_tokens = scores.topk(TOKENS_TRIED)
        steered = scores.clone()
        for row, check in enumerate(self.checks):
            if check is None or self.model.end_id in written[row]:
                continue
            choices = dict(zip(top_tokens[row].tolist(), top_scores[row].tolist(), strict=True))
            if kept := self._passing_tokens(written[row], choices, check):
                steered[row] = -torch.inf
                steered[row, kept] = scores[row, kept]
            else:  # it goes on all the same, so that there is a draft to cut if every hypothesis ends like this
                steered[row] -= DEAD_END_PENALTY
        return steered

    def _passing_tokens(self, written: list[int], choices: dict[int, float], check: TextCheck) -> list[int]:
        kept: list[int] = []
        for token, score in choices.items():
            if len(kept) == TOKENS_KEPT or (kept and score < choices[kept[0]] - MAX_NATS_BELOW_BEST):
                break
            if check(self.model.decode([*written, token]), token == self.model.end_id):
                kept.append(token)
        return kept
