"""Fingerprints: a hash of the code and the settings behind each stage and each model.

DVC cannot depend on an installed package, and it sees only the settings that params.yaml spells out. So the first
stage writes these hashes to files, and the other stages depend on those. Imports are read with `ast` and never run,
so nothing here loads torch or a user's model.
"""

import ast
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from poet.evaluation.meteor import has_java
from poet.models.config import EXTRACTOR_FOLDER
from poet.models.registry import CAPTION_MODELS, CHAT, MODELS, ModelSpec, built_in
from poet.settings import Dataset, Rendered, Traffic
from poet.utils.files import digest, file_digest, folder_digest, write_text
from poet.vision.spec import backbone_digest
from poet.workspace.layout import Workspace

PACKAGE_FOLDER = Path(__file__).parents[1]

# Where a result goes, what runs it and how it is announced cannot change it.
PLUMBING = (
    "poet.cluster",
    "poet.tracking",
    "poet.workspace",
    "poet.errors",
    "poet.utils.storage",
    "poet.utils.progress",
    "poet.training.events",
)
# These count by the values that a stage takes from them, so a new setting or a new model reruns nothing else.
COUNTED_BY_VALUE = ("poet.settings", "poet.models.registry")
# Training and evaluation start from stored features. They depend on those, and not on the code that made them.
# A family's own file imports its captioner's base, which training never runs.
UNUSED_IN_TRAINING = ("poet.vision.spec", "poet.evaluation.meteor", "poet.inference")
UNUSED_IN_EVALUATION = ("poet.vision", "poet.features.released")


def write_fingerprints(workspace: Workspace) -> None:
    """Write the fingerprint of each stage, and of each model in the matrix. Raises PoetError for a wrong setting."""
    for stage, inputs in _stage_inputs(workspace).items():
        write_text(workspace.fingerprint(stage), digest(inputs) + "\n")
    for model in workspace.settings.matrix.models:
        write_text(workspace.fingerprint(f"train/{model}"), model_fingerprint(workspace, model) + "\n")


def model_fingerprint(workspace: Workspace, model: str) -> str:
    """Return a hash of the code, the settings and any starting weights with which a model is trained."""
    return digest(_training_inputs(workspace, model) + _start_digest(workspace))


def code_digest(*modules: str, without: tuple[str, ...] = ()) -> str:
    """Return a hash of these modules, of all that they import from Poet, and of the data files that those name.

    Imports of the modules and packages in `without` are not followed.
    """
    files: set[Path] = set()
    for module in _reachable(modules, ignored=(*PLUMBING, *COUNTED_BY_VALUE, *without)):
        files.update(_files_of(module))
    return digest({file.relative_to(PACKAGE_FOLDER).as_posix(): file_digest(file) for file in files})


def captioner_modules() -> set[str]:
    """Return the modules of the built-in families' captioners, which are imported by name."""
    return {_module_of(entry.family.captioner) for entry in (*MODELS.values(), CHAT)}


def _stage_inputs(workspace: Workspace) -> dict[str, list[Any]]:
    settings = workspace.settings
    # The columns of one catalogue read each other's entries, which DVC does not know.
    shared = [entry for name, entry in settings.datasets.items() if len(settings.datasets_sharing(name)) > 1]
    # All data sets share these files. So they hold the defaults of an entry, and DVC watches each entry's own values.
    return {
        "render": [_stage_code("render"), _values(Rendered())],
        "curate": [_stage_code("curate"), _values(Dataset(), Traffic(), settings.filter, settings.split, *shared)],
        "text": [_stage_code("text"), _values(settings.text)],
        "parts": [
            _stage_code("parts"),
            _values(settings.vision, settings.parts),
            _local_weights(workspace),
            *_start_digest(workspace, EXTRACTOR_FOLDER),
        ],
        "features": [_stage_code("features"), _values(settings.features)],
        "details": [_stage_code("details")],
        "evaluate": [_evaluation_code(), _values(settings.search), has_java()],
        "curves": [_stage_code("curves")],
        "report": [_stage_code("report"), _values(settings.matrix), _ratings(workspace)],
    }


def _training_inputs(workspace: Workspace, model: str) -> list[Any]:
    settings = workspace.settings
    spec = workspace.spec(model)
    classes = _training_classes(spec)
    modules = ["poet.stages.train", *map(_module_of, classes), *_imported_by_user(spec)]
    return [
        code_digest(*modules, without=UNUSED_IN_TRAINING),
        list(map(str, classes)),
        vars(spec),
        _local_writer(workspace, spec),
        settings.models[model].self_critical,
        _values(settings.train_for(model, spec.train_defaults()), settings.model_for(model)),
    ]


def _training_classes(spec: ModelSpec) -> list[str | type]:
    """Return the trainer and any network. A user's file is not run to learn its family, and gets the usual trainer."""
    if spec.source is not None:
        return [CAPTION_MODELS.trainer]
    entry = built_in(spec.base)
    return [entry.family.trainer, entry.network] if entry.network else [entry.family.trainer]


def _imported_by_user(spec: ModelSpec) -> list[str]:
    try:
        return list(_imported_names(ast.parse(spec.source or ""), package=""))
    except (SyntaxError, ValueError, ImportError):
        return []  # the model's own cells report the fault, and the other cells still run


def _evaluation_code() -> str:
    return code_digest("poet.stages.evaluate", *captioner_modules(), without=UNUSED_IN_EVALUATION)


def _stage_code(stage: str) -> str:
    return code_digest(f"poet.stages.{stage}")


def _values(*sections: BaseModel) -> list[dict[str, Any]]:
    return [section.model_dump(mode="json") for section in sections]


def _local_weights(workspace: Workspace) -> list[str]:
    """Return the hashes of the backbone, if it is a folder, and of the landmark detector, if one is used."""
    settings = workspace.settings
    hashes = []
    backbone = workspace.root / settings.vision.backbone
    if backbone.is_dir():
        hashes.append(backbone_digest(backbone))
    if settings.parts.method == "landmarks":
        hashes.append(folder_digest(workspace.root / settings.parts.detector))
    return hashes


def _start_digest(workspace: Workspace, subfolder: str = "") -> list[str]:
    """Return the hash of the model that training starts from, or of a folder in it, if there is one."""
    return [folder_digest(workspace.start_model / subfolder)] if workspace.start_model else []


def _local_writer(workspace: Workspace, spec: ModelSpec) -> str:
    """Return the hash of the model that is to be fine-tuned, if it is a folder."""
    folder = workspace.root / str(spec.options.get("pretrained"))
    return folder_digest(folder) if folder.is_dir() else ""


def _ratings(workspace: Workspace) -> list[str]:
    return sorted(map(file_digest, workspace.ratings.glob("*.json")))


def _module_of(class_or_name: str | type) -> str:
    return class_or_name.partition(":")[0] if isinstance(class_or_name, str) else class_or_name.__module__


def _reachable(modules: Iterable[str], ignored: tuple[str, ...]) -> set[str]:
    """Return Poet's modules that these import, however indirectly, with themselves and their packages."""
    prefixes = tuple(f"{name}." for name in ignored)
    found = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if module in found or f"{module}.".startswith(prefixes) or not _is_module(module):
            continue
        found.add(module)
        if module != "poet":  # which runs before every module, but loads its public names only on demand
            package = module.rpartition(".")[0]
            waiting += [package, *_imports_of(module)]
    return found


def _is_module(name: str) -> bool:
    return name in _source_files()


@cache
def _source_files() -> dict[str, Path]:
    """Return the file of each of Poet's modules, by the module's name."""
    files = {}
    for file in PACKAGE_FOLDER.rglob("*.py"):
        name = ".".join(["poet", *file.relative_to(PACKAGE_FOLDER).with_suffix("").parts])
        files[name.removesuffix(".__init__")] = file
    return files


@cache
def _files_of(module: str) -> list[Path]:
    """Return a module's file, and the word lists and templates beside it whose names it holds."""
    file = _source_files()[module]
    source = file.read_text(encoding="utf-8")
    data_files = [path for path in file.parent.glob("*.*") if path.suffix != ".py" and path.is_file()]
    return [file, *(path for path in data_files if path.name in source)]


@cache
def _imports_of(module: str) -> list[str]:
    file = _source_files()[module]
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    return list(_imported_names(ast.parse(file.read_bytes()), package))


def _imported_names(node: ast.AST, package: str) -> Iterator[str]:
    """Yield every imported name that may be a module, within functions too. `from a import b` yields a and a.b."""
    match node:
        case ast.Import(names=names):
            yield from (alias.name for alias in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            base = resolve_name("." * level + (module or ""), package)
            yield base
            yield from (f"{base}.{alias.name}" for alias in names)
        case ast.If(test=ast.Name(id="TYPE_CHECKING"), orelse=[]):
            return  # these imports never run
        case ast.expr():
            return  # an expression holds no import statement, and skipping it saves most of the walk
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _imported_names(child, package)
