"""Any database of Kuzu, or of its fork Ladybug. Its remedy writes the graph to a new file.

Kuzu's own EXPORT and IMPORT lose defaults and comments, round some types, and advance an unused
sequence. So they give only the outline of the schema here.
"""

from __future__ import annotations

import json
import os
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ...formats.binary import file_bytes, open_file
from ...formats.kuzu.graph import (
    KUZU_LIBRARIES,
    KUZU_PAGE,
    KuzuGraph,
    cypher_text,
    kuzu_leftovers,
    kuzu_library,
    scratch_graph,
)
from ..base import (
    BY_CLEAN,
    CannotClean,
    Cause,
    Cleaning,
    Count,
    Remedy,
    Store,
    digests,
    read_json,
    require_same,
)
from .graphiti import Graphiti

NOT_IN_PARQUET = re.compile("DECIMAL|INT128|INTERVAL|TIMESTAMP_|UNION")  # such a column travels as text
FTS_MACRO = re.compile(r"(?<=^CREATE MACRO `)\d+_(?=.*_TOKENIZE`)")  # an index's own, by its table's number


class KuzuExport(KuzuGraph):
    """The statements that write a database again."""

    def answers(self, cypher: str) -> bool:
        """Some things show only in that a query is refused."""
        with suppress(RuntimeError):
            return bool(self.run(cypher))
        return False

    def has_named_graphs(self) -> bool:
        names = ", ".join(cypher_text(name) for name, *_ in [[""], *self.tables])  # tables count as graphs
        return self.answers(f"CALL show_graphs() WHERE NOT name IN [{names}] RETURN name")

    def schema(self, folder: Path) -> Iterator[str]:
        """The statements that make all but the indexes."""
        outline = folder / os.urandom(8).hex() / "schema.cypher"
        try:
            self.run(f"EXPORT DATABASE {cypher_text(str(outline.parent))} (schema_only=true)")
        except RuntimeError as error:
            if "multiple node pairs" not in str(error):
                raise
            raise CannotClean("this Ladybug cannot export a relationship with several FROM and TO") from None
        # Newer versions of Ladybug declare each table as lying in the export.
        in_export = rf" WITH \(storage = '[^\n]*{outline.parent.name}'[^)]*\)"
        text = re.sub(in_export, "", outline.read_bytes().decode())
        for statement in re.split(r";\n(?=CREATE |DROP |RETURN |$)", text)[:-1]:
            if table := re.match(r"CREATE (\w+) TABLE `(.*?)` ", statement):
                for name, kind, default in self.columns(table[2]):
                    clause = f" DEFAULT {default}" if default not in ("", "NULL") else ""
                    statement = statement.replace(f"`{name}` {kind},", f"`{name}` {kind}{clause},")
                if table[1] == "REL" and not self.answers(f"EXPLAIN MATCH ()-[:`{table[2]}`]-() RETURN 1"):
                    statement += " WITH (storage_direction='fwd')"
            if not statement.startswith("RETURN") or self.answers(statement.replace("nextval", "currval", 1)):
                yield statement
        yield from (f"COMMENT ON TABLE `{name}` IS {cypher_text(text)}" for name, _, text in self.tables)

    def indexes(self) -> list[str]:
        """Ladybug also lists the index of each primary key, which comes with its table."""
        indexes = self.run("CALL show_indexes() RETURN index_type, index_definition")
        if any(kind != "HASH" and not statement for kind, statement in indexes):
            raise CannotClean("an index needs an extension; drop it, run clean, and create it again")
        return [statement for _, statement in indexes if statement]

    def parts(self) -> Iterator[tuple[str, str, list[str], list[str]]]:
        """For each table and pair of ends: how to copy into it, its MATCH, its values, and tests of those."""
        for table, kind, _ in self.tables:
            names, values, tests = [], [], []
            for name, of_type, _ in self.columns(table):
                names.append(f"`{name}`")
                values.append(f"x.`{name}`")
                if NOT_IN_PARQUET.search(of_type):
                    values[-1] = f"CAST(x.`{name}` AS STRING)"
                    tests.append(f"x.`{name}` = CAST({values[-1]} AS {of_type})")  # false if text rounds it
            copy = f"COPY `{table}`({', '.join(names)}) FROM 'rows.parquet'"
            if kind == "NODE":
                yield copy, f"MATCH (x:`{table}`)", values, tests
                continue
            for a, b, a_key, b_key in self.ends(table):
                ends, keys = f"(from={cypher_text(a)}, to={cypher_text(b)})", [f"a.`{a_key}`", f"b.`{b_key}`"]
                yield f"{copy} {ends}", f"MATCH (a:`{a}`)-[x:`{table}`]->(b:`{b}`)", keys + values, tests


def returning(match: str, values: list[str]) -> str:
    return f"{match} RETURN {', '.join(f'{value} AS c{number}' for number, value in enumerate(values))}"


class KuzuStore(Store):
    name, backends, format, shows_live = "kuzu", (Graphiti,), "Kuzu", False
    offline = {"GRAPHITI_TELEMETRY_ENABLED": "false"}
    causes = (Cause("kuzu.pages", "Kuzu marks rows deleted, and their bytes stay", BY_CLEAN, also_live=True),)
    if_live = Remedy("if a query still returns it, first delete its node or relationship", by_clean=True)
    leaks_memory = True
    cost = "writes the graph to a new file; internal ids, row order and CREATE TYPE names are not kept"

    def census(self) -> Iterator[Count]:
        with open_file(self.root) as file, scratch_graph(file) as graph:
            left = kuzu_leftovers(graph)
        count = Count("", "", 0, "kuzu.pages", with_vectors=left.has_vectors)
        yield count._replace(what="deleted graph nodes", number=left.nodes, nameless=True)
        cause = count.cause if left.hides_numbers or left.hides_words else None
        yield count._replace(what="freed graph pages that are not zeroed", number=left.pages, cause=cause)
        log = Path(f"{self.root}.wal")
        has_log = log.is_file() and log.stat().st_size > 0
        yield count._replace(what="graph logs that may hold deletes", number=int(has_log), nameless=True)

    def check_cleanable(self) -> None:
        from importlib.util import find_spec

        magic = file_bytes(self.root, 0, 4)
        if not find_spec(name := KUZU_LIBRARIES[magic]):
            raise CannotClean(f"its library is missing: pip install {name}", name)
        for suffix in (".tmp", ".wal.checkpoint"):
            if Path(f"{self.root}{suffix}").exists():
                raise CannotClean(f"its library would delete the {suffix} beside it; open and close it first")
        stem, _, rest = self.root.name.partition(".")  # the graph `sales` of main.lbug is main.sales.lbug
        main = self.root.with_name(".".join([stem, *rest.split(".")[1:]]))
        if magic == b"LBUG" and rest and main.is_file() and file_bytes(main, 0, 4) == magic:
            raise CannotClean("it may be a named graph of the database beside it")

    def opened(self) -> closing[KuzuExport]:
        """Ladybug would open an older file, and write one that its application cannot read."""
        library = kuzu_library(self.root)
        if file_bytes(self.root, 4, 8) != struct.pack("<Q", library.storage_version):
            raise CannotClean(f"another version of {library.__name__} wrote it; run clean with that")
        return closing(KuzuExport(self.root, library))

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        with self.opened() as graph:
            yield from (("schema", FTS_MACRO.sub("", statement)) for statement in graph.schema(job.work))
            yield from (("schema", (table, graph.columns(table))) for table, _, _ in graph.tables)
            yield "indexes", sorted(graph.indexes())
            for _, match, values, tests in graph.parts():
                yield from (("rows", (match, row)) for row in graph.rows(returning(match, values + tests)))

    def steps(self) -> Sequence[Callable[[Cleaning], None]]:
        """The new file is written by a process that never held a page of the old one."""
        return [self.unload, self.reload]

    def unload(self, job: Cleaning) -> None:
        os.chdir(job.work)  # Kuzu takes a path as a glob
        with self.opened() as graph:
            if graph.has_named_graphs():
                raise CannotClean("it has named graphs, which lie in other files")
            statements = [one for one in graph.schema(job.work) if not FTS_MACRO.search(one)]
            for number, (copy, match, values, _) in enumerate(graph.parts()):
                graph.run(f"COPY ({returning(match, values)}) TO '{number}.parquet'")
                statements.append(copy.replace("FROM 'rows.", f"FROM '{number}."))
            statements += graph.indexes()
        Path("plan.json").write_text(json.dumps([statements, digests(self.survivors(job))]))

    def reload(self, job: Cleaning) -> None:
        os.chdir(job.work)
        statements, before = read_json(Path("plan.json"))
        fresh = KuzuStore(job.work / "new.kuzu")
        with closing(KuzuGraph(fresh.root, kuzu_library(self.root))) as graph:
            for statement in (*statements, "CHECKPOINT"):
                graph.run(statement)
        with fresh.opened() as graph:
            free = graph.free_pages()
        with open(fresh.root, "r+b") as file:  # so that a scan sees that nothing is left in them
            for page in free:
                file.seek(page * KUZU_PAGE)
                file.write(bytes(KUZU_PAGE))
        require_same(before, fresh.survivors(job))
        fresh.root.replace(self.root)
