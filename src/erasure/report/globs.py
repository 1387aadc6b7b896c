"""Name many places that are alike by one glob, so that a report and its command stay short."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from ..model.patterns import PlacePattern, pasteable_place
from ..stores.records.base import UUID

FILE_ENDING = r"\.\w{1,8}$"


class Spot(NamedTuple):
    """A file or one of its tables, by the names that reports show."""

    file: str
    table: str | None = None

    def pattern(self) -> PlacePattern:
        table = pasteable_place(self.table) if self.table else ""
        return PlacePattern(pasteable_place(*self), pasteable_place(self.file), table)


def with_globs(pattern: PlacePattern, change: Callable[[str], str]) -> PlacePattern:
    file, table = change(pattern.file), change(pattern.table)
    return PlacePattern(f"{file}:{table}" if table else file, file, table)


def any_uuid(pattern: PlacePattern) -> PlacePattern:
    """uploads/3f2...c56_claim.txt becomes uploads/*_claim.txt."""
    return with_globs(pattern, lambda glob: re.sub(UUID, "*", glob))


def same_ending(pattern: PlacePattern) -> PlacePattern:
    folder, _, name = any_uuid(pattern).file.rpartition("/")
    ending = "".join(re.findall(FILE_ENDING, name))
    glob = f"{folder}/*{ending}"
    return PlacePattern(glob, glob) if folder and not pattern.table else pattern


def same_folder(pattern: PlacePattern) -> PlacePattern:
    folder = any_uuid(pattern).file.rpartition("/")[0]
    return PlacePattern(f"{folder}/*", f"{folder}/*") if folder and not pattern.table else pattern


def globbed(spots: Iterable[Spot], others: Collection[Spot], widely: bool) -> dict[Spot, str]:
    """The PLACE that names each. No glob is made that covers one of the `others`."""
    patterns, names = {spot: spot.pattern() for spot in spots}, dict[Spot, str]()
    shapes = [(same_folder, 2) if widely else (same_ending, 4), (any_uuid, 2)]
    for shape, fewest in shapes:
        alike = defaultdict(list)
        for spot in (spot for spot in patterns if spot not in names):
            alike[shape(patterns[spot])].append(spot)
        for glob, group in alike.items():
            if len(group) >= fewest and not any(glob.covers(*other) for other in others):
                names.update(dict.fromkeys(group, glob.text))
    return {spot: names.get(spot, pattern.text) for spot, pattern in patterns.items()}
