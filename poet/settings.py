"""The schema of params.yaml. Defaults suit a real catalogue; docs/settings.md explains each key."""

import re
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator
from ruamel.yaml import YAML, YAMLError

from poet.errors import PoetError
from poet.utils.files import atomic_write

Language = Literal["zh", "en"]
Count = Annotated[int, Field(ge=1, strict=True)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")]  # goes into paths and commands
Column = Literal[
    "id",
    "media",
    "aspects",
    "description",
    "pv",
    "ctr",
    "clicks",
    "split",
    "product_id",
    "seg_labels",
    "draft",
    "reviewed",
]


class Section(BaseModel):
    """A part of params.yaml. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Matrix(Section):
    datasets: list[Name] = Field(min_length=1)
    models: list[Name] = Field(default=["poet"], min_length=1)
    seeds: list[Annotated[int, Field(ge=0, lt=2**32, strict=True)]] = Field(default=[0], min_length=1)

    @field_validator("datasets", "models", "seeds")
    @classmethod
    def _no_repeats(cls, values: list[Any]) -> list[Any]:
        if len(set(values)) < len(values):
            raise ValueError("lists a value twice")
        return values


class Release(Section):
    """The folders of a data set that was released as features."""

    frames: str
    parts: str


class Traffic(Section):
    """Where a data set's traffic exports are, and the window over which they are summed."""

    source: str | None = None
    days: int = Field(default=30, ge=1, le=3660)
    until: date | None = None
    columns: dict[Literal["id", "pv", "ctr", "clicks"], str] = {}


class Dataset(Section):
    catalog: str = "catalog.csv"
    source: str | None = None
    clips: str | None = None
    allow_hosts: list[str] = []  # media may be downloaded from these though they are not public
    traffic: Traffic | None = None
    language: Language | Literal["auto"] = "auto"
    columns: dict[Column, str] = {}
    ctr_unit: Literal["auto", "fraction", "percent"] = "auto"
    encoding: str | None = None
    release: Release | None = None
    catalog_of: Name | None = None  # the data set whose catalogue, splits and features this one shares

    @property
    def written_column(self) -> str:
        """The header of the column that the data set learns to write."""
        return self.columns.get("description", "description")

    def writing(self, header: str) -> Self:
        """Return these settings for learning another column."""
        return self.model_copy(update={"columns": {**self.columns, "description": header}})

    @field_validator("allow_hosts")
    @classmethod
    def _are_hosts(cls, names: list[str]) -> list[str]:
        for name in names:
            if not re.fullmatch(r"[\w.:\[\]-]+", name):
                raise ValueError(f"{name!r} is not a host, such as media.example.com or 10.0.0.5:8080")
        return list(dict.fromkeys(name.lower() for name in names))

    @field_validator("encoding")
    @classmethod
    def _is_a_text_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode("utf-8" if name is None else name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding, such as gb18030, big5 or cp1252") from None
        return name


class Rendered(Section):
    """A synthetic data set that is drawn from a seed."""

    kind: Literal["shop", "lookbook", "buttons"] = "shop"
    videos: Count = 600
    seed: int = Field(default=0, ge=0)


class Filter(Section):
    enabled: bool = True
    min_pv: int = Field(default=100_000, ge=0)
    min_ctr: Share = 0.05


class Split(Section):
    val: Share = 0.05
    test: Share = 0.30
    group_descriptions: bool = False  # `poet init` turns it on; in an older workspace that would move rows

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError("val and test leave nothing to train on")
        return self


class Text(Section):
    min_count: Count | Literal["auto"] = "auto"
    max_words: Count | Literal["auto"] = "auto"
    max_aspects: Count = 32
    keep_stop_words: bool = True


class Vision(Section):
    backbone: str = "google/siglip2-base-patch16-224"
    revision: str = "main"
    frames: int = Field(default=30, ge=1, le=256)
    distinct_frames: Count | None = None  # `poet init` sets it for a shop; an older workspace keeps its features
    size: int = Field(default=224, ge=32, le=1024)


class Parts(Section):
    method: Literal["discovered", "landmarks", "none"] = "discovered"
    count: int = Field(default=8, ge=1, le=64)
    temperature: Positive = 0.1
    detector: str = "data/landmarks"


class Features(Section):
    max_failed: float = Field(default=0.05, ge=0, le=1)


class Model(Section):
    width: Count = 256
    dropout: Share = 0.3


class Variant(BaseModel):
    """One entry under `models`. Keys other than these go to the model's class."""

    model_config = ConfigDict(extra="allow", frozen=True)
    base: str | None = None
    self_critical: bool = False
    train: dict[str, Any] = {}  # overrides of the section `train`
    model: dict[str, Any] = {}  # and of `model`


class Train(Section):
    epochs: Count = 25
    patience: Count = 8
    batch_size: Count = 32
    lr: Positive = 0.002
    weight_decay: Share = 0.05
    label_smoothing: Share = 0.1
    feature_dropout: Share = 0.2
    precision: Literal["auto", "bf16", "float16", "float32"] = "auto"
    workers: Count | Literal["auto"] = 1
    checkpoint_steps: Count = 2000
    rl_epochs: Count = 10
    rl_lr: Positive = 0.0006
    rl_samples: int = Field(default=12, ge=2, le=64)
    rl_temperature: Positive = 0.5
    rl_discount: float = Field(default=0.95, gt=0, le=1)


class Search(Section):
    beams: int = Field(default=5, ge=1, le=64)
    length_penalty: float = Field(default=1.0, ge=0, le=4)
    avoid_repeats: bool = False  # poet-plus always does


class Guard(Section):
    banned: list[str] = []
    allowed: list[str] = []


class Cluster(Section):
    gpu_per_cell: float = Field(default=0.25, gt=0, le=1)


class Settings(Section):
    """All of params.yaml."""

    matrix: Matrix
    datasets: dict[Name, Dataset]
    rendered: dict[Name, Rendered] = {}
    filter: Filter = Filter()
    split: Split = Split()
    text: Text = Text()
    vision: Vision = Vision()
    parts: Parts = Parts()
    features: Features = Features()
    model: Model = Model()
    models: dict[Name, Variant] = {"poet": Variant()}
    train: Train = Train()
    search: Search = Search()
    guard: Guard = Guard()
    cluster: Cluster = Cluster()
    start_from: str | None = None  # the folder of a trained model, within the workspace
    workspace_id: Name | None = None

    @model_validator(mode="after")
    def _matrix_is_defined(self) -> Self:
        for section in ("datasets", "models"):
            for name in getattr(self.matrix, section):
                if name not in getattr(self, section):
                    raise ValueError(f"matrix.{section}: {name!r} has no entry under `{section}`")
        return self

    @model_validator(mode="after")
    def _overrides_are_valid(self) -> Self:
        for name in self.models:
            for section, overridden in (("train", self.train_for), ("model", self.model_for)):
                try:
                    overridden(name)
                except ValidationError as error:
                    raise ValueError(describe_errors(error, f"models.{name}.{section}")) from None
        return self

    @model_validator(mode="after")
    def _shared_catalogs_exist(self) -> Self:
        for name, entry in self.datasets.items():
            if not entry.catalog_of:
                continue
            first = self.datasets.get(entry.catalog_of)
            if first is None or first.catalog_of or first.release:
                raise ValueError(f"datasets.{name}.catalog_of: {entry.catalog_of!r} has no catalogue of its own")
            if entry.model_fields_set - {"catalog_of", "columns", "language"} or set(entry.columns) != {"description"}:
                raise ValueError(f"datasets.{name}: beside catalog_of, set columns.description and at most language")
        return self

    def dataset(self, name: str) -> Dataset:
        """Return a data set's settings, with those that it takes from the one whose catalogue it shares."""
        entry = self.datasets[name]
        if not entry.catalog_of:
            return entry
        shared = self.datasets[entry.catalog_of].writing(entry.written_column)
        return shared.model_copy(update={"catalog_of": entry.catalog_of, "language": entry.language})

    def datasets_sharing(self, name: str) -> list[str]:
        """Return all data sets that read this one's catalogue. The first is the one that holds it."""
        first = self.datasets[name].catalog_of or name
        return [first, *(other for other, entry in self.datasets.items() if entry.catalog_of == first)]

    def train_for(self, name: str, defaults: Mapping[str, Any] | None = None) -> Train:
        """Return the section `train` with a model's own defaults, and the overrides of its entry under `models`."""
        return Train.model_validate({**self.train.model_dump(), **(defaults or {}), **self.models[name].train})

    def model_for(self, name: str) -> Model:
        """Return the section `model` with the overrides of one entry under `models`."""
        return Model.model_validate(self.model.model_dump() | self.models[name].model)


def load_settings(path: Path, changes: Mapping[str, Any] | None = None) -> Settings:
    """Read and check params.yaml, as it would be with these changes. Raises PoetError with the key of each fault."""
    try:
        params = YAML(typ="safe").load(path)
    except YAMLError as error:
        raise PoetError(f"{path.name} is not valid YAML: {error}") from None
    _set_dotted(params, changes or {})
    return _validated(params, path)


def _validated(params: Any, path: Path) -> Settings:
    try:
        return Settings.model_validate(params)
    except ValidationError as error:
        raise PoetError(f"{path.name}: {describe_errors(error)}") from None


def change_settings(path: Path, changes: Mapping[str, Any]) -> None:
    """Set values by dotted key, and keep the file's comments. Raises PoetError for a wrong key or value."""
    yaml = YAML()
    params = yaml.load(path)
    _set_dotted(params, changes)
    _validated(params, path)
    with atomic_write(path.resolve()) as scratch:  # a stage may be reading it
        yaml.dump(params, scratch)


def _set_dotted(params: Any, changes: Mapping[str, Any]) -> None:
    for key, value in changes.items():
        *sections, last = key.split(".")
        place = params
        for section in sections:
            place = place.setdefault(section, {})
            if not isinstance(place, dict):
                raise PoetError(f"{key}: no such setting")
        place[last] = value


def describe_errors(error: ValidationError, prefix: str = "") -> str:
    """Return a validation error as one line, with each fault behind its dotted key."""
    lines = []
    for fault in error.errors():
        # For a union, pydantic adds the member that failed, such as `literal['auto']`, to the key.
        keys = [str(key) for key in (prefix, *fault["loc"]) if key != ""]
        key = ".".join(key for key in keys if "[" not in key and key != "constrained-int")
        unknown = fault["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        message = "no such setting" if unknown else fault["msg"].removeprefix("Value error, ")
        lines.append(f"{key}: {message}" if key else message)
    return "; ".join(lines)
