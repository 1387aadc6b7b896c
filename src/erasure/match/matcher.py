"""All needles against one piece of data."""

from __future__ import annotations

import binascii
import functools
from collections.abc import Iterator, Sequence
from typing import Any, Union

from ..model.values import Value
from .escapes import ESCAPED_BASE64, Guess, false_escapes, views_of
from .legacy import CASELESS_FOLD, INTEGER, LegacyMatcher
from .letters import plain_of
from .parts import PartMatcher
from .prefilter import Prefilter
from .sieve import BASE64, HEX, NUMPY_PAYS, SEPARATOR, Runs, Sieve, base64_end
from .spellings import DOUBTFUL
from .vectors import VectorMatcher
from .words import EXACT, Found, WordMatcher

LONG_RUN = 16  # characters of base64. Shorter runs are mostly words, so each of those is decoded once
TO_BASE64 = bytes.maketrans(b"-_", b"+/")
BASE64_WORDS = bytes(byte if byte in BASE64 and byte > 32 else 32 for byte in range(256))


def texts_among(needles: Sequence[Any]) -> dict[int, str]:
    texts = (needle.text if isinstance(needle, Value) else needle for needle in needles)
    return {number: text for number, text in enumerate(texts) if isinstance(text, str)}


class Decoder:
    """Finds the base64 and hex that could hide so many bytes."""

    def __init__(self, shortest: int, numpy: Any = None) -> None:
        self.least, self.numpy = shortest * 4 // 3, numpy
        self.base64_runs, self.hex_runs = Runs(BASE64, max(LONG_RUN, self.least)), Runs(HEX, shortest * 2)

    def short_runs(self, text: bytes) -> list[bytes]:
        words = text.translate(BASE64_WORDS, b"\r\n") + b" "
        if self.numpy and len(words) > NUMPY_PAYS:  # most words are too short, and need no object each
            data = self.numpy.frombuffer(words, "u1")
            sizes = self.numpy.diff((data == ord(" ")).nonzero()[0], prepend=-1)  # each with its space
            words = data[((sizes > self.least) & (sizes <= LONG_RUN)).repeat(sizes)].tobytes()
        return [word for word in dict.fromkeys(words.split()) if self.least <= len(word) < LONG_RUN]

    def decodings(self, text: bytes, decoded: set[bytes]) -> Iterator[bytes]:
        """Decode base64 and hex at every alignment: where a run really starts is not known."""
        runs, done = [], 0
        for start, end in self.base64_runs.spans(text):
            if start < done or (end - start == 36 and text[start + 8 : start + 24 : 5] == b"----"):  # a UUID
                continue
            end = base64_end(text, start) if b"\n" in text[start:end] else end
            # Base64 that is broken up by escapes is whole in the view that undoes them.
            if not (end - start < 256 and ESCAPED_BASE64.match(text, end)):
                runs.append(text[start:end])
                done = end
        if self.least < LONG_RUN:
            runs += self.short_runs(text)
        fresh = [run for run in runs if run not in decoded]
        decoded.update(fresh)
        symbols = b"".join(fresh).translate(TO_BASE64, b" \t\r\n")
        aligned = [symbols[at:] + b"A" * ((at - len(symbols)) % 4) for at in range(min(4, len(symbols)))]
        yield from map(binascii.a2b_base64, aligned[:1])  # alone, as it may be a whole file
        yield from filter(None, [SEPARATOR.join(map(binascii.a2b_base64, aligned[1:]))])
        digits = b"".join(self.hex_runs.cut(symbols))
        for shift in range(2) if digits else ():
            yield binascii.unhexlify(digits[shift:] + b"0" * ((shift - len(digits)) % 2))


class LiteralMatcher:
    """Looks for the very bytes of each text, as --literal asks. Needles are known by their index."""

    literal, vectors, overlap = True, None, 8192

    def __init__(self, texts: dict[int, str], numpy: Any = None) -> None:
        self.texts, self.numpy, self.needles = texts, numpy, dict[bytes, list[int]]()
        for needle, text in texts.items():
            self.needles.setdefault(text.encode(), []).append(needle)
        self.sieves = Sieve.by_length(self.needles, numpy)
        self.shortest, self.plain = min(map(len, self.needles), default=40), self

    def search(self, data: bytes, found: Found) -> Iterator[bytes]:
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
        self.numpy = numpy
        self.texts = texts_among(needles)
        vectors: dict[int, Any] = {i: needle for i, needle in enumerate(needles) if i not in self.texts}
        self.vectors = VectorMatcher(vectors, numpy) if vectors else None
        self.words, self.legacy = WordMatcher(self.texts, numpy), LegacyMatcher(self.texts, numpy)
        forms = [form for forms in self.words.forms.values() for form in forms]
        self.parts = PartMatcher(forms if parts else [], numpy)
        longest = max((len(text.encode()) for text in self.texts.values()), default=0)
        self.reach = 128 + 3 * longest
        # A character may become a dozen bytes, and those hex.
        self.overlap = 8192 + 48 * longest + (8192 if vectors else 0)
        # In bytes. A code page has one for a letter, even for a sharp s.
        sizes = [len(f.skeleton) - f.skeleton.count(b"ss") for f in forms if f.spelling.how not in DOUBTFUL]
        sizes += [len(text.encode()) for text in self.texts.values()]
        shortest_text = max(4, min([*sizes, self.vectors.shortest if self.vectors else 40]))
        shortest_legacy = min((form.shortest for form in self.legacy.forms), default=40)
        texts = (form.shortest for form in self.legacy.forms if form.codec != INTEGER)
        integers = any(form.codec == INTEGER for form in self.legacy.forms)
        self.shortest = min(shortest_text, *texts, 8 if integers else 40)  # none is encoded alone in less
        used = {
            choice for form in self.legacy.forms for letter in set(form.letters) for choice in letter.choices
        }
        self.prefilter = Prefilter(shortest_text, b"".join(used), numpy)
        # Short forms get lost among noise, and the bytes of Chinese may look like escapes.
        self.legacy_in_noise = (
            shortest_legacy < self.prefilter.legacy_run or CASELESS_FOLD in self.legacy.sieves
        )
        self.decoder = Decoder(self.shortest, numpy)
        self.false_escapes = false_escapes((form.spelling.text for form in forms), self.decoder.least)

    @functools.cached_property
    def plain(self) -> LiteralMatcher:
        return LiteralMatcher(self.texts, self.numpy)

    def search(self, data: bytes, found: Found) -> Iterator[bytes]:
        """Add matches to `found`, and yield what base64 and hex hide."""
        if self.vectors:
            self.vectors.in_binary(data, found)
        text, decoded = self.prefilter.of(data), set[bytes]()
        if self.legacy_in_noise:
            self.legacy.search(data, found)
        for view, whole in views_of(text, self.reach, self.false_escapes, numpy=self.numpy):
            plain = plain_of(view, self.numpy)
            self.words.search(plain, found)
            if view is not text or not self.legacy_in_noise:
                self.legacy.search(view, found)
            if whole:
                self.parts.search(plain, found)
            if whole and self.vectors:
                self.vectors.in_decimals(view, found)
            if isinstance(view, Guess):  # what it has decoded is still to be read from a true view
                yield from map(Guess, self.decoder.decodings(view, set(decoded)))
            else:
                yield from self.decoder.decodings(view, decoded)


AnyMatcher = Union[Matcher, LiteralMatcher]


def matcher_for(needles: Sequence[Any], literal: bool, numpy: Any = None) -> AnyMatcher:
    return LiteralMatcher(texts_among(needles), numpy) if literal else Matcher(needles, numpy)
