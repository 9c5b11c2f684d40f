"""The layout of a description: each paragraph and each bullet has a line, and a bullet starts with "- "."""

import re

BULLET_MARK = "- "

# As tokens, each of these opens a line. A text's first line needs one only if it is a bullet.
PARAGRAPH = "\n"
BULLET = f"\n{BULLET_MARK}"
LINE_BREAKS = frozenset((PARAGRAPH, BULLET))

_TYPED_BULLETS = re.compile(
    r"""(?:
        [•●▪◦·]\ ?
        | [-–*](?:\ |$)
        | -(?=[^\W\d_]{2})  # -Soft lining, but not -20°C
    )+""",
    re.VERBOSE,
)
# A long line that stops in mid-sentence was wrapped by an editor.
_HARD_WRAP = re.compile(r"(?<=.{50}[\w,]) ?\r?\n *(?=[a-z]+\b)")
_LOWER_CASE_LINE = re.compile(r"\n *[a-z]")
_LINE_END = re.compile(r"(?:(?P<stop>[.!?。！？])|[,;，；])?\n(?:- )?")


def tidy_lines(text: str) -> str:
    """Return typed text in this layout: with one mark for all bullets, single spaces and no empty line."""
    lines = []
    if _LOWER_CASE_LINE.search(text):  # far quicker to rule out than a wrap
        text = _HARD_WRAP.sub(" ", text)
    for typed in text.splitlines():
        line = " ".join(typed.split())
        if marks := _TYPED_BULLETS.match(line):
            rest = line[marks.end() :]
            entries = rest.split(" • ") if line.startswith("•") else [rest]  # a list may be typed on one line
            lines += [BULLET_MARK + entry for entry in entries if entry]
        elif line:
            lines.append(line)
    return "\n".join(lines)


def without_layout(text: str) -> str:
    """Return the text on one line, without the marks of its bullets."""
    return " ".join(line.removeprefix(BULLET_MARK) for line in text.split("\n"))


def as_sentences(text: str) -> str:
    """Return the text on one line, with a sentence's end for each line's, so that no pattern reads across lines."""
    if "\n" in text:
        text = _LINE_END.sub(lambda end: f"{end['stop'] or '.'} ", text)
    return text.removeprefix(BULLET_MARK)


def ends_with_bullet(text: str) -> bool:
    """Return whether the text's last line is a bullet."""
    return text.rpartition("\n")[2].startswith(BULLET_MARK)
