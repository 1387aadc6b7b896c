"""The pass that every byte takes: where may text be? Noise is never text, whatever is sought."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .masks import (
    NUMPY_PAYS,
    Shift,
    as_bits,
    edges_of,
    numpy_for,
    run_ends,
    shifted_bits,
    spans_of,
    spread_back,
    translated,
)
from .sieve import PRINTABLE, SEPARATOR

# Each bit of a byte's flags says whether it is in one of these sets.
TEXT_BYTES = PRINTABLE + SEPARATOR + b"\0\1\x1b\xa0\xdf"  # with wide text, colours and two Latin-1 signs
BYTE_SETS = (
    TEXT_BYTES,
    bytes(byte for byte in range(128) if chr(byte).isalpha()),
    bytes(range(0xC2, 0xF5)),  # starts a character of UTF-8
    bytes(range(0xC2, 0xE0)),  # one of two bytes
    bytes(range(0x80, 0xC0)),  # continues one
    b"\0",
    bytes(range(1, 256)),
)
WORD_LENGTH, MARGIN = 5, 32  # so many letters in a row are a word, and so many bytes around it are kept
BLOCK = 256  # bytes. Less is kept whole
SURE_RUN = 12  # bytes of text that are always kept
RARE = 1e-4  # how often noise may pass for text in a code page
NOISE_WAS_HERE = b"\1"


def shifted_number(number: int, places: int) -> int:
    return number << 8 * places if places > 0 else number >> -8 * places


class Prefilter:
    """Keeps runs of UTF-8, the surroundings of words, and runs of the values' bytes in code pages.

    It works on all bytes at once, as an array of bits in numpy or else as one long integer.
    """

    def __init__(self, shortest: int, coded: bytes, numpy: Any) -> None:
        self.shortest, self.numpy = min(shortest, SURE_RUN), numpy
        sets = (*BYTE_SETS, TEXT_BYTES + coded)
        self.flags = bytes(sum((byte in one) << bit for bit, one in enumerate(sets)) for byte in range(256))
        share = len(set(sets[-1])) / 257
        self.coded_run = math.ceil(math.log(RARE) / math.log(share)) if coded else 0

    def of(self, data: bytes) -> bytes:
        """The data with one byte that is no text in place of each stretch of noise."""
        if len(data) < BLOCK or (data.isascii() and b"\0" not in data) or self.is_all_text(data):
            return data
        edges = [0, *self.kept_edges(data), len(data)]
        parts = [data[start:end] for start, end in zip(edges[1::2], edges[2::2])]
        first, last = (NOISE_WAS_HERE if edges[at] < edges[at + 1] else b"" for at in (0, -2))
        return first + NOISE_WAS_HERE.join(parts) + last if parts else NOISE_WAS_HERE

    def kept_edges(self, data: bytes) -> Sequence[int]:
        """Where each kept stretch starts and ends, in turn."""
        has_zeros = b"\0" in data and bytes(64) in data
        if numpy := numpy_for(data, self.numpy):
            flags = translated(data, self.flags, numpy)
            kept = self.kept([as_bits(flags & 1 << bit, numpy) for bit in range(8)], shifted_bits, has_zeros)
            return list(edges_of(kept, numpy).tolist())
        number = int.from_bytes(data.translate(self.flags), "little")
        kept = self.kept([number >> bit for bit in range(8)], shifted_number, has_zeros)
        mask = (kept & int.from_bytes(b"\1" * len(data), "little")).to_bytes(len(data), "little")
        return [edge for span in spans_of(mask) for edge in span]

    def is_all_text(self, data: bytes) -> bool:
        """Such as rows or msgpack, whose few other bytes would be kept as the surroundings of words."""
        if not numpy_for(data, self.numpy):
            return False
        for part in (data[:NUMPY_PAYS], data[-BLOCK:], data):
            others = self.numpy.frombuffer(part, "i1", len(part) // BLOCK * BLOCK) < ord("\t")
            if (
                others.view("u8").reshape(-1, BLOCK // 8).sum(1).view("u1").reshape(-1, 8).sum(1).max()
                > 2 * MARGIN
            ):
                return False
        return True

    def kept(self, sets: Sequence[Any], shift: Shift, has_zeros: bool) -> Any:
        """The mask of what to keep, from those of the byte sets. Of long runs of zeros, only the ends."""
        text, letter, lead, short, rest, empty, filled, coded = sets
        starts = lead & shift(rest, -1) & (short | shift(rest, -2))
        text = (
            text | starts | rest & spread_back(shift(starts, 3), 3, shift) | shift(empty, -1)
        )  # wide Latin-1
        kept = spread_back(run_ends(text, self.shortest, shift), self.shortest, shift)
        words = shift(run_ends(letter, WORD_LENGTH, shift), MARGIN)
        kept |= spread_back(words, 2 * MARGIN + WORD_LENGTH, shift)
        if 0 < self.coded_run < 256:
            kept |= spread_back(run_ends(coded, self.coded_run, shift), self.coded_run, shift)
        return kept & spread_back(shift(filled, 7), 15, shift) if has_zeros else kept
