"""The settings to search and their values, and the points that a search tries among them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML, YAMLError
from scipy.stats import qmc

from poet.errors import PoetError
from poet.settings import Settings

DEFAULT_SPACE = {"train.lr": "0.0003..0.03"}
ENTRY_SECTIONS = ("train", "model")  # those that an entry under `models` may override
OTHER_MODELS = ("base", "self_critical", "pretrained", "revision")  # these change what the validation score measures
LOGARITHMIC_RATIO = 10
SIGNIFICANT_DIGITS = 2
POINTS_DRAWN = 4096  # a space of few values repeats itself, so far more are drawn than are tried

Point = dict[str, Any]  # a value for each setting, by its key within the model's entry


@dataclass(frozen=True)
class Choice:
    values: Sequence[Any]

    def at(self, quantile: float) -> Any:
        return self.values[int(quantile * len(self.values))]


@dataclass(frozen=True)
class Range:
    """The numbers between two ends. They are whole if both ends are, and spread by ratio if the ends are far apart."""

    low: float
    high: float

    def at(self, quantile: float) -> float:
        is_whole = isinstance(self.low, int) and isinstance(self.high, int)
        high = self.high + 1 if is_whole else self.high  # so that rounding down reaches it
        if self.low > 0 and self.high >= LOGARITHMIC_RATIO * self.low:
            value = self.low * (high / self.low) ** quantile
        else:
            value = self.low + (high - self.low) * quantile
        if is_whole:
            return math.floor(value)
        rounded = float(f"{value:.{SIGNIFICANT_DIGITS}g}")
        return min(max(rounded, self.low), self.high)


Space = Mapping[str, Choice | Range]


def parse_space(assignments: Mapping[str, str]) -> Space:
    """Read values such as `0.001..0.01` and `128,256`, by key. Raises PoetError for what cannot be searched."""
    for key in assignments:
        _require_searchable(key)
    return {key: _parse_values(key, text) for key, text in (assignments or DEFAULT_SPACE).items()}


def sample_points(space: Space, count: int) -> list[Point]:
    """Return `count` different points, or all if there are fewer. A larger count gives the same points first.

    They follow a Halton sequence, which covers a space evenly with few points, where random ones would cluster.
    """
    sequence = qmc.Halton(len(space), scramble=False).fast_forward(1)  # its first point is a corner
    points: list[Point] = []
    for quantiles in sequence.random(POINTS_DRAWN).tolist():
        if len(points) == count:
            break
        point = {key: values.at(quantile) for (key, values), quantile in zip(space.items(), quantiles, strict=True)}
        if point not in points:
            points.append(point)
    return points


def describe_point(point: Point) -> str:
    return " ".join(f"{key}={value}" for key, value in point.items()) or "present settings"


def _require_searchable(key: str) -> None:
    section = key.partition(".")[0]
    if key in OTHER_MODELS:
        raise PoetError(f"{key} makes another model; give each its own entry under `models`, and run the matrix")
    if section in Settings.model_fields and section not in ENTRY_SECTIONS:
        raise PoetError(
            f"{key} cannot be set for one model. Search train.NAME, model.NAME or a model's own option, such as gamma; "
            f"to compare values of {key}, use `dvc exp run -S`"
        )


def _parse_values(key: str, text: str) -> Choice | Range:
    yaml = YAML(typ="safe")
    try:
        if ".." in text:
            low, high = map(yaml.load, text.split(".."))
            if 0 < high - low < math.inf:
                return Range(low, high)
        elif values := yaml.load(f"[{text.strip('[]')}]"):
            return Choice(values)
    except (YAMLError, TypeError, ValueError):
        pass
    raise PoetError(f"{key} takes a range upwards, such as 0.001..0.01, or values, such as 128,256, and not {text!r}")
