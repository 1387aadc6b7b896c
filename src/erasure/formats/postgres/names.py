"""The names of a PostgreSQL cluster's files, and which of them are read together."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from ...model.errors import OPAQUE
from ...model.places import Place
from ..base import Source
from ..sink import Sink
from .cluster import PG_CONTROL

PG_DATABASE = r"(?:base|(?:pg_tblspc/\d+/)?PG_[\d.]+_\d+)/(?P<database>\d+)"
PG_LOG = r"0000[\dA-F]{12}00000[\dA-F]{3}(?:\.partial)?"
# A cluster's folder, and then a file of a relation, of the log, or one that says what it is.
PG_PART = (
    rf"(?s)(?P<folder>(?:[^/]*/)*?)(?:(?P<relation>(?:global|{PG_DATABASE})/(?:t\d+_)?(?P<node>\d+)"
    rf"(?P<fork>_fsm|_vm|_init)?)(?:\.\d+)?|(?:pg_wal/|pg_xlog/)?(?P<log>{PG_LOG})"
    rf"|(?:base/\d+/)?PG_VERSION|{PG_CONTROL})"
)
PG_PATH = rf"base/\d+/\d+(?:\.\d+)?|{PG_LOG}|PG_VERSION"
# The header of a relation's page of 1 to 32 KB, or of a log segment. A page's special space starts at or
# just before its end. Without that test, a long number with many zeros would pass once it is read as hex.
PG_PAGE_ENDS = b"|".join(rb"(?:\0\x%02x|.\x%02x)\x04\x%02x" % (n, n - 1, n) for n in (4, 8, 16, 32, 64, 128))
PG_FIRST_PAGE = rb".{10}[\0-\7]\0.{3}[\0-\x80](?:%s)|.[\xd0\xd1].\0.{28}\0\0..\0 \0\0" % PG_PAGE_ENDS
PG_CONTROL_SIGN = {b"\x87\xd62A": rb"\0[\4-\x80]\0\0"}  # its test number, and the page size
# What is cut off the name of a file that is met without its cluster, to name them all in one line.
PG_INSIDE = r"(?:^|[/!])(?:(?:base|global|pg_\w+|PG_[\d._]+|\d+)/)*(?:PG_VERSION|pg_control|\d[\w.]*)$"


def pg_parts(names: Collection[str]) -> Iterator[list[str]]:
    """The files that a long value may be spread over, each time followed by their cluster's pg_control."""
    parts = defaultdict(list)
    for match in filter(None, map(re.compile(PG_PART).fullmatch, names)):
        if match["log"] or match["folder"] + PG_CONTROL in names:
            parts[match["folder"], match["relation"] or bool(match["log"])].append(match[0])
    for (folder, _), files in parts.items():
        control = folder + PG_CONTROL
        files.sort(key=lambda name: name != control)  # the census looks at the first
        yield [*files, control] if control in names else files


def read_pg_apart(sink: Sink, source: Source, place: Place) -> None:
    """A file of a cluster that is in an archive, renamed, or scanned without the rest."""
    folder = place._replace(file=re.sub(PG_INSIDE, "", place.file) or ".")
    sink.gap(folder, OPAQUE, "PostgreSQL is read only as a whole data folder on disk; scan that")
    if not source.position:  # streams in it are cut by its pages, and each would be reported as damaged
        sink.search_raw(source.take(), place)
