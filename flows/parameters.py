"""Parameters that several deployments take, as Prefect's form shows them. One left empty keeps params.yaml's value."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import Field
from ruamel.yaml import YAML, YAMLError

from poet.errors import PoetError

Epochs = Annotated[int | None, Field(ge=1, description="Epochs: train.epochs")]
LearningRate = Annotated[float | None, Field(gt=0, description="Learning rate: train.lr")]
# Prefect's form has no input for a free mapping, so it takes text. Programs may give a mapping.
OtherSettings = Annotated[
    str | dict[str, Any] | None,
    Field(description="Other settings: any keys of params.yaml, such as model.width=128 search.beams=3"),
]

_BETWEEN_SETTINGS = re.compile(r"[\s,;]+(?=[\w.-]+\s*=)")


def collect_overrides(named: dict[str, Any], others: str | dict[str, Any] | None = None) -> dict[str, Any]:
    """Return a run's changes to params.yaml by dotted key. A named setting that was given wins over `others`."""
    given = {key: value for key, value in named.items() if value not in (None, [], "")}
    return (parse_settings(others) if isinstance(others, str) else others or {}) | given


def parse_settings(text: str) -> dict[str, Any]:
    """Parse KEY=VALUE pairs, whose values are YAML as in `dvc exp run -S`, or a mapping in braces. Raises PoetError."""
    yaml = YAML(typ="safe")
    text = text.strip()
    with suppress(YAMLError, ValueError):
        if text.startswith("{") and text.endswith("}"):
            return {str(key): value for key, value in yaml.load(text).items()}
        pairs = [pair.split("=", 1) for pair in _BETWEEN_SETTINGS.split(text) if pair]
        return {key.strip(): yaml.load(value) for key, value in pairs}
    raise PoetError(f"`settings` takes KEY=VALUE pairs, such as model.width=128 search.beams=3, and not {text!r}")


def name_fields(message: str, fields: Mapping[str, str]) -> str:
    """Return a message in which each option or setting in `fields` has the name of the form's field that sets it."""
    for term, field in fields.items():
        message = re.sub(rf"(?:params\.yaml: )?(?<![\w./-]){re.escape(term)}(?![\w/-])", f"`{field}`", message)
    return message
