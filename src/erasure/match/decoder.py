"""Decode the base64 and hex in a text."""

from __future__ import annotations

import binascii
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .escapes import ESCAPED_BASE64
from .letters import is_plain_text
from .sieve import BASE64, HEX, NUMPY_PAYS, SEPARATOR, Runs, base64_end

LONG_RUN = 16  # characters of base64. Shorter runs are mostly words, so each of those is decoded once
TO_BASE64 = bytes.maketrans(b"-_", b"+/")
BASE64_WORDS = bytes(byte if byte in BASE64 and byte > 32 else 32 for byte in range(256))


class Decoded(NamedTuple):
    data: bytes
    has_edges: bool = False  # it is text, and no run was joined to the next
    may_be_garbled: bool = False  # by taking an escape for plain text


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

    def long_runs(self, text: bytes) -> Iterator[tuple[bytes, bool]]:
        """Each with whether it is all of its base64: a string, or a block of lines."""
        done = 0
        for start, end in self.base64_runs.spans(text):
            if start < done or (end - start == 36 and text[start + 8 : start + 24 : 5] == b"----"):  # a UUID
                continue
            end = base64_end(text, start) if b"\n" in text[start:end] else end
            # Base64 that is broken up by escapes is whole in the view that undoes them.
            if not (end - start < 256 and ESCAPED_BASE64.match(text, end)):
                is_string = text[start - 1 : start] == b'"' and text[end : end + 3].lstrip(b"=")[:1] == b'"'
                yield text[start:end], is_string or b"\n" in text[start:end].strip()
                done = end

    def decodings(self, text: bytes, seen: set[bytes]) -> Iterator[Decoded]:
        """`seen` has the runs that need no decoding again, and gets these."""
        runs = dict(self.long_runs(text))
        if self.least < LONG_RUN:
            runs.update(dict.fromkeys(self.short_runs(text), False))
        fresh = [run for run in runs if run not in seen]
        seen.update(fresh)
        texts = {run: text for run in fresh if runs[run] and (text := text_in_base64(run))}
        if texts:
            yield Decoded(SEPARATOR.join(texts.values()), has_edges=True)
        yield from map(Decoded, self.at_every_alignment(b"".join(run for run in fresh if run not in texts)))

    def at_every_alignment(self, runs: bytes) -> Iterator[bytes]:
        """Where a run really starts is not known."""
        symbols = runs.translate(TO_BASE64, b" \t\r\n")
        aligned = [symbols[at:] + b"A" * ((at - len(symbols)) % 4) for at in range(min(4, len(symbols)))]
        yield from map(binascii.a2b_base64, aligned[:1])  # alone, as it may be a whole file
        yield from filter(None, [SEPARATOR.join(map(binascii.a2b_base64, aligned[1:]))])
        digits = b"".join(self.hex_runs.cut(symbols))
        for shift in range(2) if digits else ():
            yield binascii.unhexlify(digits[shift:] + b"0" * ((shift - len(digits)) % 2))


def text_in_base64(run: bytes) -> bytes:
    """Nothing, unless all of it is text."""
    with suppress(binascii.Error):
        for symbols in (run[:32], run):
            text = binascii.a2b_base64(symbols.translate(TO_BASE64, b" \t\r\n") + b"==")
            if not is_plain_text(b"." + text + (b"." if symbols is run else b"")):
                return b""
        return text
    return b""
