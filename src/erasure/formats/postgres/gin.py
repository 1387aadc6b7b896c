"""Tell which values the keys of a PostgreSQL GIN index may add up to."""

from __future__ import annotations

import re
from collections.abc import Mapping

from ...match.indexes import Vocabulary
from .pages import PgPage

GIN_LEAF = b"\2\0"  # a page's flags, where it has keys with their lists of rows
# An e-mail address that the server keeps as one word. It splits others, as at a plus sign.
ONE_KEY = r"(?ai)[a-z][a-z\d]*(?:[._-][a-z][a-z\d]*)*(?:\.\d+)?@(?:[a-z][a-z\d]*[.-])*[a-z]+\.[a-z]{2,}"


class GinKeys:
    """A GIN index keeps each word apart, often as a stem, and keeps it when its last row is gone."""

    def __init__(self, texts: Mapping[int, str]) -> None:
        self.texts, self.emptied = texts, False
        self.words = Vocabulary({n: text for n, text in texts.items() if not re.fullmatch(ONE_KEY, text)})

    def add(self, page: PgPage) -> None:
        if not self.texts:
            return
        keys = re.findall(r"[^\W_]{2,}", page.data.decode("utf-8", "replace"))
        # A row's number follows a key, and may look like letters.
        self.words.add({part for key in keys for part in (key, key[:-1], key[:-2])})
        if page.data[-2:] == GIN_LEAF:
            self.emptied |= any(page.data.startswith(b"\0\0", (at & 0x7FFF) + 4) for at in page.pointers)

    def matches(self, has_words: bool) -> list[int]:
        """Trigrams may add up to anything."""
        return sorted(self.words.needles(fewest=1) if has_words else self.texts)
