"""Keep the user's values out of names that are shown."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from ..match.escapes import views_of
from ..match.letters import letters_in, plain_of, skeleton_of
from ..match.matcher import Decoder
from ..match.sieve import Sieve
from ..match.spellings import is_name, spellings_for
from ..model.errors import Unreadable, printable


class Mask:
    """Makes a name fit to show: a part of it that holds a value is replaced whole.

    It asks less than a search does: the letters of any spelling, or the words of a name in any order.
    """

    def __init__(self, values: Sequence[str]) -> None:
        self.values, self.beyond_ascii = values, not all(map(str.isascii, values))
        self.show = functools.cache(self.masked)

    @functools.cached_property
    def companions(self) -> dict[bytes, set[tuple[bytes, ...]]]:
        """Letters -> the words that have to be there too, for each value that they belong to."""
        companions = defaultdict(set)
        for text, *_ in (spelling for value in self.values for spelling in spellings_for(value)):
            companions[letters_in(text)].add(tuple[bytes, ...]())
            if is_name(text) and min(map(len, words := [letters_in(word) for word in text.split()])) > 2:
                companions[max(words, key=len)].add(tuple(sorted(words)))
        return {letters: words for letters, words in companions.items() if letters}

    @functools.cached_property
    def sieves(self) -> list[Sieve]:
        return Sieve.by_length(self.companions, None)

    def shows_value(self, data: bytes) -> bool:
        letters = skeleton_of(plain_of(data))
        found = (self.companions[part] for sieve in self.sieves for part, _ in sieve.find(letters))
        return any(all(word in letters for word in words) for options in found for words in options)

    def holds_value(self, text: str) -> bool:
        try:
            views = [raw := text.encode("utf-8", "surrogateescape"), *(view for view, _ in views_of(raw, 0))]
        except Unreadable:
            return True
        if self.beyond_ascii and any(view.decode("utf-8", "ignore").encode() != view for view in views):
            return True  # in a code page, perhaps
        decoded = [part for view in set(views) for part in Decoder(8).decodings(view, set())]
        return any(map(self.shows_value, {*views, *decoded}))

    def masked(self, name: str) -> str:
        if self.values and self.holds_value(name):
            name = re.sub("[^/!]+", lambda m: "[value]" if self.holds_value(m[0]) else m[0], name)
            name = "[value]" if self.holds_value(name.replace("[value]", "")) else name
        return printable(name)
