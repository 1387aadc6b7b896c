"""A vector in any width and byte order, within rounding."""

from __future__ import annotations

import functools
import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from .judge import EXACT, Found
from .masks import Runs
from .sieve import DECIMALS, NUMBER, Sieve, anchors_of

BFLOAT16, INT8 = "bf", "b"  # the other types go by their struct code too, but bfloat16 has none
# (type, bytes from one number to the next). Pickle, CBOR and msgpack tag each number.
VECTOR_LAYOUTS = (("e", 2), ("e", 3), ("f", 4), ("f", 5), ("d", 8), ("d", 9), (BFLOAT16, 2), (INT8, 1))
WIDTHS = {"e": 2, "f": 4, "d": 8, BFLOAT16: 2, INT8: 1}
# (byte, mask): the bits of a big-endian number that are telling, yet survive rounding.
SIGNATURE = {"e": (0, 0xFF), "f": (1, 0xF0), "d": (1, 0xFE), BFLOAT16: (1, 0xF0), INT8: (0, 0xFF)}
HALF_A_DIGIT = 0.51  # how far rounding moves a number, in units of its last place
FLOAT16_ERROR, THREE_DIGITS_ERROR, BFLOAT16_ERROR = 0.001, 0.006, 0.008  # relative to the number itself
NOISE = 0.004  # allowed on every number, relative to the vector's root mean square
WHOLE_ENOUGH = 64  # so many numbers in a row identify a vector whose remainder is cut off
LEAST_INT8 = 24  # numbers besides 0; fewer single bytes could turn up by chance


def number_in_bytes(data: bytes, code: str, order: str) -> float:
    if code == BFLOAT16:  # the upper half of a float32
        data, code = data + b"\0\0" if order == ">" else b"\0\0" + data, "f"
    return float(struct.unpack(order + code, data)[0])


@functools.lru_cache(maxsize=256)
def signatures(code: str, number: float, tolerance: float) -> tuple[bytes, ...]:
    """Every signature of a number within the tolerance."""
    index, mask = SIGNATURE[code]
    if code == INT8:
        return tuple(
            bytes([n & mask]) for n in range(round(number - tolerance), round(number + tolerance) + 1)
        )
    if number == 0:
        return (b"\0", b"\x80") if code == "e" else (b"\0",)
    limit = 65504 if code == "e" else 3e38
    if not 2 * tolerance < abs(number) < limit - tolerance:  # it could be stored as anything
        return tuple(bytes([byte]) for byte in range(256))
    near = [number + tolerance * step / 8 for step in range(-8, 9)]
    if tolerance < abs(number) / 64:  # too narrow to span more than two signatures
        near = [near[0], near[-1]]
    return tuple({bytes([struct.pack(">" + code[-1], x)[index] & mask]) for x in near})


def vector_fault(vector: Sequence[Any]) -> str:
    """Why a vector cannot be searched for."""
    if not all(type(x) in (int, float) and abs(x) < 1e30 for x in vector):
        return "has to be an array of finite numbers"
    if sum(abs(x) > 1e-30 for x in vector) < 4 or len(set(vector)) < 2:
        return "is too plain to tell from chance: it needs four numbers besides 0, not all equal"
    return ""


class VectorForm:
    """One vector, as given or normalised, and how far rounding may have moved each number."""

    def __init__(self, needle: int, numbers: Sequence[float], tolerances: Sequence[float]) -> None:
        self.needle, self.numbers, self.tolerances = needle, numbers, tolerances
        self.scale = math.hypot(*numbers) / math.sqrt(len(numbers))

    @classmethod
    def both(cls, needle: int, numbers: Sequence[float], printed: bool) -> Iterator[VectorForm]:
        """A vector as given shows how it was rounded. A `printed` copy may have just three digits."""
        places = range(2 if len(numbers) >= 16 else 3, 7)
        exact = [d for d in places if all(math.isclose(round(x, d), x, rel_tol=1e-7) for x in numbers)]
        rounding, norm = HALF_A_DIGIT / 10 ** exact[0] if exact else 0, math.hypot(*numbers)
        three_digits = printed or all(float(f"{x:.3g}") == x for x in numbers)
        relative = THREE_DIGITS_ERROR if three_digits else FLOAT16_ERROR
        for length in {1, norm if abs(norm - 1) > 1e-4 else 1}:
            scaled, scale = [x / length for x in numbers], norm / length / math.sqrt(len(numbers))
            third_decimal = min(HALF_A_DIGIT / 1000, scale / 20) if printed else 0
            least = max(scale * NOISE, rounding / length + third_decimal)
            yield cls(needle, scaled, [abs(x) * relative + least for x in scaled])

    def stored_as(self, code: str) -> Iterator[VectorForm]:
        """Itself, but in the two coarse types. For int8, USearch scales it to a length of 127, and cuts."""
        pairs = zip(self.numbers, self.tolerances)
        if code == BFLOAT16:
            yield VectorForm(self.needle, self.numbers, [t + abs(x) * BFLOAT16_ERROR for x, t in pairs])
        elif code != INT8:
            yield self
        elif abs(math.hypot(*self.numbers) - 1) <= 1e-4:
            ranges = [(int(127 * (x - t)), int(127 * (x + t))) for x, t in pairs]
            if sum(low > 0 or high < 0 for low, high in ranges) >= LEAST_INT8:
                middles = [(low + high) / 2 for low, high in ranges]
                yield VectorForm(self.needle, middles, [(high - low) / 2 for low, high in ranges])

    def anchors(self, code: str) -> Iterator[tuple[int, set[bytes]]]:
        """(index, anchors) for a stretch in each half: one of them may be cut or overwritten."""
        count = len(self.numbers)
        telling = [i for i, x in enumerate(self.numbers) if x]
        # Allow more spellings until the anchor is long enough. Where nearly all numbers are tiny,
        # only their own digits can make one.
        attempts = [(most, self.tolerances) for most in (2, 8, 32, 256)]
        if code != INT8:
            attempts.append((32, [abs(x) / 1000 for x in self.numbers]))
        for first in {telling[0], telling[len(telling) // 2]} if count >= 64 else {0}:
            first = max(0, min(first, count - 32))
            stretch = range(first, min(count, first + 64))
            for most, tolerances in attempts:
                options = [signatures(code, self.numbers[i], tolerances[i]) for i in stretch]
                start, anchors = anchors_of(options, most, 16)
                if len(min(anchors)) >= (min(count, 12) if most < 256 else min(count // 2, 6)):
                    break
            yield first + start, anchors

    def stands_at(self, data: bytes, origin: int, code: str, order: str, stride: int, start: int) -> bool:
        """Whether number i is at origin + i * stride, for enough i around `start`."""

        def stored(i: int) -> float:
            at = origin + i * stride
            inside = 0 <= at <= len(data) - WIDTHS[code]
            return number_in_bytes(data[at : at + WIDTHS[code]], code, order) if inside else math.nan

        count, matched = len(self.numbers), 0
        for side in (range(start, count), range(start - 1, -1, -1)):
            for steps, i in enumerate(side):
                if not abs(stored(i) - self.numbers[i]) <= self.tolerances[i]:
                    rest = [abs(stored(k)) / self.scale for k in side[steps : steps + 4]]
                    if all(1e-4 < size < 10 for size in rest):  # not cut off: another vector
                        return False
                    break
                matched += count < 16 or self.numbers[i] != 0
        return matched >= self.enough

    @functools.cached_property
    def enough(self) -> float:
        count = len(self.numbers)
        return count if count < 16 else min(WHOLE_ENOUGH, 0.75 * sum(map(bool, self.numbers)))


class VectorMatcher:
    """Finds vectors by taking one signature byte from each number and searching those."""

    def __init__(self, vectors: dict[int, Sequence[float]], numpy: Any, printed: bool = False) -> None:
        self.vectors, self.numpy = vectors, numpy
        forms = [form for item in vectors.items() for form in VectorForm.both(*item, printed)]
        self.owners: dict[str, dict[bytes, list[tuple[VectorForm, int]]]] = {}
        for code in "d" if printed else SIGNATURE:
            self.owners[code] = defaultdict(list)
            for form in (stored for given in forms for stored in given.stored_as(code)):
                for start, anchors in form.anchors(code):
                    for anchor in anchors:
                        self.owners[code][anchor].append((form, start))
        self.sieves = {code: Sieve.by_length(owners, numpy) for code, owners in self.owners.items()}
        self.masks = {c: bytes(b & mask for b in range(256)) for c, (_, mask) in SIGNATURE.items()}
        self.shortest = 2 * min(int(form.enough) for form in forms)  # bytes, as float16
        self.decimals = Runs(DECIMALS, self.shortest, numpy)

    def in_binary(self, data: bytes, found: Found) -> None:
        for code, stride in VECTOR_LAYOUTS:
            if not self.sieves.get(code):
                continue
            masked = bytearray(data + bytes(-len(data) % stride)).translate(self.masks[code])
            lanes = b"".join(masked[lane::stride] for lane in range(stride))
            big = SIGNATURE[code][0]
            orders = {">": big, "<": WIDTHS[code] - 1 - big}
            for anchor, at in (hit for sieve in self.sieves[code] for hit in sieve.find(lanes)):
                lane, index = divmod(at, len(masked) // stride)
                for form, start in self.owners[code][anchor]:
                    origin = lane + (index - start) * stride
                    if form.needle not in found and any(
                        form.stands_at(data, origin - shift, code, order, stride, start)
                        for order, shift in orders.items()
                    ):
                        found[form.needle] = EXACT

    @functools.cached_property
    def printed(self) -> VectorMatcher:
        return VectorMatcher(self.vectors, self.numpy, printed=True)

    def in_decimals(self, text: bytes, found: Found) -> None:
        text = re.sub(rb"np\.float\d+\(", b"", text)
        numbers = NUMBER.findall(b" 9e99 ".join(self.decimals.cut(text)))  # 9e99 parts the lists
        if len(numbers) >= self.shortest // 2:
            self.printed.in_binary(struct.pack(f"<{len(numbers)}d", *map(float, numbers)), found)
