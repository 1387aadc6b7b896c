"""Recognise raw LZ4 and Snappy. They have no signature, and do not look random, but they can be walked."""

from __future__ import annotations

from collections.abc import Iterator

from ..match.sieve import compiled
from .binary import HEAD

# The usual starts: LZ4 bare or after its size, and Snappy after its size. Text follows the first tag.
LZ4_START = rb"(?:[\x40-\xef]|[\xf0-\xff]\xff*.)[ -~]{4}"
SNAPPY_SIZE = rb"[\x80-\xff]{0,3}[\1-\x7f](?=.{1,3}[ -~]{4})"
CONVINCING_COPIES = 12
Steps = Iterator[tuple[int, int, int]]  # (bytes made, distance of the copy or -1, offset after the step)


def lz4_steps(data: bytes, at: int) -> Steps:
    def length(nibble: int) -> int:
        nonlocal at
        more = nibble == 15
        while more and at < len(data):
            nibble, more, at = nibble + data[at], data[at] == 255, at + 1
        return nibble

    while at < len(data):
        token, at = data[at], at + 1
        literals = length(token >> 4)
        yield literals, -1, (at := at + literals)
        distance, at = int.from_bytes(data[at : at + 2], "little"), at + 2
        yield 4 + length(token & 15), distance, at


def snappy_steps(data: bytes, at: int) -> Steps:
    while at < len(data):
        high, kind = divmod(data[at], 4)
        width = (max(0, high - 59), 1, 2, 4)[kind]
        number, at = int.from_bytes(data[at + 1 : at + 1 + width], "little"), at + 1 + width
        if kind == 0:
            literals = 1 + (number if width else high)
            yield literals, -1, (at := at + literals)
        else:
            yield (4 + high % 8, high // 8 << 8 | number, at) if kind == 1 else (1 + high, number, at)


def adds_up(steps: Steps, end: int) -> bool:
    """Each copy has to reach back into what was made, which chance does not manage for long."""
    made = copies = 0
    for size, distance, at in steps:
        if distance == 0 or distance > made or at > end:
            return False
        made, copies = made + size, copies + (distance > 0)
        if copies == CONVINCING_COPIES or at == end:
            return copies > 0
    return False


def is_raw_block(data: bytes) -> bool:
    if b"\0" not in (data := data[:HEAD]) and data.isascii():  # far quicker, for text
        return False
    walks = [lz4_steps(data, at) for at in (0, 4) if compiled(LZ4_START).match(data, at)]
    if size := compiled(SNAPPY_SIZE).match(data):
        walks.append(snappy_steps(data, size.end()))
    return any(adds_up(steps, len(data)) for steps in walks)
