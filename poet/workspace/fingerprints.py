"""Hashes of the code behind each stage and model: an installed package cannot be a DVC dependency."""

import re
from functools import cache
from pathlib import Path

import poet
from poet.evaluation.meteor import has_java
from poet.models.registry import MODELS
from poet.utils.files import digest, file_digest, folder_digest, write_text
from poet.vision.spec import backbone_digest
from poet.workspace.layout import Workspace

SOURCE = Path(poet.__file__).parents[1]
STAGES = ("render", "curate", "text", "parts", "features", "report")
# Where results go and what runs them cannot change them. Settings and models count by their values.
_NO_EFFECT = re.compile(
    r"poet\.(cluster|tracking|workspace|errors|files|storage|parcels|settings|models\.registry|training\.events)\b"
)
# Stages that start from stored features depend on those, and not on the code that made them.
_EXTRACTION = ("poet.vision", "poet.features.store", "poet.features.released")
_IMPORT = re.compile(r"^\s*from (poet[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def write_fingerprints(workspace: Workspace) -> None:
    settings = workspace.settings
    prints = {stage: [code_digest(f"poet.stages.{stage}")] for stage in STAGES}
    prints["evaluate"] = [
        code_digest("poet.stages.evaluate", "poet.inference.caption_model", without=_EXTRACTION),
        str(has_java()),
    ]
    if (folder := workspace.root / settings.vision.backbone).is_dir():
        prints["parts"].append(backbone_digest(folder))
    if settings.parts.method == "landmarks":
        prints["parts"].append(folder_digest(workspace.root / settings.parts.detector))
    prints["report"] += sorted(map(file_digest, workspace.ratings.glob("*.json")))
    for model in settings.matrix.models:
        spec = workspace.spec(model)
        own = spec.source or f"from {str(MODELS[spec.base].network).partition(':')[0]} import x"
        code = code_digest(
            "poet.stages.train",
            "poet.training.caption_model",
            *_imports(own),
            without=(*_EXTRACTION, "poet.evaluation.meteor"),
        )
        prints[f"train/{model}"] = [code, digest(vars(spec))]
    for name, parts in prints.items():
        write_text(workspace.fingerprint(name), digest(parts) + "\n")


def code_digest(*modules: str, without: tuple[str, ...] = ()) -> str:
    """Of these modules, all that they import from the package, and the data files that those name."""
    seen, waiting = set(), list(modules)
    while waiting:
        module = waiting.pop()
        counts = not _NO_EFFECT.match(module) and not module.startswith(without)
        if counts and module not in seen and _file(module).is_file():
            seen.add(module)
            waiting += _imports(_source(module))
    beside = (
        (path, module) for module in seen for kind in ("*.txt", "*.html") for path in _file(module).parent.glob(kind)
    )
    data = {path for path, module in beside if path.name in _source(module)}
    return digest([_source(module) for module in sorted(seen)], sorted(map(file_digest, data)))


def _imports(source: str) -> list[str]:
    """Every name that may be a module: `from a import b` gives a and a.b."""
    found = _IMPORT.findall(source)
    return [name for base, names in found for name in (base, *(f"{base}.{n}" for n in re.findall(r"\w+", names)))]


def _file(module: str) -> Path:
    return SOURCE.joinpath(*module.split(".")).with_suffix(".py")


@cache
def _source(module: str) -> str:
    return _file(module).read_text(encoding="utf-8")
