"""`poet upgrade`: bring an older workspace's dvc.yaml, params.yaml and .gitignore up to the installed release.

Whatever the templates have and the workspace lacks is added, so a release that only adds to a template has nothing
to do here. A release that removes or rewrites something in pipeline.yaml lists the old text in `RETIRED`. The tests
fail until it does, as they expect each stored workspace's dvc.yaml to come out as the template.
"""

import difflib
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAMLError

from poet.errors import PoetError
from poet.settings import Settings
from poet.utils.files import atomic_write
from poet.workspace.creation import read_template
from poet.workspace.layout import Workspace
from poet.workspace.yaml_text import KeyPath, UneditableError, YamlText

LIST_FIELDS = ("deps", "params", "outs", "metrics", "plots")


class Retired(NamedTuple):
    """A field's value, or an item of a list field, that an earlier release wrote and today's template does not."""

    stage: str
    field: str
    value: Any


RETIRED = (
    Retired("fingerprint", "outs", {".poet/fingerprints": {"cache": False}}),  # 0.1
    Retired("train", "deps", "data/text/${item.dataset}/lexicon.json"),  # 0.3 and 0.4
)


@dataclass(frozen=True)
class FileChange:
    """The text of a file before and after its upgrade."""

    path: Path
    before: str
    after: str

    def diff(self) -> str:
        """Return the change as a unified diff."""
        name = self.path.name
        return "\n".join(
            difflib.unified_diff(self.before.splitlines(), self.after.splitlines(), name, name, lineterm="")
        )

    def apply(self) -> None:
        """Write the new text whole or not at all. The file keeps its permissions, and a link stays a link."""
        target = self.path.resolve()
        try:
            with atomic_write(target) as scratch:
                scratch.write_bytes(self.after.encode())
                if target.exists():
                    shutil.copymode(target, scratch)
        except OSError as error:
            raise PoetError(f"cannot write {self.path.name}: {error.strerror}") from None


def plan_upgrade(workspace: Workspace) -> list[FileChange]:
    """Return the changes that the workspace's files need, and write nothing. Raises PoetError for a bad file."""
    changes = [
        _plan(workspace.root / "params.yaml", lambda text: _upgrade_params(text, workspace.settings)),
        _plan(workspace.root / "dvc.yaml", _upgrade_pipeline),
        _plan(workspace.root / ".gitignore", _upgrade_gitignore, is_required=False),
    ]
    return [change for change in changes if change.after != change.before]


def _plan(path: Path, upgrade: Callable[[str], str], is_required: bool = True) -> FileChange:
    try:
        before = path.read_bytes().decode() if is_required or path.exists() else ""
        newline = "\r\n" if "\r\n" in before else "\n"
        text = before.replace(newline, "\n")
        upgraded = upgrade(text)
    except OSError as error:
        raise PoetError(f"cannot read {path.name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PoetError(f"{path.name} is not UTF-8 text") from None
    except YAMLError as error:
        raise PoetError(f"{path.name} is not valid YAML: {error}") from None
    except UneditableError as error:
        raise PoetError(
            f"{path.name}: {error} cannot be upgraded as it is written, so nothing was changed; "
            "write it out as a plain list or mapping, without an alias or `<<`"
        ) from None
    return FileChange(path, before, before if upgraded == text else upgraded.replace("\n", newline))


def _upgrade_params(text: str, settings: Settings) -> str:
    """Add the missing sections and models.

    No key is added to a section that exists: its default applies anyway, and DVC would run the stage again.
    """
    params = YamlText(text)
    template = YamlText(read_template("params.yaml"))
    sample = Settings.model_validate(template.data)
    for section in _missing_keys(params, template, ()):
        if getattr(sample, section) == getattr(settings, section):
            _copy_entry(params, (section,), template, (section,), gap="\n")
        else:  # the template's values suit the sample, and would change this workspace's results
            params.add_entry((section,), settings.model_dump(mode="json")[section])
    for model in _missing_keys(params, template, ("models",)):
        _copy_entry(params, ("models", model), template, ("models", model))
    return params.text


def _upgrade_pipeline(text: str) -> str:
    pipeline = YamlText(text)
    template = YamlText(read_template("pipeline.yaml"))
    if not (isinstance(pipeline.data, dict) and isinstance(pipeline.data.get("stages"), dict)):
        raise PoetError("dvc.yaml has no stages")

    previous = None  # under the user's name for it
    for stage in template.data["stages"]:
        name = _find_stage(pipeline, template, stage)
        if name is None:
            path = ("stages", stage)
            pipeline.add_entry(path, template[path], f"\n{template.snippet(path)}", after=previous)
        elif "poet.stages" in _command(pipeline, name):  # a stage that runs something else has become the user's
            _upgrade_stage(pipeline, name, template, stage)
        previous = name or stage
    return pipeline.text


def _upgrade_gitignore(text: str) -> str:
    present = {line.strip().removeprefix("!") for line in text.splitlines()}
    missing = [line for line in read_template("gitignore.txt").splitlines() if line not in present]
    if not missing:
        return text
    return "".join(f"{line}\n" for line in [*text.splitlines(), *missing])


def _find_stage(pipeline: YamlText, template: YamlText, stage: str) -> str | None:
    """Return the pipeline's name for one of the template's stages, which the user may have renamed."""
    names = pipeline.data["stages"]
    if stage in names:
        return stage
    return next((name for name in names if _command(template, stage) in _command(pipeline, name)), None)


def _command(pipeline: YamlText, name: str) -> str:
    fields = pipeline[_fields_path(pipeline, name)]
    return str(fields.get("cmd")) if isinstance(fields, dict) else ""


def _fields_path(pipeline: YamlText, name: str) -> KeyPath:
    """Return where a stage's command and lists are, which in a `foreach` stage is under `do`."""
    stage = pipeline["stages", name]
    return ("stages", name, "do") if isinstance(stage, dict) and "do" in stage else ("stages", name)


def _upgrade_stage(pipeline: YamlText, name: str, template: YamlText, stage: str) -> None:
    """Give a stage what the template's has, and take away what is retired. The user's additions stay."""
    own_fields = _fields_path(pipeline, name)
    template_fields = _fields_path(template, stage)
    for field in dict.fromkeys([*template[template_fields], *pipeline[own_fields]]):
        path = (*own_fields, field)
        wanted = template[template_fields].get(field)
        retired = [entry.value for entry in RETIRED if (entry.stage, entry.field) == (stage, field)]
        if field not in pipeline[own_fields]:
            _copy_entry(pipeline, path, template, (*template_fields, field))
        elif field in LIST_FIELDS:
            _upgrade_list(pipeline, path, wanted or [], retired)
        elif pipeline[path] in retired:
            pipeline.replace(path, wanted)


def _upgrade_list(pipeline: YamlText, path: KeyPath, wanted: list[Any], retired: list[Any]) -> None:
    if not isinstance(pipeline[path], list):
        raise UneditableError(path)
    wanted_by_name = {_item_name(item): item for item in wanted}

    previous = None
    for name, item in wanted_by_name.items():
        names = list(map(_item_name, pipeline[path]))
        if name not in names:
            pipeline.add_item(path, item, after=names.index(previous) if previous else None)
        previous = name

    for index, item in reversed(list(enumerate(pipeline[path]))):
        if item not in retired:
            continue
        if _item_name(item) in wanted_by_name:
            pipeline.replace((*path, index), wanted_by_name[_item_name(item)])
        else:
            pipeline.remove_item(path, index)


def _item_name(item: Any) -> str:
    """Return the path that a list's item names. DVC takes `PATH` and `PATH: {OPTIONS}`."""
    return str(next(iter(item), "") if isinstance(item, dict) else item)


def _missing_keys(document: YamlText, template: YamlText, path: KeyPath) -> list[str]:
    return [key for key in template[path] if key not in document[path]]


def _copy_entry(document: YamlText, path: KeyPath, template: YamlText, source: KeyPath, gap: str = "") -> None:
    """Copy a mapping's entry with its comments, and put it after the entry that it follows in the template."""
    siblings = list(template[source[:-1]])
    earlier = [key for key in siblings[: siblings.index(source[-1])] if key in document[path[:-1]]]
    document.add_entry(path, template[source], gap + template.snippet(source), after=earlier[-1] if earlier else None)
