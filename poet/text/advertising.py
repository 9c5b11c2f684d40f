"""The wording that China's Advertising Law forbids."""

from collections.abc import Iterable

from poet.text.terms import any_of, normalised, starts_of, word_list
from poet.text.tokens import has_chinese


class AdvertisingLaw:
    """`allowed` holds the words and phrases, in normalised form, that a shop takes responsibility for."""

    def __init__(self, allowed: Iterable[str] = ()) -> None:
        lines, exceptions = word_list("advertising.txt")
        harmless = [*exceptions, *allowed]
        self.forbidden = any_of(word for line in lines for word in line)
        self.harmless = any_of(harmless)
        self.unfinished = starts_of(harmless)

    def __call__(self, caption: str, finished: bool = True) -> list[str]:
        """The forbidden words in a Chinese caption."""
        if not has_chinese(caption):
            return []
        text = self.harmless.sub("|", normalised(caption))
        return self.forbidden.findall(text if finished else self.unfinished.sub("", text))
