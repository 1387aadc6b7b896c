"""A database of Kuzu, or of its fork Ladybug, as its own library opens it."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...model.errors import OPAQUE, Unreadable, library_errors, needs_package, optional_module
from ..binary import file_bytes, open_file, pieces_of, read_at

KUZU_LIBRARIES = {b"KUZU": "kuzu", b"LBUG": "ladybug"}  # by a file's first bytes
KUZU_PAGE = 4096
# The types that are bit-packed, and wide enough for a phone number, an id or a date of birth.
PACKED_TYPE = re.compile(r"INT(?:32|64|128)|UUID|DECIMAL|DATE|FLOAT|DOUBLE")
VECTOR_TYPE = re.compile(r"(?:FLOAT|DOUBLE)\[")
PROBE = "erasure_selfcheck_probe"


def cypher_text(text: str) -> str:
    return "'{}'".format(re.sub(r"(['\\])", r"\\\1", text))


def kuzu_library(path: Path) -> Any:
    """The two cannot be loaded into one process. Cognee gives Ladybug the name `kuzu` too."""
    name = KUZU_LIBRARIES[file_bytes(path, 0, 4)]
    if ("ladybug._lbug" if name == "kuzu" else "kuzu._kuzu") in sys.modules:
        raise Unreadable("Kuzu and Ladybug cannot be read in one run; scan this file alone", OPAQUE)
    if not (library := optional_module(name)):
        raise needs_package(name, "numbers and vectors are packed; to read them")
    return library


class KuzuGraph:
    """An open database. Kuzu can crash if it is closed while a result is still open."""

    def __init__(self, path: Path, library: Any = None) -> None:
        """With a `library`, the file may be new."""
        self.path, self.library = path, library or kuzu_library(path)
        self.connection = self.library.Connection(self.library.Database(path))
        self.tables = self.run("CALL show_tables() RETURN name, type, comment ORDER BY type, name")

    def close(self) -> None:
        self.connection.close()
        self.connection.database.close()

    def rows(self, cypher: str) -> Iterator[Any]:
        with closing(self.connection.execute(cypher)) as result:
            yield from result

    def run(self, cypher: str) -> list[Any]:
        return list(self.rows(cypher))

    def columns(self, table: str) -> list[Any]:
        return self.run(f"CALL table_info({cypher_text(table)}) RETURN name, type, `default expression`")

    def ends(self, table: str) -> list[Any]:
        """For each pair of tables that a table of relationships joins: their names, and their keys."""
        return self.run(f"CALL show_connection({cypher_text(table)}) RETURN *")

    def free_pages(self) -> list[int]:
        """Those that it lists as free, and those past its end."""
        ((end,),) = self.run("CALL file_info() RETURN *")
        spans = [range(start, start + count) for start, count in self.rows("CALL fsm_info() RETURN *")]
        return [page for span in (*spans, range(end, self.path.stat().st_size // KUZU_PAGE)) for page in span]

    def deleted_nodes(self) -> int:
        """A deleted node keeps its row. A deleted relationship does not, and its page is freed."""
        deleted = 0
        for table in (name for name, kind, _ in self.tables if kind == "NODE"):
            column = cypher_text(self.columns(table)[0][0])
            chunks = f"CALL storage_info({cypher_text(table)}) WHERE column_name = {column} RETURN num_values"
            ((live,),) = self.run(f"MATCH (x:`{table}`) RETURN count(x)")
            deleted += max(0, sum(number for (number,) in self.rows(chunks)) - live)
        return deleted

    def has_dropped_any(self) -> bool:
        """No number of a table or column is used twice, so a new one shows it. This writes to the file."""
        numbers = sum(1 if kind == "NODE" else 1 + len(self.ends(name)) for name, kind, _ in self.tables)
        self.run(f"CREATE NODE TABLE {PROBE}(id BOOL, key STRING PRIMARY KEY)")
        if self.run(f"CALL show_tables() WHERE name = '{PROBE}' RETURN id") != [[numbers]]:
            return True
        for table, kind, _ in self.tables:
            self.run(f"ALTER TABLE `{table}` ADD {PROBE} BOOL")
            ids = [id for id, *_ in self.rows(f"CALL table_info({cypher_text(table)}) RETURN *")]
            if max(ids) >= len(ids) + (kind != "NODE"):  # a relationship's own id is not listed
                return True
        return False


class KuzuLeftovers(NamedTuple):
    """What a file still holds of earlier states, and what may be in that besides plain text."""

    nodes: int
    pages: int
    has_vectors: bool
    hides_numbers: bool
    hides_words: bool  # an index has cut them into stems or prefixes, or a BLOB may have been encrypted


def kuzu_leftovers(graph: KuzuGraph) -> KuzuLeftovers:
    """Of a scratch copy, which it changes."""
    with open_file(graph.path) as file:
        pages = sum(any(read_at(file, page * KUZU_PAGE, KUZU_PAGE)) for page in graph.free_pages())
        had_full_text = any(b"_appears_in" in piece for piece in pieces_of(file))  # a table of such an index
    nodes, types = graph.deleted_nodes(), " ".join(c[1] for t, *_ in graph.tables for c in graph.columns(t))
    indexes = {kind for (kind,) in graph.rows("CALL show_indexes() RETURN index_type")}
    has_any = bool(nodes or pages)
    return KuzuLeftovers(
        nodes,
        pages,
        has_vectors=bool(VECTOR_TYPE.search(types)),
        hides_numbers=has_any and (bool(PACKED_TYPE.search(types)) or graph.has_dropped_any()),
        hides_words=has_any and (had_full_text or "BLOB" in types or bool(indexes - {"HASH", "HNSW"})),
    )


@contextmanager
def scratch_graph(file: IO[bytes]) -> Iterator[KuzuGraph]:
    """The library locks and writes what it opens. It never gets the log, which can make it load code."""
    import tempfile

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "graph")
        with open(path, "wb") as copy:
            copy.writelines(pieces_of(file))
        try:
            with library_errors(RuntimeError, IndexError), closing(KuzuGraph(path)) as graph:
                yield graph
        except Unreadable as error:
            if error.code == OPAQUE:
                raise
            raise Unreadable("it is damaged, or needs the version of its library that wrote it") from None
