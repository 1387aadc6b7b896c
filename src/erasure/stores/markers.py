"""The targets, control and filler of a trial."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..model.errors import printable
from .backend import DROPPED, KEPT, Record

DEFAULT_SCENARIOS = ("quiet", "busy")
SCENARIOS = (*DEFAULT_SCENARIOS, "aged")
BUSY_TARGETS = 8
HEAVY_SUBJECT = 120  # records of one target in a busy delete by subject: APIs page at 100
LETTERS = "abcdefghijklmnopqrstuvwxyz0123456789"


class RecordMaker:
    """Makes records whose markers share no prefix, so that no index or compressor merges them."""

    def __init__(self, dimensions: int, aged: bool = False) -> None:
        import random

        self.random, self.dimensions = random.Random(), dimensions
        self.common = {"aged": True} if aged else {}
        self.prefixes: set[str] = set()
        self.filler_vector = self.vector()

    def vector(self) -> list[float]:
        """Integers/1024 whose squares sum to exactly 1, so that normalising changes no byte."""
        while True:
            draws = [self.random.gauss(0, 1) for _ in range(self.dimensions)]
            scale = 1024 / math.hypot(*draws)
            numbers = [round(x * scale) or 1 for x in draws[2:]]
            rest = 1024**2 - sum(n * n for n in numbers)
            for a in range(math.isqrt(max(rest, 0) // 2), 0, -1):
                if (b := math.isqrt(rest - a * a)) ** 2 == rest - a * a:
                    return [n / 1024 for n in (*numbers, a, -b)]

    def record(self, filler: bool = False, **given: str) -> Record:
        marker = ""
        while not marker[:1].isalpha() or marker[:4] in self.prefixes:
            marker = "".join(self.random.choices(LETTERS, k=24))
        self.prefixes.add(marker[:4])
        vector = self.random.sample(self.filler_vector, self.dimensions) if filler else self.vector()
        subject, text = f"user-{self.random.getrandbits(64):016x}", f"Remember {marker} for the next visit"
        fields = {"id": self.uuid(), "subject": subject, "text": text, "vector": vector, "collection": KEPT}
        return Record(**{**fields, **self.common, **given})

    def uuid(self) -> str:
        """Version 4. The uuid module takes longer to import than a small scan takes to run."""
        digits = self.random.randbytes(15).hex()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[12:15]}-a{digits[15:18]}-{digits[18:]}"


class TrialRecords:
    """The records of one trial."""

    def __init__(self, maker: RecordMaker, way: str, filler: int) -> None:
        """Without filler, it is the quiet scenario."""
        self.control = maker.record()
        self.targets = [maker.record() for _ in range(BUSY_TARGETS if filler else 1)]
        self.subjects = [target.subject for target in self.targets]
        if filler and way == "subject":
            self.targets[1:1] = [maker.record(subject=self.subjects[0]) for _ in range(HEAVY_SUBJECT - 1)]
        self.watched = [self.control, *self.targets]
        others = [maker.record(filler=True) for _ in range(filler)]
        self.rows = self.in_order(others)
        for record in (*others, *self.targets) if way == "drop" else ():
            record.collection = DROPPED
        overwritten = self.targets if way == "overwrite" else ()
        self.replacements = [maker.record(id=target.id, subject=target.subject) for target in overwritten]
        self.survivors = [r for r in (self.control, *others, *self.replacements) if r.collection == KEPT]

    def in_order(self, filler: Sequence[Record]) -> list[Record]:
        """The control goes early and a target last: compaction may move a last row over a first."""
        rows, last = list(filler), len(filler) + len(self.targets) - 1
        for i, target in enumerate(self.targets):
            rows.insert(i * last // max(1, len(self.targets) - 1), target)
        rows.insert(1 if filler else 0, self.control)
        return rows

    def show(self, text: str) -> str:
        for target in self.targets:
            text = text.replace(target.marker, "[marker]")
        return printable(text)
