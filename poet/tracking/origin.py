"""Where an MLflow run came from: its trial, and its Prefect run. Nothing here imports MLflow."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from poet.errors import PoetError
from poet.settings import Settings
from poet.workspace.git import run_git
from poet.workspace.layout import Workspace

FLOW_TAGS_VARIABLE = "POET_FLOW_TAGS"  # as JSON, from a flow to the stages that it starts
MAX_SETTINGS_IN_NAME = 100  # characters; the tag has them all


@dataclass(frozen=True)
class Trial:
    """A DVC experiment, and the settings that it changes, by dotted key."""

    experiment: str
    changes: Mapping[str, Any]

    @classmethod
    def of(cls, workspace: Workspace) -> Self | None:
        """Return the trial that a stage is part of, whether a flow or `dvc exp run` started it, or None."""
        if workspace.is_trial:
            baseline = workspace.trial_baseline.read_text("utf-8")
            return cls(workspace.trial_mark.read_text(), _changes(workspace, baseline))
        experiment = os.environ.get("DVC_EXP_NAME")
        if not experiment:
            return None
        commit = os.environ.get("DVC_EXP_BASELINE_REV", "HEAD")
        with suppress(PoetError, ValidationError, YAMLError):
            return cls(experiment, _changes(workspace, run_git(workspace.root, "show", f"{commit}:./params.yaml")))
        return cls(experiment, {})  # the commit has no params.yaml that this release reads

    def for_model(self, model: str) -> "Trial":
        """Return the trial without the changes that concern only the matrix or other models."""
        changes = {
            key: value
            for key, value in self.changes.items()
            if key.startswith(f"models.{model}.") or not key.startswith(("matrix.", "models."))
        }
        return Trial(self.experiment, changes)

    def name_run(self, name: str) -> str:
        """Return a name such as `poet seed 0, train.lr=0.001 [brave-otter]`."""
        settings = self._settings()
        if len(settings) > MAX_SETTINGS_IN_NAME:
            settings = f"{settings[:MAX_SETTINGS_IN_NAME]}…"
        return f"{name}, {settings} [{self.experiment}]" if settings else f"{name} [{self.experiment}]"

    def tags(self) -> dict[str, str]:
        settings = {"changed_settings": self._settings()} if self.changes else {}
        return {"dvc.experiment": self.experiment} | settings

    def _settings(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.changes.items())


def prefect_tags() -> dict[str, str]:
    """Return the tags that name the flow run that started this process, if one did."""
    return json.loads(os.environ.get(FLOW_TAGS_VARIABLE, "{}"))


def _changes(workspace: Workspace, baseline_params: str) -> dict[str, Any]:
    baseline = Settings.model_validate(YAML(typ="safe").load(baseline_params))
    before = dict(_dotted(baseline.model_dump(mode="json")))
    after = _dotted(workspace.settings.model_dump(mode="json"))
    return {key: value for key, value in after if before.get(key) != value}


def _dotted(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
