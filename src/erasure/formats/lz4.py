"""The LZ4 block format, as PostgreSQL and Qdrant store it: no frame, and the size kept elsewhere.

https://github.com/lz4/lz4/blob/dev/doc/lz4_Block_format.md
"""

from __future__ import annotations

from typing import NamedTuple

LZ4_WINDOW = 1 << 16  # a match reaches no further back


class LZ4Block(NamedTuple):
    text: bytes  # all that was decoded, also before an error
    end: int  # the offset in the input at which decoding stopped
    whole: bool  # it ended as a block has to, with exactly the expected size


def lz4_length(data: bytes, at: int, length: int) -> tuple[int, int]:
    """A length that did not fit its four bits goes on until a byte is not 255."""
    while data[at] == 255:
        length, at = length + 255, at + 1
    return length + data[at], at + 1


def lz4_block(data: bytes, size: int, at: int = 0, lost: int = 0) -> LZ4Block:
    """Decode the block at `at` to no more than `size` bytes. It never raises, and other data may follow.

    To pick a block up midway, give `lost=LZ4_WINDOW`: what refers to the lost start becomes zeros.
    """
    out, size, whole = bytearray(lost), size + lost, False
    try:
        while True:
            token = data[at]
            literals, length, at = token >> 4, (token & 15) + 4, at + 1
            if literals:
                if literals == 15:
                    literals, at = lz4_length(data, at, literals)
                out += data[at : at + literals]
                at += literals
            if len(out) >= size:
                whole = len(out) == size and at <= len(data)
                break
            distance = data[at] | data[at + 1] << 8
            start, at = len(out) - distance, at + 2
            if start < 0 or not distance:
                break
            if length == 19:
                length, at = lz4_length(data, at, length)
                length = min(length, size + 1 - len(out))
            if length <= distance:
                out += out[start : start + length]
            else:  # the match runs into its own output
                out += (out[start:] * (length // distance + 1))[:length]
    except IndexError:  # the input is cut off
        pass
    return LZ4Block(bytes(out[lost:size]), min(at, len(data)), whole)
