"""Any Kuzu database. Its remedy writes the graph to a new file.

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

from ...formats.binary import file_bytes
from ...model.errors import optional_module
from ..base import BY_CLEAN, CannotClean, Cause, Cleaning, Remedy, Store, digests, read_json, require_same
from .graphiti import Graphiti

NOT_IN_PARQUET = re.compile("DECIMAL|INT128|INTERVAL|TIMESTAMP_|UNION")  # such a column travels as text
FTS_MACRO = re.compile(r"(?<=^CREATE MACRO `)\d+_(?=.*_TOKENIZE`)")  # an index's own, by its table's number


def cypher_text(text: str) -> str:
    return "'{}'".format(re.sub(r"(['\\])", r"\\\1", text))


class KuzuGraph:
    """An open database. Kuzu can crash if it is closed while a result is still open."""

    def __init__(self, path: Path) -> None:
        import kuzu

        self.connection = kuzu.Connection(kuzu.Database(path))
        self.tables = self.run("CALL show_tables() RETURN name, type, comment ORDER BY type, name")

    def close(self) -> None:
        self.connection.close()
        self.connection.database.close()

    def rows(self, cypher: str) -> Iterator[Any]:
        with closing(self.connection.execute(cypher)) as result:
            yield from result

    def run(self, cypher: str) -> list[Any]:
        return list(self.rows(cypher))

    def answers(self, cypher: str) -> bool:
        """Some things show only in that a query is refused."""
        with suppress(RuntimeError):
            return bool(self.run(cypher))
        return False

    def columns(self, table: str) -> list[Any]:
        return self.run(f"CALL table_info({cypher_text(table)}) RETURN name, type, `default expression`")

    def schema(self, folder: Path) -> Iterator[str]:
        """The statements that make all but the indexes."""
        outline = folder / os.urandom(8).hex() / "schema.cypher"
        self.run(f"EXPORT DATABASE {cypher_text(str(outline.parent))} (schema_only=true)")
        for statement in re.split(r";\n(?=CREATE |DROP |RETURN |$)", outline.read_bytes().decode())[:-1]:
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
        return [row[-1] for row in self.rows("CALL show_indexes() RETURN *")]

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
            for a, b, a_key, b_key in self.run(f"CALL show_connection({cypher_text(table)}) RETURN *"):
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

    def check_cleanable(self) -> None:
        if not (kuzu := optional_module("kuzu")):
            raise CannotClean("its library is missing: pip install kuzu")
        if file_bytes(self.root, 0, 12) != b"KUZU" + struct.pack("<Q", kuzu.storage_version):
            raise CannotClean("it was written by another version of Kuzu, or by a fork")
        if Path(f"{self.root}.tmp").exists():
            raise CannotClean("Kuzu would delete the .tmp file beside it; open and close it once first")

    def survivors(self, job: Cleaning) -> Iterator[tuple[str, Any]]:
        with closing(KuzuGraph(self.root)) as graph:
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
        with closing(KuzuGraph(self.root)) as graph:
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
        with closing(KuzuGraph(fresh.root)) as graph:
            for statement in (*statements, "CHECKPOINT"):
                graph.run(statement)
        require_same(before, fresh.survivors(job))
        fresh.root.replace(self.root)
