"""Read the items of an RSS or Atom feed, such as Google Merchant's, without trusting the file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from poet.errors import PoetError

MAX_DEPTH = 32  # a feed needs 5

_ITEM_TAGS = ("item", "entry")
_ATOM_NAMES = {"summary": "description"}
_CHUNK_BYTES = 2**16


def read_items(path: Path) -> Iterator[dict[str, Any]]:
    """Yield each item's fields by their names, less any prefix. One that repeats is a list, and a group is a dict.

    Raises PoetError for a file that is not XML, declares a document type, or is nested too deeply.
    """
    collector = _ItemCollector()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_document_type
    parser.StartElementHandler = collector.start
    parser.EndElementHandler = collector.end
    parser.CharacterDataHandler = collector.text
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                parser.Parse(chunk)
                yield from map(_fields, collector.take())
            parser.Parse(b"", True)
            yield from map(_fields, collector.take())
    except expat.ExpatError as error:
        raise PoetError(f"not well-formed XML ({error})") from None


def _refuse_document_type(*_: Any) -> None:
    raise PoetError("a feed may not have a <!DOCTYPE>, since its entities could name other files")


class _ItemCollector:
    """Builds one item at a time, so that a large feed is never held in memory."""

    def __init__(self) -> None:
        self.depth = 0
        self.item_depth = 0
        self.builder: TreeBuilder | None = None
        self.finished: list[Element] = []

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise PoetError(f"the XML is nested more than {MAX_DEPTH} deep")
        if self.builder is None and tag in _ITEM_TAGS:
            self.builder = TreeBuilder()
            self.item_depth = self.depth
        if self.builder:
            self.builder.start(tag, attributes)

    def text(self, text: str) -> None:
        if self.builder:
            self.builder.data(text)

    def end(self, tag: str) -> None:
        if self.builder:
            element = self.builder.end(tag)
            if self.depth == self.item_depth:
                self.finished.append(element)
                self.builder = None
        self.depth -= 1

    def take(self) -> list[Element]:
        finished = self.finished
        self.finished = []
        return finished


def _fields(element: Element) -> dict[str, Any]:
    fields: dict[str, list[Any]] = {}
    prefixed = {child.tag.rpartition(":")[2] for child in element if ":" in child.tag}
    for child in element:
        name = _ATOM_NAMES.get(child.tag, child.tag)
        if name not in prefixed:  # g:id counts before Atom's own id
            fields.setdefault(name.rpartition(":")[2], []).append(_value(child))
    return {name: values if len(values) > 1 else values[0] for name, values in fields.items()}


def _value(element: Element) -> Any:
    is_group = any(":" in child.tag for child in element)
    return _fields(element) if is_group else " ".join(element.itertext()).strip()  # text may hold unescaped HTML
