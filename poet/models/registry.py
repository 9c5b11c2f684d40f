"""Every model by name. Classes are imported on demand, so listing them needs no torch."""

from __future__ import annotations

import inspect
import sys
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ConfigDict, ValidationError, create_model

from poet.errors import PoetError
from poet.files import digest
from poet.settings import Variant, describe

if TYPE_CHECKING:
    from poet.models.interface import CaptionModel, Sizes


class Entry(NamedTuple):
    where: str  # file and class under poet/models
    summary: str
    options: dict[str, Any] = {}  # noqa: RUF012


MODELS = {
    "poet": Entry("poet:Poet", "The paper's model: a graph of parts and frames that reads filtered aspects"),
    "poet-plus": Entry("plus:PoetPlus", "The default: lets the video choose among the aspects, and copies them"),
    "poet-pointer": Entry("poet:Poet", "Poet that also copies aspect words", {"pointer": True}),
    "poet-pointer-no-kl": Entry(
        "poet:Poet", "Poet that copies in place of knowledge leveraging", {"pointer": True, "knowledge": False}
    ),
    "poet-no-kl": Entry("poet:Poet", "Poet without aspects", {"knowledge": False}),
    "poet-gcn": Entry("poet:Poet", "Poet with graph convolutions as its inference", {"inference": "gcn"}),
    "aa-mplstm": Entry("mplstm:MeanPoolLSTM", "An LSTM on the mean frame and the mean aspect"),
    "aa-seq2seq": Entry("seq2seq:Seq2Seq", "Two stacked LSTMs that read frames and then write"),
    "aa-salstm": Entry("seq2seq:Seq2Seq", "aa-seq2seq with attention over frames", {"attention": True}),
    "aa-hrne": Entry("hrne:HierarchicalSeq2Seq", "aa-seq2seq with two-level encoders"),
    "aa-recnet": Entry("recnet:RecNet", "aa-salstm that rebuilds frames and aspects from its states"),
    "unified-transformer": Entry("transformer:UnifiedTransformer", "A Transformer over frames, aspects and words"),
    "pointernet": Entry("seq2seq:Seq2Seq", "aa-seq2seq that copies aspect words", {"pointer": True}),
    "hrl": Entry("hrl:Hierarchical", "A manager sets goals and a worker writes, both trained by reinforcement"),
    "hrl-xe": Entry("hrl:Hierarchical", "hrl with cross-entropy alone", {"reinforce": False}),
    "hrl-flat": Entry("hrl:Hierarchical", "hrl's worker with reinforcement, and no manager", {"manager": False}),
    "nearest": Entry("nearest:Nearest", "No learning: the description of the most similar training item"),
}


@dataclass(frozen=True)
class Recipe:
    """How to make one model. It holds a user's class as source, so it works on any worker or machine."""

    name: str
    base: str
    options: dict[str, Any] = field(default_factory=dict)
    source: str | None = None

    @classmethod
    def from_settings(cls, name: str, variant: Variant, root: Path) -> Recipe:
        base, options = variant.base or name, variant.model_extra or {}
        if base in MODELS:
            return cls(name, base, MODELS[base].options | options)
        file = root / base.rpartition(":")[0]
        if file.suffix != ".py":
            raise PoetError(f"models.{name}.base: {base!r} is neither FILE.py:Class nor one of {', '.join(MODELS)}")
        if not file.is_file():
            raise PoetError(f"models.{name}.base: there is no file {file.name}")
        return cls(name, base, options, file.read_text(encoding="utf-8"))

    def model_class(self) -> type[CaptionModel]:
        from poet.models.interface import CaptionModel

        file, _, class_name = (MODELS[self.base].where if self.source is None else self.base).rpartition(":")
        module = import_module(f"poet.models.{file}") if self.source is None else _run_source(self.source, file)
        found = getattr(module, class_name, None)
        if not (isinstance(found, type) and issubclass(found, CaptionModel)):
            raise PoetError(f"models.{self.name}.base: {file} has no subclass of CaptionModel named {class_name}")
        return found

    def completed(self) -> Recipe:
        """With its options checked and the defaults written out, so a later default changes no saved model."""
        _, *parameters = inspect.signature(self.model_class(), eval_str=True).parameters.values()
        fields: dict[str, Any] = {
            p.name: (Any if p.annotation is p.empty else p.annotation, ... if p.default is p.empty else p.default)
            for p in parameters
            if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
        }
        open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters)
        schema = create_model("Options", __config__=ConfigDict(extra="allow" if open_ended else "forbid"), **fields)
        try:
            return replace(self, options=schema(**self.options).model_dump())
        except ValidationError as error:
            raise PoetError(describe(error, f"models.{self.name}")) from None

    def build(self, sizes: Sizes) -> CaptionModel:
        return self.model_class()(sizes, **self.options)


def _run_source(source: str, file: str) -> ModuleType:
    name = f"poet_user_model_{digest(source)}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        try:
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
