"""What `poet check` tells a user about how their catalogue was read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from poet.catalog.cells import cell_text, is_blank
from poet.catalog.curation import CurationResult
from poet.catalog.items import NO_DESCRIPTION
from poet.catalog.table import Table

PRODUCTS_SHOWN = 3
NAMES_SHOWN = 12
SENTENCES_SHOWN = 3
LINE_WIDTH = 160


@dataclass(frozen=True)
class Understanding:
    """How a file was read. Headers are as the file spells them."""

    platform: str | None
    used: list[str]
    ignored: list[str]
    boilerplate: list[str]  # the sentences that are not learned

    @classmethod
    def of(cls, table: Table) -> Self:
        """Describe a catalogue's table."""
        if export := table.export:
            used = list(export.records.headers.values())
            ignored = [cell_text(header) for header in filter(None, export.records.table.header)]
            ignored = [header for header in ignored if header not in used]
            return cls(export.platform.name, used, ignored, export.boilerplate)

        meanings = {i: column for column, positions in table.spread.items() for i in positions}
        meanings |= {i: column for column, i in reversed(table.columns.items())}
        headers = {i: cell_text(header) for i, header in enumerate(table.header) if not is_blank(header)}
        used = [_with_meaning(header, meanings[i]) for i, header in headers.items() if i in meanings]
        return cls(None, used, [header for i, header in headers.items() if i not in meanings], [])

    def lines(self, curated: CurationResult, media: Mapping[str, list[str]]) -> list[str]:
        """Return the report for a person, with a few of the products that were kept. `media` is by id."""
        lines = [f"Columns used: {', '.join(self.used)}"]
        if self.ignored:
            lines.append(f"Columns ignored: {_listed(self.ignored)}")
        if self.boilerplate:
            lines.append(f"Sentences left out as boilerplate: {len(self.boilerplate):,}, such as")
            lines += [f"  {_shortened(sentence)}" for sentence in self.boilerplate[:SENTENCES_SHOWN]]

        items = [*curated.items, *curated.undescribed]
        step = max(1, len(items) // PRODUCTS_SHOWN)  # the first few are often alike
        for item in items[::step][:PRODUCTS_SHOWN]:
            lines += [
                "",
                _shortened(item.id),
                f"  media ({len(media[item.id])}): {_shortened(' | '.join(media[item.id]))}",
                f"  aspects ({len(item.aspects)}): {_shortened(' | '.join(map(str, item.aspects)))}",
                f"  description: {_shortened(' '.join(item.descriptions[:1]))}",
            ]
        described = sum(bool(item.descriptions) for item in items)
        usable = {item.id for item in items} | {row.id for row in curated.dropped if row.reason == NO_DESCRIPTION}
        return [*lines, "", f"Products with a description: {described:,} of {len(usable):,}."]


def _with_meaning(header: str, column: str) -> str:
    return header if header.lower() == column else f"{header} ({column})"


def _listed(names: Sequence[str]) -> str:
    more = len(names) - NAMES_SHOWN
    return ", ".join(names[:NAMES_SHOWN]) + (f", and {more} more; --json lists all" if more > 0 else "")


def _shortened(text: str) -> str:
    line = " ".join(text.split()) or "none"
    return line if len(line) <= LINE_WIDTH else f"{line[: LINE_WIDTH - 1]}…"
