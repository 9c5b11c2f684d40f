"""The file that `poet explain` writes: the page's own explanation, with every module and picture inside it."""

import base64
from importlib.resources import files

from poet.details.caption import Caption
from poet.inference.view import ExplanationView
from poet.settings import Language
from poet.utils.markup import render
from poet.web.messages import messages_module

MODULES = ("dom.js", "i18n.js", "caption.js", "explanation.js")
STYLES = ("base.css", "explanation.css")


def render_explanation(view: ExplanationView, caption: Caption, note: str, language: Language) -> str:
    """Return an HTML page that explains one caption, and needs no other file."""
    sources = {name: _read_static(name) for name in MODULES}
    sources["messages.js"] = messages_module()
    return render(
        "poet.web",
        "explanation_file.html",
        language=language,
        style="\n".join(map(_read_static, STYLES)),
        import_map={"imports": {name: _module_uri(source) for name, source in sources.items()}},
        caption=caption,
        note=note,
        view=view.model_dump(),
    )


def _read_static(name: str) -> str:
    return (files("poet.web") / "static" / name).read_text("utf-8")


def _module_uri(source: str) -> str:
    """A data URI has no folder, so its imports become bare names, which the import map resolves."""
    bare = source.replace('from "./', 'from "')
    return f"data:text/javascript;base64,{base64.b64encode(bare.encode()).decode()}"
