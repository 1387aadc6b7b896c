"""All needles against one piece of data: decode it, have the finders propose, and the judge decide."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Union

from ..model.values import KEYED_ID, NAME, POSTAL_ADDRESS, Value
from .candidates import INDEXED_WORDS, WHOLE_VALUE, Candidate, Form
from .decoder import Decoded, Decoder
from .deltas import joined_deltas
from .encodings import CASELESS_FOLD, DECODED_REACH, EncodingFinder
from .escapes import MADE_NARROW, PARTLY_UNDONE, WHOLE_TEXT, around, false_escapes, views_of
from .finder import TextFinder
from .integers import IntegerFinder
from .judge import EXACT, Found
from .letters import is_plain_text, plain_of, skeleton_of, stray_bytes_in
from .masks import SPARSE
from .numbers import SHORT_NUMBER
from .prefilter import WORD_LENGTH, Prefilter
from .sieve import SEPARATOR, Sieve, compiled
from .spellings import DOUBTFUL, WITH_INITIAL, Spelling, spellings_for
from .vectors import VectorMatcher

CUT_LINE = rb'[^\0-\x1f]{0,256}[^\0- "]{0,64}'
MORE_WORDS = b" x x "  # stands for text that goes on


def values_among(needles: Sequence[Any]) -> dict[int, Value]:
    values = (Value(needle) if isinstance(needle, str) else needle for needle in needles)
    return {number: value for number, value in enumerate(values) if isinstance(value, Value)}


def without_cut_ends(plain: bytes, cut: tuple[bool, bool]) -> bytes:
    """A window of a longer text may start or end inside a word. Its neighbour has that part whole."""
    if cut[0]:
        plain = MORE_WORDS + compiled(CUT_LINE).sub(b"", plain, 1)
    if cut[1]:
        plain = plain[:-512] + compiled(CUT_LINE).sub(b"", plain[-512:][::-1], 1)[::-1] + MORE_WORDS
    return plain


class LiteralMatcher:
    """Looks for the very bytes of each text, as --literal asks. Needles are known by their index."""

    literal, vectors, names, keyed_ids, overlap, needs_parsing = True, None, (), (), 8192, False

    def __init__(self, values: dict[int, Value], numpy: Any = None) -> None:
        self.values, self.numpy, self.needles = values, numpy, dict[bytes, list[int]]()
        self.texts = {needle: value.text for needle, value in values.items()}
        for needle, text in self.texts.items():
            self.needles.setdefault(text.encode(), []).append(needle)
        self.sieves = Sieve.by_length(self.needles, numpy)
        self.shortest, self.plain = min(map(len, self.needles), default=40), self

    def search(self, data: bytes, found: Found, *_: object) -> Iterator[Decoded]:
        for text in {text for sieve in self.sieves for text, _ in sieve.find(data)}:
            found.update(dict.fromkeys(self.needles[text], EXACT))
        return iter(())


class Matcher:
    """Looks for needles (texts and vectors, known by their index) in any spelling and encoding."""

    literal = False

    def __init__(
        self, needles: Sequence[str | Value | Sequence[float]], numpy: Any = None, parts: bool = True
    ) -> None:
        """`numpy` is that module, if the job is large enough. `parts` says that a cut-off part counts."""
        self.numpy, self.values = numpy, values_among(needles)
        self.texts = {needle: value.text for needle, value in self.values.items()}
        vectors: dict[int, Any] = {i: needle for i, needle in enumerate(needles) if i not in self.texts}
        self.vectors = VectorMatcher(vectors, numpy) if vectors else None
        forms = [
            Form(needle, value, spelling)
            for needle, value in self.values.items()
            for spelling in dict.fromkeys(spellings_for(value.text))
            # An address's street is sought instead, and a key alone says nothing.
            if value.kind not in (POSTAL_ADDRESS, KEYED_ID) or spelling.how not in DOUBTFUL
        ]
        self.names = list({form.needle: None for form in forms if form.kind == NAME})
        self.keyed_ids = [needle for needle, value in self.values.items() if value.kind == KEYED_ID]
        self.in_text = TextFinder(forms, numpy, parts)
        self.in_encodings, self.in_integers = EncodingFinder(forms, numpy), IntegerFinder(forms, numpy)
        self.plan_sizes([form for form in forms if form.how not in DOUBTFUL])
        texts = (form.spelling.text for form in forms if form.how != WITH_INITIAL)  # N. would fit every \n
        self.false_escapes = false_escapes(texts, self.decoder.least)

    def plan_sizes(self, forms: Sequence[Form]) -> None:
        """How much or little data a value can take, in bytes."""
        sizes = [len(text.encode()) for text in self.texts.values()]
        self.reach = 128 + 3 * max(sizes, default=0)
        # A character may become a dozen bytes, and those hex.
        self.overlap = 8192 + 48 * max(sizes, default=0) + (8192 if self.vectors else 0)
        # A code page has one byte for a letter, even for a sharp s.
        sizes += [len(form.skeleton) - form.skeleton.count(b"ss") for form in forms]
        as_text = max(4, min([*sizes, self.vectors.shortest if self.vectors else 40]))
        self.shortest = min(as_text, self.in_encodings.shortest, 8 if self.in_integers.forms else 40)
        self.prefilter = Prefilter(as_text, self.in_encodings.alphabet, self.numpy)
        self.decoder = Decoder(self.shortest, self.numpy)
        # Short forms get lost among noise, and the bytes of Chinese may look like escapes.
        self.encoded_in_noise = (
            self.in_encodings.shortest < self.prefilter.coded_run or CASELESS_FOLD in self.in_encodings.sieves
        )
        # A record's raw bytes do not show its keys, a short number, or a short word between binary fields.
        self.needs_parsing = (
            bool(self.keyed_ids)
            or any(len(anchor) < WORD_LENGTH for anchor in self.in_text.names)
            or any(
                form.skeleton.isdigit() and len(form.skeleton.lstrip(b"0")) <= SHORT_NUMBER for form in forms
            )
        )

    @functools.cached_property
    def plain(self) -> LiteralMatcher:
        return LiteralMatcher(self.values, self.numpy)

    def search(
        self, data: bytes, found: Found, has_edges: bool = False, cut: tuple[bool, bool] = (False, False)
    ) -> Iterator[Decoded]:
        """Add matches to `found`, and yield what base64 and hex hide.

        `has_edges` says that a word in the data ends where it seems to, and `cut` at which ends it goes on.
        """
        if self.vectors:
            self.vectors.in_binary(data, found)
        is_text = has_edges and is_plain_text(data)
        data = b"".join([b"" if cut[0] else SEPARATOR, data, b"" if cut[1] else SEPARATOR])
        for candidate in () if is_text else self.in_integers.candidates(data):
            found.judge(candidate)
        text, seen = data if is_text else self.prefilter.of(data), set[bytes]()
        if self.encoded_in_noise and not is_text:
            self.search_encoded(data, found, has_edges)
        for view, extent in views_of(text, self.reach, self.false_escapes, numpy=self.numpy):
            plain = plain_of(view, self.numpy)
            if extent != WHOLE_TEXT:
                self.search_plain(plain, found, has_edges)
            elif found.only_probing:
                found.leads += self.in_text.leads_by_page(plain)
            else:
                self.search_plain(without_cut_ends(plain, cut) if has_edges else plain, found, has_edges)
            if view is not text or not (is_text or self.encoded_in_noise):
                self.search_encoded(self.near_stray_bytes(view) if is_text else view, found, has_edges)
            if extent == WHOLE_TEXT and self.texts and (streamed := joined_deltas(view, self.numpy)):
                self.search_plain(plain_of(streamed), found, True)
            if extent in (WHOLE_TEXT, MADE_NARROW) and self.vectors:
                self.vectors.in_decimals(view, found)
            if extent == PARTLY_UNDONE:  # what it has decoded is still to be read from a true view
                yield from (
                    one._replace(may_be_garbled=True) for one in self.decoder.decodings(view, set(seen))
                )
            else:
                yield from self.decoder.decodings(view, seen)

    def search_plain(self, plain: bytes, found: Found, has_edges: bool, in_noise: bool = False) -> None:
        if found.only_probing:
            found.has_other_leads |= any(self.in_text.leads(skeleton_of(plain)))
            return
        for candidate in self.in_text.candidates(plain, has_edges, found):
            candidate.in_noise = in_noise
            if candidate.shape == WHOLE_VALUE or not in_noise:  # noise has no fields, and no parts
                found.judge(candidate)

    def near_stray_bytes(self, view: bytes) -> bytes:
        """In what was UTF-8, another encoding can only stand where an escape gave some other byte."""
        if not self.in_encodings.sieves:
            return b""
        starts, reach = sorted(itertools.islice(stray_bytes_in(view), len(view) // SPARSE)), 4 * self.reach
        if len(starts) == len(view) // SPARSE:
            return view
        return around(view, compiled(b""), DECODED_REACH + reach, starts)

    def search_encoded(self, data: bytes, found: Found, has_edges: bool) -> None:
        if self.in_encodings.sieves and not is_plain_text(data):
            for text, in_noise in self.in_encodings.decodings(data):
                self.search_plain(plain_of(text), found, has_edges, in_noise)

    def indexed_candidate(self, needle: int, order: str, before: str, after: str) -> Candidate:
        """A word index has a value's words. Its terms may have letters `before` and `after` the value's."""
        form = Form(needle, self.values[needle], Spelling(self.texts[needle]))
        return Candidate(form, INDEXED_WORDS, before, form.text.lower(), after, True, order=order)


AnyMatcher = Union[Matcher, LiteralMatcher]


def matcher_for(needles: Sequence[Any], literal: bool, numpy: Any = None) -> AnyMatcher:
    return LiteralMatcher(values_among(needles), numpy) if literal else Matcher(needles, numpy)
