"""The pass that every byte takes: where may text be? Noise is never text, whatever is sought."""

from __future__ import annotations

import math
from typing import Any

from .sieve import NUMPY_PAYS, PRINTABLE, SEPARATOR, spans_of, split_by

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


def shifted(number: int, places: int) -> int:
    return number << 8 * places if places > 0 else number >> -8 * places


class Prefilter:
    """Keeps runs of UTF-8, the surroundings of words, and runs of the values' bytes in code pages.

    It works on all bytes at once, as one array of numpy or else as one long integer.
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
        flags = bytearray(data).translate(self.flags)  # which is faster
        zeros = bytes(64) in data
        if self.numpy and len(data) > NUMPY_PAYS:
            kept = self.kept(self.numpy.frombuffer(flags, "u1"), self.moved, zeros) & 1
            parts = split_by(data, kept.view(bool))
        else:
            kept = self.kept(int.from_bytes(flags, "little"), shifted, zeros)
            mask = (kept & int.from_bytes(b"\1" * len(data), "little")).to_bytes(len(data), "little")
            edges = [0, *(edge for span in spans_of(mask) for edge in span), len(data)]
            parts = [data[start:end] for start, end in zip(edges, edges[1:])]
        parts[::2] = [part and NOISE_WAS_HERE for part in parts[::2]]
        return b"".join(parts)

    def is_all_text(self, data: bytes) -> bool:
        """Such as rows or msgpack, whose few other bytes would be kept as the surroundings of words."""
        if not (self.numpy and len(data) > NUMPY_PAYS):
            return False
        for part in (data[:NUMPY_PAYS], data[-BLOCK:], data):
            others = self.numpy.frombuffer(part, "i1", len(part) // BLOCK * BLOCK) < ord("\t")
            if (
                others.view("u8").reshape(-1, BLOCK // 8).sum(1).view("u1").reshape(-1, 8).sum(1).max()
                > 2 * MARGIN
            ):
                return False
        return True

    def moved(self, bits: Any, places: int) -> Any:
        return self.numpy.concatenate((bits[-places:], bits[:-places]))

    def kept(self, flags: Any, shift: Any, zeros: bool) -> Any:
        """The lowest bit of each byte says whether to keep it. `shift` moves bytes towards the end.

        If there are long runs of `zeros`, only their ends are kept.
        """

        def runs(bits: Any, length: int) -> Any:
            """Where one of that length ends."""
            done = 1
            while done < length:
                bits, done = bits & shift(bits, min(done, length - done)), min(2 * done, length)
            return bits

        def spread(bits: Any, length: int) -> Any:
            """Backwards, over that length."""
            done = 1
            while done < length:
                bits, done = bits | shift(bits, -min(done, length - done)), min(2 * done, length)
            return bits

        text, letter, lead, short, rest, empty, filled, coded = (flags >> bit for bit in range(8))
        starts = lead & shift(rest, -1) & (short | shift(rest, -2))
        text = text | starts | rest & spread(shift(starts, 3), 3) | shift(empty, -1)  # wide Latin-1
        kept = spread(runs(text, self.shortest), self.shortest)
        kept |= spread(shift(runs(letter, WORD_LENGTH), MARGIN), 2 * MARGIN + WORD_LENGTH)
        if 0 < self.coded_run < 256:
            kept |= spread(runs(coded, self.coded_run), self.coded_run)
        return kept & spread(shift(filled, 7), 15) if zeros else kept
