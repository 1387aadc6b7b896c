"""A PostgreSQL data folder: its version, which rows are dead, and what each file belongs to."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...model.errors import OPAQUE, UNAVAILABLE, Unreadable
from ..binary import expect, file_bytes, open_file, read_at, unpack
from ..sqlite.tables import sql_name
from .pages import PG_PAGE, POINTER_DEAD, TOAST_CHUNK, PgPage, written_pages
from .rows import PG_TSVECTOR, PgColumn

PG_CONTROL = "global/pg_control"
PG_VERSIONS = ("9.5", "9.6", *map(str, range(10, 19)))
PG_SEGMENT_PAGES = 131072  # a relation goes on in a new file after 1 GB
FSM_SLOTS = 4069
# In pg_control: a test number, which also shows the byte order, and the sizes it was built with.
PG_USUAL_BUILD = struct.pack("<d3I", 1234567.0, PG_PAGE, PG_SEGMENT_PAGES, PG_PAGE)

PG_TYPE, PG_ATTRIBUTE, PG_CLASS, PG_AM, PG_INDEX = 1247, 1249, 1259, 2601, 2610
PG_LARGEOBJECT, PG_NAMESPACE, PG_OPCLASS, FIRST_USER_OID = 2613, 2615, 2616, 16384
PG_STATISTICS = ("pg_statistic", "pg_statistic_ext_data")
PG_READ_KINDS = ("heap", "toast", "btree", "hash", "gist", "brin", "hnsw", "ivfflat", "gin", "trigram gin")
COLUMN_ALIGNMENT = rb"[\0\1](?=[pexm][csid]|[csid][pexm])[pexm]?([csid])"  # beside the kind of storage

# Hints in a row's header, and the states in pg_xact.
HAS_OID, ONLY_LOCKED, XMIN_COMMITTED, XMIN_ABORTED = 0x8, 0x80, 0x100, 0x200
XMAX_COMMITTED, XMAX_INVALID, XMAX_IS_MULTI = 0x400, 0x800, 0x1000
XACT_COMMITTED, XACT_ABORTED = 1, 2


class Relation(NamedTuple):
    """What one file number stands for. The default is one that the catalog does not list."""

    table: str | None = None  # the table itself, also for its TOAST rows and its indexes
    kind: str = ""  # toast, or its access method: heap, btree, gin and so on
    builtin: bool = False  # a catalog that holds no copies of users' rows
    table_oid: int = 0
    columns: tuple[PgColumn, ...] = ()  # of a user's table or B-tree
    has_tsvector: bool = False  # whether its table has such a column


def usual_schema(table: str) -> str:
    return "pg_catalog" if table.startswith("pg_") else "public"


def catalog_name(row: bytes | None, at: int = 4) -> str:
    return expect(row, bytes)[at : at + 64].split(b"\0")[0].decode("utf-8", "replace")


def small_file(path: Path) -> bytes:
    if not path.exists():
        raise Unreadable(f"its file {path.name} is missing", UNAVAILABLE)
    return file_bytes(path, 0, 1 << 18)


class PgCluster:
    """It can be made only of a build whose files are understood, with all its folders there."""

    def __init__(self, root: Path) -> None:
        self.root, version = root, small_file(root / "PG_VERSION").decode("latin-1").strip()
        if version not in PG_VERSIONS:
            raise Unreadable(f"only versions {PG_VERSIONS[0]} to {PG_VERSIONS[-1]} are read", OPAQUE)
        sizes = small_file(root / PG_CONTROL).partition(PG_USUAL_BUILD)[2]
        if sizes[12:16] != struct.pack("<I", TOAST_CHUNK):
            raise Unreadable("its page size or byte order is unusual, or pg_control is damaged", OPAQUE)
        log, self.xact = ("pg_xlog", "pg_clog") if version.startswith("9") else ("pg_wal", "pg_xact")
        if not all(map(Path.is_dir, (root / "base", root / log, *(root / "pg_tblspc").glob("*")))):
            raise Unreadable(f"its base, {log} or a tablespace is missing", UNAVAILABLE)
        self.version = float(version)
        self.has_checksums = sizes[24:25] == b"\1"
        self.commits = functools.lru_cache(64)(lambda number: small_file(root / self.xact / f"{number:04X}"))
        self.nodes: dict[int, dict[int, int]] = {}  # database -> oid -> file number
        self.relations = functools.cache(self.read_catalog)
        self.tables_with_vectors = functools.cache(self.read_vector_tables)

    def state_of(self, transaction: int) -> int:
        number, index = divmod(transaction, 1 << 20)
        return sum(self.commits(number)[index // 4 : index // 4 + 1]) >> index % 4 * 2 & 3

    def is_dead(self, page: bytes, at: int) -> bool:
        """Deleted, replaced or rolled back."""
        inserter, deleter, hints = unpack("<II12xH", page, at)
        if not hints & XMIN_COMMITTED and (
            hints & XMIN_ABORTED or not inserter or (inserter > 2 and self.state_of(inserter) == XACT_ABORTED)
        ):
            return True
        if not deleter or hints & (XMAX_INVALID | ONLY_LOCKED):
            return False
        return bool(hints & (XMAX_COMMITTED | XMAX_IS_MULTI)) or self.state_of(deleter) == XACT_COMMITTED

    def find(self, database: int | str, name: int | str = "") -> list[Path]:
        """A database's files of this name, in whichever tablespace."""
        folders = ("base", "pg_tblspc/*/PG_*")
        return [path for folder in folders for path in self.root.glob(f"{folder}/{database}/{name}")]

    def page(self, database: int, node: int | str, block: int) -> bytes:
        segment, number = divmod(block, PG_SEGMENT_PAGES)
        for path in self.find(database, f"{node}.{segment}" if segment else node):
            with open_file(path) as file:
                return read_at(file, number * PG_PAGE, PG_PAGE)
        return b""

    def had_more_pages(self, database: int, node: int, pages: int) -> bool:
        """By its free space map, whose leaves have a byte for each page, under two levels of parents."""
        leaf, slot = divmod(pages, FSM_SLOTS)
        return any(self.page(database, f"{node}_fsm", leaf + leaf // FSM_SLOTS + 2)[slot - FSM_SLOTS :])

    def pages(self, database: int, node: int) -> Iterator[PgPage]:
        for path in self.find(database, node):
            for segment in (path, *path.parent.glob(f"{node}.*")):
                with open_file(segment) as file:
                    yield from (PgPage(data) for _, data in written_pages(file))

    def dead_rows(self, page: PgPage) -> int:
        """With those that were pruned: their bytes stay, and a dead pointer until the next VACUUM."""
        pruned = sum(pointer >> 15 & 3 == POINTER_DEAD for pointer in page.pointers)
        return pruned + sum(self.is_dead(page.data, start) for start, _ in page.rows())

    def node_of(self, database: int, oid: int) -> int:
        return expect(self.nodes[database].get(oid), int)

    def catalog(self, database: int, table: int) -> Iterator[tuple[int, bytes]]:
        """Live rows and the oids they start with. Before version 12 that is the end of the header."""
        for page in self.pages(database, self.node_of(database, table)):
            for start, end in (row for row in page.rows() if not self.is_dead(page.data, row[0])):
                hints, header = unpack("<20xHB", page.data, start)
                row = page.data[start + header - (4 if hints & HAS_OID else 0) : end]
                yield int.from_bytes(row[:4], "little"), row

    def read_columns(self, database: int) -> dict[int, tuple[PgColumn, ...]]:
        """Of users' tables and indexes, by oid. Version 16 moved the fields of pg_attribute."""
        numbered: dict[int, list[tuple[int, PgColumn]]] = {}
        for table, row in self.catalog(database, PG_ATTRIBUTE):
            type, size, number = unpack("<68xIhh" if self.version >= 16 else "<68xI4xhh", row)
            if table >= FIRST_USER_OID and number > 0:
                letter = expect(re.search(COLUMN_ALIGNMENT, row[82:]), re.Match)[1]
                column = PgColumn(catalog_name(row), type, size, 1 << b"csid".index(letter))
                numbered.setdefault(table, []).append((number, column))
        return {table: tuple(column for _, column in sorted(found)) for table, found in numbered.items()}

    def read_vector_tables(self, database: int) -> set[int]:
        names = ("vector", "halfvec", "sparsevec", "_float4", "_float8")
        types = {row[:4] for _, row in self.catalog(database, PG_TYPE) if catalog_name(row) in names}
        return {table for table, row in self.catalog(database, PG_ATTRIBUTE) if row[68:72] in types}

    def read_catalog(self, database: int) -> dict[int, Relation]:
        """By file number. Empty for a database that was dropped, and for the shared catalogs."""
        if not self.find(database):
            return {}
        listed = b"".join(map(small_file, self.find(database, "pg_filenode.map")))
        pairs = unpack(f"<8x{2 * unpack('<4xB', listed)[0]}I", listed)
        nodes = self.nodes[database] = dict(zip(pairs[::2], pairs[1::2]))
        classes = dict(self.catalog(database, PG_CLASS))
        fields = {oid: unpack("<68xI12xII", row) for oid, row in classes.items()}
        nodes.update((oid, node) for oid, (_, _, node) in fields.items() if node)
        schemas, methods, indexes, operators = (
            dict(self.catalog(database, table)) for table in (PG_NAMESPACE, PG_AM, PG_INDEX, PG_OPCLASS)
        )
        trigrams = [row[:4] for row in operators.values() if "_trgm_" in catalog_name(row, 8)]
        relations, columns = {}, self.read_columns(database)
        for oid in nodes.keys() & classes.keys():
            owner = int.from_bytes(indexes[oid][4:8], "little") if oid in indexes else oid
            kind = catalog_name(methods.get(fields[oid][1])) if fields[oid][1] else "heap"
            if toast := re.fullmatch(r"pg_toast_(\d+)", catalog_name(classes.get(owner))):
                owner, kind = int(toast[1]), "toast" if owner == oid else kind
            if any(operator in indexes.get(oid, b"")[8:] for operator in trigrams):
                kind = f"trigram {kind}"
            if owner in classes:  # or a rewrite was under way
                schema, name = catalog_name(schemas.get(fields[owner][0])), catalog_name(classes[owner])
                plain = schema == usual_schema(name) and re.fullmatch(r"\w+", name)
                builtin = owner < FIRST_USER_OID and name not in PG_STATISTICS
                kind = "large object" if oid == PG_LARGEOBJECT else kind
                own = columns.get(oid, ()) if kind in ("heap", "btree") else ()
                has_tsvector = any(column.type == PG_TSVECTOR for column in columns.get(owner, ()))
                table = name if plain else sql_name(schema, name)
                relations[nodes[oid]] = Relation(table, kind, builtin, owner, own, has_tsvector)
        return relations
