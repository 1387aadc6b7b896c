"""Find the words of a name apart, or inflected."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence

from ..model.values import NAME
from .candidates import (
    NAME_IN_FIELDS,
    NEAR_NAME,
    WORD,
    Candidate,
    Form,
    Stretch,
    is_field,
    joins,
    words_in,
)
from .letters import is_unspaced, letters_in, readable, skeleton_of
from .sieve import compiled
from .spellings import name_words
from .surroundings import record_around

SPACE = r"(?: |\r?\n)"
NAME_REACH = 64  # bytes between a name's first and last word
GOES_ON_AS_PROSE = rb"[A-Za-z\x80-\xff]*[ .@_-][a-z]+\b(?!\w*=)"  # behind the stem of a word
# What grammar adds to a name in Latin letters, without accents: Germanic, Slavic, Finnish and Hungarian.
LATIN_ENDING = (
    "s|es|e?ns?|[aeiouy]|ie|[eioy]m|ou|o[vw]i|i?ego|i?emu|i?ej|i?(?:ll[ae]|lta|s[st]a|n)"
    "|n[ae][kl]|v[ae]l|[aeo]?t|[rt]ol|h[eo]z|ne"
)
LONGEST_SUFFIX = 3  # letters, in other alphabets


def stem_of(word: str) -> str:
    """An ending may take the place of a last vowel: Kowalska, Kowalskiej."""
    return re.sub("(?<=...)(?:[aeiouyаеиоуыья]и?|[αεηιου]?σ)$", "", word.lower())


def is_inflected(stored: str, word: str) -> bool:
    stored, word = stored.lower().replace("ς", "σ"), word.lower()
    endings = {stored.removeprefix(start) for start in (word, stem_of(word)) if stored.startswith(start)}
    if stored == word or not endings:
        return False
    if word.isascii():
        return any(compiled(LATIN_ENDING).fullmatch(ending) for ending in endings)
    return min(map(len, endings)) <= LONGEST_SUFFIX


def loose_pattern(text: str) -> str:
    return r"[\s.'-]*".join(map(re.escape, "".join(words_in(text))))


class Name:
    """It is found by the longer of its first and last word."""

    def __init__(self, text: str) -> None:
        self.words = name_words(text)
        partner, key = sorted([self.words[0], self.words[-1]], key=len)
        if is_unspaced(key) and " " not in text:  # either the surname or the given name may be one letter
            words, anchors = list(text), [text[:2], text[-2:]] if text[2:] else [key]
            partners = [text[0], text[-1]]
        else:
            words, partners = self.words, [stem_of(partner)]
            anchors = [key[-2:] if is_unspaced(key) else stem_of(key) if len(key) > 4 else key]
        self.anchors, self.partners = set(map(letters_in, anchors)), list(map(letters_in, partners))
        self.halves = [(" ".join(words[:n]), " ".join(words[n:])) for n in range(1, len(words))]

    def may_be_in(self, letters: bytes) -> bool:
        return all(partner in letters for partner in self.partners)

    @functools.cached_property
    def nearby(self) -> re.Pattern[str]:
        """Its first and last word with any endings, and up to three words between them."""
        first, last = (
            f"{loose_pattern(stem_of(word))}(?:{WORD})?" for word in (self.words[0], self.words[-1])
        )
        middle = rf"""(?:["(]?{WORD}[.")]?{SPACE}){{0,3}}?"""
        return re.compile(rf"(?i){first}{SPACE}{middle}{last}|{last}(?: {WORD},|,)?{SPACE}{first}")


name_in = functools.cache(Name)


def names_at(spot: Stretch, forms: Sequence[Form]) -> Iterator[Candidate]:
    """Many people share a word of their name, so what surrounds it is worked out once."""
    if spot.is_inside_a_word:
        return
    letters = spot.letters_around(NAME_REACH)
    for form in (form for form in forms if name_in(form.text).may_be_in(letters)):
        yield from names_nearby(spot.candidate(form, NEAR_NAME))
    if forms := [form for form in forms if may_be_a_field(spot, form)]:
        record = spot.plain[slice(*record_around(spot))]
        letters = skeleton_of(record)
        for form in (form for form in forms if name_in(form.text).may_be_in(letters)):
            yield from names_in_fields(form, readable(record), spot.has_edges)


def may_be_a_field(spot: Stretch, form: Form) -> bool:
    """Not if prose goes on behind the word, or if the word before it is not the name's."""
    before = spot.plain[max(0, spot.start - 2) : spot.start]
    if before[1:] == b" " and before[:1].isalnum():
        word = compiled(rb"[A-Za-z\d]+ \Z").search(spot.plain, max(0, spot.start - 8), spot.start)
        if word and word[0].strip().lower()[-3:] not in form.skeleton:
            return False
    return not compiled(GOES_ON_AS_PROSE).match(spot.plain, spot.end)


def names_nearby(word: Candidate) -> Iterator[Candidate]:
    text = word.before + word.stored + word.after
    for match in name_in(word.form.text).nearby.finditer(text):
        if match.start() <= len(word.before) < match.end():
            yield Candidate(
                word.form, NEAR_NAME, text[: match.start()], match[0], text[match.end() :], word.has_edges
            )


def names_in_fields(form: Form, record: str, has_edges: bool) -> Iterator[Candidate]:
    for halves in name_in(form.text).halves:
        spans = {next(fields_holding(half, record, has_edges), None) for half in halves}
        if len(found := sorted(filter(None, spans))) == 2:
            start, end = found[0][0], found[1][1]
            yield Candidate(form, NAME_IN_FIELDS, record[:start], record[start:end], record[end:], has_edges)


def fields_holding(half: str, record: str, has_edges: bool) -> Iterator[tuple[int, int]]:
    """Without edges the next field may follow at once, so only further words show that it is no field."""
    for match in compiled("(?i)" + loose_pattern(half)).finditer(record):
        before, after = (
            record[max(0, match.start() - 8) : match.start()],
            record[match.end() : match.end() + 48],
        )
        goes_on = re.search(r"\w[ .@_-]\Z", before) or re.match(r"[ .@_-]\w", after)
        starts_word = match[0].istitle() or not joins(before[-1:], match[0][:1], NAME)
        if is_field(before, after) if has_edges else starts_word and not goes_on:
            yield match.span()
