"""Word indexes: which words to look up for a value, and what it means that an index has them."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ..model.values import ID
from .candidates import Candidate, words_in
from .letters import MARKS, letters_in, plain_of
from .names import is_inflected
from .spellings import DOUBTFUL, spellings_for

# How closely an index ties a value's words together.
IN_ORDER, IN_ONE_ROW, ANYWHERE = "in order", "in one row", "anywhere"
LAST_DIGITS = 8  # of a phone number, which tell it from others however it starts
SHORTEST_STEM = 3
MAY_BE_LEFT_OUT = 3  # letters; an index may drop so short a word, or a stop word such as "will"
STOP_WORDS = {b"will", b"there", b"more", b"most", b"over", b"under", b"down", b"very", b"same", b"such"}


def groupings(value: str, national: str) -> Iterator[str]:
    """The ways to write a national number: whole, in the value's own groups, or as North America does."""
    own = re.findall(r"\d+", "".join(re.findall(r"\D*".join(national) + r"\D*$", value)))
    american = [national[:3], national[3:6], national[6:]] if len(national) == 10 else []
    for groups in (groups for groups in (own, american) if groups[1:]):
        yield from (gap.join(groups) for gap in " -.")
        yield f"{groups[0]}) {'-'.join(groups[1:])}"
    yield from ["0" + national, letters_in(value).decode()]
    if len(national) >= 10:
        yield national


def last_digit_groupings(value: str) -> Iterator[str]:
    """The end of a phone number, in groups of any usual size."""
    national = next((one.text for one in spellings_for(value) if one.lead and one.how not in DOUBTFUL), "")
    digits = national[-LAST_DIGITS:]
    for count in range(1, 4) if national else ():
        for sizes in itertools.product(range(2, 8), repeat=count):
            if sum(sizes) < len(digits):
                cuts = [0, *(len(digits) - size for size in itertools.accumulate(sizes))]
                edges = [*sorted(cuts), len(digits)]
                yield from (gap.join(digits[a:b] for a, b in zip(edges, edges[1:])) for gap in " -")


def word_spellings(value: str) -> set[str]:
    """For an index of words, which has only its tokenizer's idea of letters."""
    spellings = {value}
    for one in spellings_for(value):
        if one.how not in DOUBTFUL and not one.needs_accents and one.text.isprintable():
            spellings.update(groupings(value, one.text) if one.lead else [one.text])
    if not value.isascii():
        spellings |= {unicodedata.normalize(form, value.casefold()) for form in ("NFC", "NFD", "NFKC")}
        spellings.add(plain_of(value.encode()).translate(None, MARKS).decode())
    return spellings


def stemmer_letters(text: str) -> bytes:
    """The English stemmer writes Andy as andi."""
    return letters_in(text).replace(b"y", b"i")


def stems_of(word: bytes) -> set[bytes]:
    """Jennings may be kept as jen, and Waring as ware."""
    shortest = max(SHORTEST_STEM, min(len(word) // 2, len(word) - 5)) if word.isalpha() else len(word)
    return {word, *(word[:size] + ending for size in range(shortest, len(word)) for ending in (b"", b"e"))}


class Vocabulary:
    """Collects which words of the values an index has. It serves every index that keeps no word order."""

    def __init__(self, texts: Mapping[int, str]) -> None:
        self.spellings = [
            (needle, {stemmer_letters(word) for word in re.findall(r"[^\W_]+", spelling)})
            for needle, text in texts.items()
            for spelling in word_spellings(text)
        ]
        self.words_of_stem: dict[bytes, set[bytes]] = defaultdict(set)
        for word in {word for _, words in self.spellings for word in words}:
            for stem in stems_of(word):
                self.words_of_stem[stem].add(word)
        self.seen: set[bytes] = set()

    def add(self, terms: Iterable[str]) -> None:
        for term in terms:
            self.seen.update(self.words_of_stem.get(stemmer_letters(term), ()))

    def needles(self, fewest: int = 2) -> set[int]:
        """Those of which it has every word that an index would keep. One word alone is found as text."""

        def is_covered(words: set[bytes]) -> bool:
            missing = words - self.seen - STOP_WORDS
            is_kept = (len(word) > MAY_BE_LEFT_OUT or word.isdigit() for word in missing)
            return len(words) >= fewest and 2 * len(words & self.seen) >= len(words) and not any(is_kept)

        return {needle for needle, words in self.spellings if is_covered(words)}


def has_an_ending_in_the_index(found: Candidate) -> bool:
    last = words_in(found.stored)[-1]
    return (
        is_in_a_longer_term(found)
        and found.is_name
        and not found.joined_before
        and is_inflected(last + found.after, last)
    )


def is_in_a_longer_term(found: Candidate) -> bool:
    if found.is_number:
        return found.after[:1].isdigit() or (found.before[-1:] in set("123456789") and found.form.kind == ID)
    return not found.form.is_any_text and (found.joined_before or found.joined_after)


def is_tied_together(found: Candidate) -> bool:
    """One row may name two people, so a name needs its words in order."""
    is_request_for_a_name = found.is_name and not found.form.is_any_text and " " in found.form.text
    return found.order == IN_ORDER or (found.order == IN_ONE_ROW and not is_request_for_a_name)
