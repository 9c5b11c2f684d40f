"""Small edits to a YAML file that leave every other character as it was.

Loading and dumping, even with ruamel.yaml, reflows the text and loses the comments around a removed entry. So the
parser only says where things are, and the edits are made to the text.
"""

import json
import textwrap
from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node

Key = str | int  # a mapping's key or a list's index
KeyPath = tuple[Key, ...]


class UneditableError(Exception):
    """An edit would change more than it should, as it would through an alias or a merge key."""

    def __init__(self, path: KeyPath) -> None:
        super().__init__(".".join(map(str, path)))


class YamlText:
    """A YAML document and its text. Each edit parses its result, and raises UneditableError if that is wrong."""

    def __init__(self, text: str) -> None:
        """Raises YAMLError if the text is not YAML."""
        self.text = text
        self.data = _load(text)

    def __getitem__(self, path: KeyPath) -> Any:
        return reduce(getitem, path, self.data)

    def snippet(self, path: KeyPath) -> str:
        """Return the lines of a block mapping's entry, with its comments and without its indentation."""
        nodes = self._entry(path)
        return textwrap.dedent(self.text[self._line_start(_start(nodes)) : self._line_end(_end(nodes))])

    def add_entry(self, path: KeyPath, value: Any, snippet: str | None = None, after: Key | None = None) -> None:
        """Add a key to a mapping, after another key or at the end. A block mapping gets `snippet` as its text."""
        parent, key = path[:-1], path[-1]
        expected = _unshared(self.data)
        reduce(getitem, parent, expected)[key] = value
        inline = f"{key}: {_flow(value)}"
        self._commit(self._inserted(parent, snippet or f"{inline}\n", inline, after), expected, path)

    def add_item(self, path: KeyPath, value: Any, after: int | None = None) -> None:
        """Add an item to a list, after an index or at the end."""
        expected = _unshared(self.data)
        items = reduce(getitem, path, expected)
        items.insert(len(items) if after is None else after + 1, value)
        self._commit(self._inserted(path, f"- {_block(value)}\n", _flow(value), after), expected, path)

    def remove_item(self, path: KeyPath, index: int) -> None:
        """Remove an item from a list. A comment on its line stays."""
        expected = _unshared(self.data)
        items = reduce(getitem, path, expected)
        del items[index]
        node = self._node(path)
        item = [node.value[index]]
        if _is_inline(node):
            head, tail = self.text[: _start(item)], self.text[_end(item) :].lstrip(" ")
            text = head + tail[1:].lstrip(" ") if tail.startswith(",") else head.rstrip(", ") + tail
        else:
            line_end = self._line_end(_end(item))
            comment = self.text[_end(item) : line_end].strip()
            kept = f"{' ' * node.start_mark.column}{comment}\n" if comment else ""
            text = self.text[: self._line_start(_start(item))] + kept + self.text[line_end:]
        self._commit(text, expected, path)

    def replace(self, path: KeyPath, value: Any) -> None:
        """Replace a mapping's value or a list's item."""
        expected = _unshared(self.data)
        reduce(getitem, path[:-1], expected)[path[-1]] = value
        nodes = [self._node(path)]
        written = _flow(value) if _is_inline(self._node(path[:-1])) else _block(value)
        self._commit(self.text[: _start(nodes)] + written + self.text[_end(nodes) :], expected, path)

    def _inserted(self, path: KeyPath, block: str, inline: str, after: Key | None) -> str:
        """Return the text with a new member in a collection, written in the collection's style."""
        node = self._node(path)
        if not node.value:
            closing_bracket = node.end_mark.index - 1
            return self.text[:closing_bracket] + inline + self.text[closing_bracket:]

        end = _end(_children(node) if after is None else self._entry((*path, after)))
        if _is_inline(node):
            return f"{self.text[:end]}, {inline}{self.text[end:]}"

        first_line = self.text[self._line_start(_start(_children(node))) :]
        indentation = " " * (len(first_line) - len(first_line.lstrip(" ")))
        position = self._line_end(end)
        head = self.text[:position].removesuffix("\n") + "\n"
        return head + textwrap.indent(block, indentation) + self.text[position:]

    def _commit(self, text: str, expected: Any, path: KeyPath) -> None:
        try:
            data = _load(text)
        except YAMLError:
            raise UneditableError(path) from None
        if data != expected:
            raise UneditableError(path)
        self.text = text
        self.data = data

    def _node(self, path: KeyPath) -> Node:
        return self._entry(path)[-1]

    def _entry(self, path: KeyPath) -> list[Node]:
        """Return the nodes of a mapping's key and value, or the one node of a list's item."""
        nodes = [YAML(typ="safe", pure=True).compose(self.text)]
        for step in path:
            parent = nodes[-1]
            if isinstance(step, int):
                nodes = [parent.value[step]]
            else:
                nodes = next((list(pair) for pair in parent.value if pair[0].value == step), [])
            if not nodes:  # the key comes from `<<`
                raise UneditableError(path)
        return nodes

    def _line_start(self, index: int) -> int:
        return self.text.rfind("\n", 0, index) + 1

    def _line_end(self, end: int) -> int:
        """Return where the next line starts, after text that ends at an index."""
        newline = self.text.find("\n", end - 1)
        return len(self.text) if newline < 0 else newline + 1


def _load(text: str) -> Any:
    return YAML(typ="safe", pure=True).load(text)


def _unshared(value: Any) -> Any:
    """Return a deep copy in which an alias and its anchor are separate objects."""
    if isinstance(value, dict):
        return {key: _unshared(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(_unshared, value))
    return value


def _flow(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _block(value: Any) -> str:
    """Return a value's text for a line of its own, where most strings need no quotes."""
    with suppress(YAMLError):
        if isinstance(value, str) and _load(value) == value:
            return value
    return _flow(value)


def _is_inline(node: Node) -> bool:
    """Whether a node is a scalar or a collection in brackets, and not an indented block."""
    return not isinstance(node, CollectionNode) or bool(node.flow_style)


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value


def _start(nodes: list[Node]) -> int:
    return nodes[0].start_mark.index


def _end(nodes: list[Node]) -> int:
    """Return the index after the nodes' text. A block collection's own mark lies beyond any comments that follow."""
    return max(node.end_mark.index if _is_inline(node) else _end(_children(node)) for node in nodes)
