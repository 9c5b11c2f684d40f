"""Every model by name, and the family that trains, saves and loads it.

Classes are given by name and imported on demand, so listing the models needs no torch.
"""

import inspect
import pkgutil
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from poet.errors import PoetError
from poet.settings import Language, Model, Train, Variant, describe_errors
from poet.utils.files import digest


@dataclass(frozen=True)
class ModelFamily:
    """How a kind of model is trained, saved and loaded. Each field is a class, or its "module:Class" name."""

    trainer: str | type  # a poet.training.job.ModelTrainer, which trains and saves
    captioner: str | type  # a poet.inference.trained.TrainedCaptioner, which loads and captions

    def trainer_class(self) -> Any:
        return _import_class(self.trainer)

    def captioner_class(self) -> Any:
        return _import_class(self.captioner)


CAPTION_MODELS = ModelFamily(
    trainer="poet.training.caption_model:CaptionModelTrainer",
    captioner="poet.inference.caption_model:CaptionModelCaptioner",
)
HIERARCHICAL = replace(CAPTION_MODELS, trainer="poet.training.hierarchical:HierarchicalTrainer")
ADAPTED = ModelFamily("poet.training.examples:ExampleTrainer", "poet.inference.adapted:AdaptedCaptioner")
WRITERS = ModelFamily("poet.training.writer:WriterTrainer", "poet.inference.writer:WriterCaptioner")
VLMS = ModelFamily("poet.training.vlm:VlmTrainer", "poet.inference.vlm:VlmCaptioner")


class HubWriter(NamedTuple):
    name: str
    parameters: float


DEFAULT_WRITERS: dict[Language, HubWriter] = {
    "en": HubWriter("HuggingFaceTB/SmolLM2-135M-Instruct", 135e6),
    "zh": HubWriter("Qwen/Qwen3-0.6B", 600e6),
}


@dataclass(frozen=True)
class Entry:
    """A built-in model."""

    network: str | None  # its CaptionModel as "module:Class", or None in a family that has none
    summary: str
    options: dict[str, Any] = field(default_factory=dict)
    family: ModelFamily = CAPTION_MODELS
    train: dict[str, Any] = field(default_factory=dict)  # its own values for the section `train`


_FINE_TUNING = {"epochs": 2, "batch_size": 4, "lr": 0.001, "checkpoint_steps": 50}
_POET = "poet.models.poet:Poet"
_SEQ2SEQ = "poet.models.baselines.lstm:Seq2Seq"
_HRL = "poet.models.hrl:Hierarchical"

MODELS = {
    "poet": Entry(_POET, "The paper's model: a graph of parts and frames that reads filtered aspects"),
    "poet-plus": Entry(
        "poet.models.plus:PoetPlus", "For large shops: lets the video choose among the aspects, and copies them"
    ),
    "poet-writer": Entry(None, "For small shops: a hub language model, fine-tuned", family=WRITERS, train=_FINE_TUNING),
    "vlm": Entry(None, "A hub vision-language model, fine-tuned", family=VLMS, train=_FINE_TUNING),
    "adapted": Entry(None, "No learning: similar items' descriptions, made to fit the product", family=ADAPTED),
    "poet-pointer": Entry(_POET, "Poet that also copies aspect words", {"pointer": True}),
    "poet-pointer-no-kl": Entry(
        _POET, "Poet that copies in place of knowledge leveraging", {"pointer": True, "knowledge": False}
    ),
    "poet-no-kl": Entry(_POET, "Poet without aspects", {"knowledge": False}),
    "poet-gcn": Entry(_POET, "Poet with graph convolutions as its inference", {"inference": "gcn"}),
    "aa-mplstm": Entry("poet.models.baselines.lstm:MeanPoolLSTM", "An LSTM on the mean frame and the mean aspect"),
    "aa-seq2seq": Entry(_SEQ2SEQ, "Two stacked LSTMs that read frames and then write"),
    "aa-salstm": Entry(_SEQ2SEQ, "aa-seq2seq with attention over frames", {"attention": True}),
    "aa-hrne": Entry("poet.models.baselines.lstm:HierarchicalSeq2Seq", "aa-seq2seq with two-level encoders"),
    "aa-recnet": Entry(
        "poet.models.baselines.lstm:RecNet", "aa-salstm that rebuilds frames and aspects from its states"
    ),
    "unified-transformer": Entry(
        "poet.models.baselines.transformer:UnifiedTransformer", "A Transformer over frames, aspects and words"
    ),
    "pointernet": Entry(_SEQ2SEQ, "aa-seq2seq that copies aspect words", {"pointer": True}),
    "hrl": Entry(_HRL, "A manager sets goals and a worker writes, both trained by reinforcement", family=HIERARCHICAL),
    "hrl-xe": Entry(_HRL, "hrl with cross-entropy alone", {"reinforce": False}, HIERARCHICAL),
    "hrl-flat": Entry(_HRL, "hrl's worker with reinforcement, and no manager", {"manager": False}, HIERARCHICAL),
    "nearest": Entry(
        "poet.models.baselines.nearest:Nearest", "No learning: the description of the most similar training item"
    ),
}
WITHOUT_DOWNLOAD = [name for name, entry in MODELS.items() if entry.family not in (WRITERS, VLMS)]

CHAT_PREFIX = "openai:"
CHAT = Entry(
    None,
    "A model on a server that speaks OpenAI's chat protocol",
    family=ModelFamily("poet.training.chat:ChatTrainer", "poet.inference.chat:ShopChatCaptioner"),
)


def is_chat_name(name: str) -> bool:
    """Whether a name is `openai:NAME`."""
    return name.startswith(CHAT_PREFIX)


def built_in(base: str) -> Entry:
    """Return the entry of a name in MODELS, or of `openai:NAME`."""
    return CHAT if is_chat_name(base) else MODELS[base]


@dataclass(frozen=True)
class ModelSpec:
    """One entry under `models` in params.yaml. It holds a user's file as source, so it works on any machine."""

    name: str
    base: str  # a built-in model's name, openai:NAME or FILE.py:NAME
    options: dict[str, Any] = field(default_factory=dict)
    source: str | None = None

    @classmethod
    def from_settings(cls, name: str, variant: Variant, root: Path) -> Self:
        base = variant.base or name
        options = variant.model_extra or {}
        if base in MODELS:
            return cls(name, base, MODELS[base].options | options)
        if is_chat_name(base) and base != CHAT_PREFIX:
            return cls(name, base, options)

        file = root / base.rpartition(":")[0]
        if file.suffix != ".py":
            raise PoetError(f"models.{name}.base: {base!r} is neither FILE.py:Class nor one of {', '.join(MODELS)}")
        if not file.is_file():
            raise PoetError(f"models.{name}.base: there is no file {file.name}")
        return cls(name, base, options, file.read_text(encoding="utf-8"))

    def family(self) -> ModelFamily:
        """Return the model's family. For a user's model, this runs its source."""
        if self.source is None:
            return built_in(self.base).family
        defined = self._defined_by_user()
        return defined if isinstance(defined, ModelFamily) else _inherited_family(defined)

    def train_defaults(self) -> dict[str, Any]:
        """Return the model's own values for the section `train`, which only its entry in params.yaml overrides."""
        return built_in(self.base).train if self.source is None else {}

    def network_class(self) -> Any:
        """Return the model's subclass of CaptionModel, or None if its family has none."""
        if self.source is None:
            network = built_in(self.base).network
            return _import_class(network) if network else None
        defined = self._defined_by_user()
        return None if isinstance(defined, ModelFamily) else defined

    def learns(self) -> bool:
        """Whether the model is trained in epochs, unlike a look-up."""
        return (self.network_class() or self.family().trainer_class()).learns

    def build(self, sizes: Any) -> Any:
        """Return a new, untrained CaptionModel of these `Sizes`."""
        return self.network_class()(sizes, **self.options)

    def completed(self) -> Self:
        """Check the options, and write out their defaults so that a later default changes no saved model."""
        schema = _options_schema(self.network_class() or self.family().trainer_class())
        try:
            return replace(self, options=schema(**self.options).model_dump())
        except ValidationError as error:
            raise PoetError(describe_errors(error, f"models.{self.name}") + self._hint(schema)) from None

    def _hint(self, schema: type[BaseModel]) -> str:
        """Say where a shared setting goes, if one was written among the model's own."""
        for section, shared in (("train", Train), ("model", Model)):
            for key, value in self.options.items():
                if key in shared.model_fields and key not in schema.model_fields:
                    return f"; to override {section}.{key} for this model, write {section}: {{{key}: {value}}}"
        return ""

    def _defined_by_user(self) -> Any:
        from poet.models.interface import CaptionModel

        file, _, name = self.base.rpartition(":")
        defined = getattr(_run_source(self.source or "", file), name, None)
        is_network = isinstance(defined, type) and issubclass(defined, CaptionModel)
        if not (is_network or isinstance(defined, ModelFamily)):
            raise PoetError(
                f"models.{self.name}.base: {file} has no subclass of CaptionModel named {name}, and no such ModelFamily"
            )
        return defined


def _import_class(class_or_name: str | type) -> Any:
    return pkgutil.resolve_name(class_or_name) if isinstance(class_or_name, str) else class_or_name


def _inherited_family(network: type) -> ModelFamily:
    """Return the family of a user's network: that of the built-in network which it extends, if there is one."""
    ancestors = {f"{ancestor.__module__}:{ancestor.__name__}" for ancestor in network.__mro__}
    return next((entry.family for entry in MODELS.values() if entry.network in ancestors), CAPTION_MODELS)


def _options_schema(model_class: type) -> type[BaseModel]:
    """Return a schema of a constructor's parameters, less the first, which Poet passes."""
    _, *parameters = inspect.signature(model_class, eval_str=True).parameters.values()
    fields: dict[str, Any] = {}
    takes_any_keyword = False
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            takes_any_keyword = True
        elif parameter.kind is not parameter.VAR_POSITIONAL:
            annotation = Any if parameter.annotation is parameter.empty else parameter.annotation
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[parameter.name] = (annotation, default)
    return create_model("Options", __config__=ConfigDict(extra="allow" if takes_any_keyword else "forbid"), **fields)


def _run_source(source: str, file: str) -> ModuleType:
    """Run a user's file as a module, once in each process."""
    name = f"poet_user_model_{digest(source)}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        try:
            exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
