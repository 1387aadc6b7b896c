"""Keep the user's values out of names that are shown."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from ..match.decoder import Decoder
from ..match.escapes import views_of
from ..match.letters import letters_in, plain_of, skeleton_of
from ..match.spellings import is_name, spellings_for
from ..model.errors import Unreadable, printable
from ..model.patterns import MASKED
from ..stores.records.base import UUID

WORD_OF_A_NAME = rf"{UUID}|[^\s_.,/!:()[\]-]+"
PART_OF_A_PATH = "[^/!]+"
MOST_WORDS = 60  # a longer text is masked by the parts of its path


class Mask:
    """Makes a name fit to show: only the words that spell a value are replaced.

    It asks less than a search does: the letters of any spelling, or the words of a name in any order.
    """

    def __init__(self, values: Sequence[str]) -> None:
        self.values, self.beyond_ascii = values, not all(map(str.isascii, values))
        self.show = functools.cache(self.masked)

    @functools.cached_property
    def companions(self) -> dict[bytes, list[Sequence[bytes]]]:
        """Letters -> the words that have to be there too, for each value that they belong to."""
        companions = defaultdict[bytes, list[Sequence[bytes]]](list)
        for text, *_ in (spelling for value in self.values for spelling in spellings_for(value)):
            companions[letters_in(text)].append(())
            if is_name(text) and min(map(len, words := [letters_in(word) for word in text.split()])) > 2:
                companions[max(words, key=len)].append(words)
        return {letters: words for letters, words in companions.items() if letters}

    @functools.cached_property
    def own_words(self) -> set[bytes]:
        names = (value.split() for value in self.values if is_name(value))
        return {letters_in(word) for words in names if words[2:] for word in words if len(word) > 3}

    @functools.cached_property
    def sizes(self) -> list[int]:
        return sorted(set(map(len, self.companions)))

    def shows_value(self, data: bytes) -> bool:
        letters = skeleton_of(plain_of(data))
        parts = (letters[at : at + size] for size in self.sizes for at in range(len(letters) - size + 1))
        found = (self.companions[part] for part in parts if part in self.companions)
        return any(all(word in letters for word in words) for options in found for words in options)

    def holds_value(self, text: str) -> bool:
        try:
            views = [raw := text.encode("utf-8", "surrogateescape"), *(view for view, _ in views_of(raw, 0))]
        except Unreadable:
            return True
        if self.beyond_ascii and any(view.decode("utf-8", "ignore").encode() != view for view in views):
            return True  # in a code page, perhaps
        decoded = [part.data for view in set(views) for part in Decoder(8).decodings(view, set())]
        return any(map(self.shows_value, {*views, *decoded}))

    def show_all(self, names: Sequence[str]) -> tuple[str, ...]:
        """Thousands of ids seldom hold a value, and one look at them all shows that."""
        is_plain = len(names) > MOST_WORDS and not self.holds_value("\n".join(names))
        return tuple(map(printable if is_plain else self.show, names))

    def personal_words(self, name: str, words: Sequence[re.Match[str]]) -> set[int]:
        """The numbers of the words in each shortest run that holds a value, and of a name's other words."""
        personal, first = set[int](), 0
        for last, word in enumerate(words):
            start = first
            while first <= last and self.holds_value(name[words[first].start() : word.end()]):
                first += 1
            if first > start:
                personal.update(range(first - 1, last + 1))
        return personal | {n for n, word in enumerate(words) if letters_in(word[0]) in self.own_words}

    def masked(self, name: str) -> str:
        if not self.values or re.fullmatch("[0-9]{1,5}", name) or not self.holds_value(name):
            return printable(name)
        words = list(re.finditer(WORD_OF_A_NAME, name))
        if len(words) > MOST_WORDS or not name.isprintable():  # in a code page, words cannot be told apart
            words = list(re.finditer(PART_OF_A_PATH, name))
        for number in sorted(self.personal_words(name, words), reverse=True):
            name = f"{name[: words[number].start()]}\0{name[words[number].end() :]}"
        name = re.sub(r"\0(?:[^\w/!]*_*\0)*", "\0", name)
        return MASKED if self.holds_value(name.replace("\0", "")) else printable(name.replace("\0", MASKED))
