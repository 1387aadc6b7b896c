"""An id, a phone number or a coordinate that binary data holds as a number, and not as text."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from .candidates import PACKED_NUMBER, Candidate, Form
from .sieve import Sieve, compiled
from .spellings import AS_GIVEN, DOUBTFUL

SURE_SIZE = 6  # bytes that chance hardly makes
NOISE_REACH, NOISE_VARIETY = 48, 30  # so many bytes of noise have more than so many different values
MOST_DIGITS = 40  # a UUID has 39 as a number
LONG_FRACTION = r"-?\d+\.\d{3,}[1-9]\d*"  # as a coordinate is: 48.1371079
TEXT_RUN = r"[\t\r\n -~]+"
# The byte that announces four bytes of a number in pickle, msgpack and CBOR.
NUMBER_TAG = "[J\xce\xd2\x1a]"


def packed_forms(form: Form) -> Iterator[bytes]:
    """A shorter number is read only from a parsed record: its two or three bytes are everywhere."""
    if re.fullmatch(r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", form.spelling.text):
        yield bytes.fromhex(form.skeleton.decode())
    if form.how == AS_GIVEN and re.fullmatch(LONG_FRACTION, form.spelling.text):
        yield from (struct.pack(order + "d", float(form.spelling.text)) for order in "<>")
    digits = form.skeleton.lstrip(b"0")
    if digits.isdigit() and 9 <= len(digits) <= MOST_DIGITS:
        yield from packed_integers(int(digits))


def packed_integers(number: int) -> Iterator[bytes]:
    if number >= 1 << 31:  # pickle gives it as many bytes as it needs
        yield bytes([0x8A, size := number.bit_length() // 8 + 1]) + number.to_bytes(size, "little")
    if number >= 1 << 64:
        return
    sqlite_width = 4 if number < 1 << 31 else 6 if number < 1 << 47 else 8
    yield from (number.to_bytes(sqlite_width, "big"), struct.pack("<d", number), struct.pack("<Q", number))
    if number < 1 << 32:
        yield from (struct.pack("<I", number), struct.pack(">I", number))
    sevens = [number >> shift & 0x7F for shift in range(0, number.bit_length(), 7)]
    yield bytes([*(seven | 0x80 for seven in sevens[:0:-1]), sevens[0]])  # a rowid of SQLite
    yield bytes([*(seven | 0x80 for seven in sevens[:-1]), sevens[-1]])  # Protocol Buffers


def is_amid_noise(data: bytes, start: int, end: int) -> bool:
    sides = data[max(0, start - NOISE_REACH) : start], data[end : end + NOISE_REACH]
    return any(len(set(side)) > NOISE_VARIETY for side in sides)


class IntegerFinder:
    def __init__(self, forms: Iterable[Form], numpy: Any) -> None:
        self.forms: dict[bytes, list[Form]] = defaultdict(list)
        for form in (form for form in forms if form.how not in DOUBTFUL):
            for packed in set(packed_forms(form)):
                self.forms[packed].append(form)
        self.sieves = Sieve.by_length(self.forms, numpy)

    def candidates(self, data: bytes) -> Iterator[Candidate]:
        """The bytes are handed on as Latin-1."""
        for packed, start in (hit for sieve in self.sieves for hit in sieve.find(data)):
            end = start + len(packed)
            parts = (
                part.decode("latin-1")
                for part in (data[max(0, start - 16) : start], packed, data[end : end + 16])
            )
            before, stored, after = parts
            for form in self.forms[packed]:
                yield Candidate(
                    form, PACKED_NUMBER, before, stored, after, in_noise=is_amid_noise(data, start, end)
                )


def is_text_not_a_number(found: Candidate) -> bool:
    """Its first byte may be the length with which a text starts."""
    is_text = compiled(TEXT_RUN).fullmatch
    goes_on = is_text(found.stored[1:] + found.after[:4]) and len(found.after) >= 4
    return bool(goes_on or (is_text(found.before[-4:] + found.stored) and not is_surely_a_number(found)))


def is_surely_a_number(found: Candidate) -> bool:
    return len(found.stored) >= SURE_SIZE or (not found.in_noise and found.follows(NUMBER_TAG))


def is_noise(found: Candidate) -> bool:
    """Unless it follows the header of a freed SQLite row, where a vector may be the next column."""
    return found.in_noise and not found.follows(r"[\x03-\x08]\0?\x04.{0,6}")
