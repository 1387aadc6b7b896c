"""Tell which values the keys of a PostgreSQL GIN index may add up to."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from .pages import PgPage

GIN_LEAF = b"\2\0"  # a page's flags, where it has keys with their lists of rows
SHORTEST_KEY = 3
# An e-mail address that the server keeps as one word. It splits others, as at a plus sign.
ONE_KEY = r"(?ai)[a-z][a-z\d]*(?:[._-][a-z][a-z\d]*)*(?:\.\d+)?@(?:[a-z][a-z\d]*[.-])*[a-z]+\.[a-z]{2,}"


def stemmer_letters(data: bytes) -> bytes:
    """The English stemmer writes Andy as andi."""
    return data.lower().replace(b"y", b"i")


class GinKeys:
    """A GIN index keeps each word apart, often as a stem, and keeps it when its last row is gone."""

    def __init__(self, texts: Mapping[int, str]) -> None:
        self.texts, self.emptied = texts, False
        self.words = {
            needle: {stemmer_letters(word.encode()) for word in re.findall(r"[^\W_]{3,}", text)}
            for needle, text in texts.items()
        }
        # A dictionary may respell any other letter, so a word that has one is never ruled out.
        self.unseen = {word for words in self.words.values() for word in words if word.isascii()}
        self.words_of_stem: dict[bytes, set[bytes]] = defaultdict(set)
        for word in self.unseen:
            for length in range(SHORTEST_KEY, len(word) + 1):
                for ending in (b"", b"e"):  # Harding is kept as hard, and Waring as ware
                    self.words_of_stem[word[:length] + ending].add(word)

    def add(self, page: PgPage) -> None:
        if not self.texts:
            return
        data = stemmer_letters(page.data)
        keys = set(re.findall(rb"[a-z\d]{3,}", data))
        for stem in keys & self.words_of_stem.keys():
            self.unseen -= self.words_of_stem[stem]
        starts = {key[:4] for key in keys}  # for a key with another ending than the word's
        self.unseen -= {w for w in self.unseen if w[:4] in starts and w[: max(4, len(w) - 3)] in data}
        if data[-2:] == GIN_LEAF:
            self.emptied |= any(data.startswith(b"\0\0", (at & 0x7FFF) + 4) for at in page.pointers)

    def matches(self, has_words: bool) -> list[int]:
        """Trigrams may add up to anything."""
        return [needle for needle in self.texts if not has_words or self.has_most_words(needle)]

    def has_most_words(self, needle: int) -> bool:
        """Most, since an index leaves out stop words. A value that is one key is found as it is."""
        if re.fullmatch(ONE_KEY, self.texts[needle]):
            return False
        words = self.words[needle]
        return not words or 2 * len(words & self.unseen) < len(words)
