"""Hand each part of a PostgreSQL cluster to its reader, and search what that cannot parse."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from ..formats.binary import IN_MEMORY, file_bytes, open_file, pieces_of, spooled
from ..formats.postgres.cluster import (
    FIRST_USER_OID,
    PG_CONTROL,
    PgCluster,
)
from ..formats.postgres.names import PG_PART
from ..formats.postgres.reader import ClusterReader
from ..formats.postgres.toast import ChunkIndex
from ..match.matcher import AnyMatcher
from ..model.errors import DAMAGED, OPAQUE, Unreadable
from ..model.places import Reading
from .listing import Entry
from .reader import Reader


@functools.lru_cache(1)
def cluster_at(control: str, reader: Reader) -> PgCluster:
    """Its catalogs are read once for each reader."""
    return PgCluster(Path(control).parents[1])


def pg_part_of(group: Sequence[Entry]) -> re.Match[str] | None:
    part = re.fullmatch(PG_PART, group[0].name)
    return part if part and (part["log"] or group[-1].name == part["folder"] + PG_CONTROL) else None


def read_cluster_part(reader: Reader, group: Sequence[Entry], part: re.Match[str]) -> None:
    """Read one of `pg_parts`. Each database copies the catalogs, and a clear one is read only once."""
    import hashlib

    node, reading = int(part["node"] or FIRST_USER_OID), reader.reading
    if node >= FIRST_USER_OID or len(group) != 2 or group[0].size > IN_MEMORY:
        return parse_cluster_part(reader, group, part)
    contents = node, hashlib.sha256(file_bytes(group[0].path)).digest()
    if contents not in (clear := clear_catalogs(reader.matcher)):
        reader.reading = own = Reading()
        try:
            parse_cluster_part(reader, group, part)
        finally:
            reader.reading = reading
            reading.hits |= own.hits
            reading.gaps |= own.gaps
        clear.update(() if own.hits or own.gaps else [contents])


@functools.lru_cache(1)
def clear_catalogs(matcher: AnyMatcher) -> set[tuple[int, bytes]]:
    """The file numbers and hashes of those in which a matcher has found nothing."""
    return set()


def parse_cluster_part(reader: Reader, group: Sequence[Entry], part: re.Match[str]) -> None:
    """What cannot be parsed is searched as it is."""
    has_control = group[-1].name == part["folder"] + PG_CONTROL
    names = {entry.path: entry.name for entry in (group[:-1] if has_control else group)}
    with closing(ChunkIndex()) as chunks, spooled() as spool:
        pg, unparsed = ClusterReader(reader, part["folder"].rstrip("/"), names, chunks), set(names)
        with reader.guard(pg.folder, "PostgreSQL"):
            if reader.matcher.literal:
                raise Unreadable("--literal does not decode it", OPAQUE)
            cluster = cluster_at(group[-1].path, reader) if has_control else None
            if part["log"]:
                pg.read_log(cluster, spool)
            elif part["relation"] and cluster:
                pg.read_relation(cluster, int(part["database"] or 0), int(part["node"]), bool(part["fork"]))
            unparsed = pg.damaged if part["log"] or part["relation"] else unparsed
    pg.flush()
    for path in unparsed:
        with open_file(path) as file:
            search = reader.search_and_open if path in pg.damaged else reader.search_raw
            search(pieces_of(file, skip_holes=True), pg.place(path))
    for path in pg.damaged:
        reader.gap(pg.place(path), DAMAGED, "PostgreSQL: it is damaged or cut off")
