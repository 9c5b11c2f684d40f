"""What a catalogue job came to: its counts, the commonest causes of failure, and a few captions."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

from poet.catalog.cells import cell_text
from poet.catalog.table import Table
from poet.inference.catalog_io import RowResult
from poet.utils.files import Record, decode_filename

SUMMARY_VARIABLE = "POET_CAPTION_SUMMARY"  # a flow names the file in which it wants the summary
CAUSES_SHOWN = 3
SAMPLES_SHOWN = 5

# What differs between rows that fail alike: a file's name or address, an id, and any number but an HTTP status.
_PARTICULARS = re.compile(r"\S+\.\w\S*|(?<=named ).+|(?<!HTTP )\b\d[\d,]*")


@dataclass(frozen=True)
class JobSummary(Record):
    """The outcome of `poet caption CATALOG`."""

    out: str  # the file that was written
    rows: int
    failed: int  # rows with an error
    to_review: int  # rows whose best caption needs review, in any column
    causes: list[tuple[int, str]]  # the number of rows, and the error of the first of them
    samples: list[tuple[str, str, bool]]  # the id, the caption, and whether the row needs review
    model: str = ""

    @classmethod
    def of(cls, out: str, table: Table, results: Sequence[RowResult]) -> Self:
        errors = [decode_filename(result.error) for result in results if result.error]
        to_review = sum(result.needs_review for result in results)
        samples = list(islice(_samples(table, results), SAMPLES_SHOWN))
        return cls(out, len(results), len(errors), to_review, commonest_causes(errors), samples)


def commonest_causes(errors: Sequence[str]) -> list[tuple[int, str]]:
    """Group errors that differ only in their particulars, and return the largest groups' sizes and first errors."""
    groups = defaultdict(list)
    for error in errors:
        reasons = (part.rpartition(": ")[2] for part in error.split("; "))  # a part is often FILE: REASON
        groups[frozenset(_PARTICULARS.sub("", reason) for reason in reasons)].append(error)
    largest = sorted(groups.values(), key=len, reverse=True)[:CAUSES_SHOWN]
    return [(len(group), group[0]) for group in largest]


def _samples(table: Table, results: Sequence[RowResult]) -> Iterator[tuple[str, str, bool]]:
    for (_, cells), result in zip(table.read_data_rows(), results, strict=True):
        if result.captions:
            product = table.cells_by_column(cells).get("id", "")
            yield decode_filename(cell_text(product)), result.captions[0].text, result.needs_review
