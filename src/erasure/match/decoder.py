"""Decode the base64 and hex in a text."""

from __future__ import annotations

import binascii
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from .escapes import ESCAPED_BASE64
from .letters import is_plain_text
from .masks import Runs, numpy_for
from .sieve import BASE64, HEX, SEPARATOR, base64_end

LONG_RUN = 16  # characters of base64. Shorter runs are mostly words, so each of those is decoded once
LONG_FILE = 1024  # characters of base64. A longer string is no token or path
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
        self.base64_runs = Runs(BASE64, max(LONG_RUN, self.least), numpy)
        self.hex_runs = Runs(HEX, shortest * 2, numpy)

    def short_runs(self, text: bytes) -> list[bytes]:
        words = text.translate(BASE64_WORDS, b"\r\n") + b" "
        if numpy_for(words, self.numpy):  # most words are too short, and need no object each
            data = self.numpy.frombuffer(words, "u1")
            sizes = self.numpy.diff((data == ord(" ")).nonzero()[0], prepend=-1)  # each with its space
            words = data[((sizes > self.least) & (sizes <= LONG_RUN)).repeat(sizes)].tobytes()
        return [word for word in dict.fromkeys(words.split()) if self.least <= len(word) < LONG_RUN]

    def long_runs(self, text: bytes) -> Iterator[tuple[bytes, bool]]:
        """Each with whether it is all of its base64: a string, with its padding, or a block of lines."""
        done = 0
        for start, end in self.base64_runs.spans(text):
            if start < done or (end - start == 36 and text[start + 8 : start + 24 : 5] == b"----"):  # a UUID
                continue
            end = base64_end(text, start) if text.find(b"\n", start, end) >= 0 else end
            # Base64 that is broken up by escapes is whole in the view that undoes them.
            if not (end - start < 256 and ESCAPED_BASE64.match(text, end)):
                run, after = text[start:end], text[end : end + 3]
                is_string = text[start - 1 : start] == b'"' and after.lstrip(b"=")[:1] == b'"'
                padding = after.partition(b'"')[0] if is_string else b""
                yield run + padding, is_string or b"\n" in run.strip()
                done = end

    def decodings(self, text: bytes, seen: set[bytes]) -> Iterator[Decoded]:
        """`seen` has the runs that need no decoding again, and gets these."""
        runs = dict(self.long_runs(text))
        if self.least < LONG_RUN:
            runs.update(dict.fromkeys(self.short_runs(text), False))
        fresh = [run for run in runs if run not in seen]
        seen.update(fresh)
        texts = {run: text for run in fresh if runs[run] and (text := text_in_base64(run.rstrip(b"=")))}
        if texts:
            yield Decoded(SEPARATOR.join(texts.values()), has_edges=True)
        if others := [run for run in fresh if run not in texts]:
            yield from map(Decoded, filter(None, self.at_every_alignment(others)))

    def at_every_alignment(self, runs: list[bytes]) -> Iterator[bytes]:
        """Where a run really starts is not known, and one may go on in the next."""
        pieces = []
        for is_aligned, group in itertools.groupby(runs, shows_alignment):
            some = list(group)
            pieces += some if is_aligned else [b"".join(some).translate(None, b"= \t\r\n")]
        first, *others = (decoded_at(shift, pieces) for shift in range(4))
        yield first  # alone, as it may be a whole file
        yield SEPARATOR.join(filter(None, others))
        digits = b"".join(self.hex_runs.cut(b"".join(piece.rstrip(b"=") for piece in pieces)))
        for shift in range(2) if digits else ():
            yield binascii.unhexlify(digits[shift:] + b"0" * ((shift - len(digits)) % 2))


def shows_alignment(run: bytes) -> bool:
    """A long string of one line whose start and padding agree on it, as those of an attachment do."""
    is_padded = run.endswith(b"=") and len(run) % 4 == 0 and not run.endswith(b"===")
    return len(run) > LONG_FILE and is_padded and b"\n" not in run and b"\r" not in run


def decoded_at(shift: int, pieces: list[bytes]) -> bytes:
    """Of a run that shows another alignment only the start is taken, to which other base64 may cling."""
    taken, at = [], 0
    for piece in pieces:
        symbols = piece.rstrip(b"=")
        is_misaligned = piece.endswith(b"=") and (at - shift) % 4
        taken.append(symbols[: LONG_FILE // 2 + len(symbols) % 4] if is_misaligned else symbols)
        at += len(symbols)
    joined = b"".join(taken)[shift:].translate(TO_BASE64)
    return binascii.a2b_base64(joined + b"A" * (-len(joined) % 4))


def text_in_base64(run: bytes) -> bytes:
    """Nothing, unless all of it is text."""
    with suppress(binascii.Error):
        for symbols in (run[:32], run):
            text = binascii.a2b_base64(symbols.translate(TO_BASE64, b" \t\r\n") + b"==")
            if not is_plain_text(b"." + text + (b"." if symbols is run else b"")):
                return b""
        return text
    return b""
