"""PostgreSQL with pgvector."""

from __future__ import annotations

import functools
import json
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ...formats.postgres.cluster import PG_CONTROL, PG_STATISTICS, PgCluster
from ...formats.postgres.names import PG_DATABASE
from ...formats.postgres.pages import PG_ZERO_PAGE, ROW_FIELDS, toast_chunk
from ...formats.postgres.reader import INDEX_KEYS, OLD_ROWS, SAMPLES
from ...formats.postgres.toast import IN_DEAD_ROW, IN_FREE_SPACE, IN_LIVE_ROW, Chunk, ChunkIndex
from ...model.results import Finding
from ..backend import KEPT, SEARCHES, Missing, Record, by_collection, ids_of, number_in, sql_list
from ..base import CannotClean, Cause, Count, Remedy, Store
from ..server import Server, program_output
from .remedy import USE_UP_WAL, pg_statements

# The templates and initdb's log would be most of what each look at a scratch cluster has to read.
FIRST_START = f"""CREATE EXTENSION vector; UPDATE pg_database SET datistemplate = false;
    DROP DATABASE template0; DROP DATABASE template1; {USE_UP_WAL}"""
BY_STATEMENTS = "run the statements for this cluster in psql, as a superuser"


class PgVector(Server):
    """On a private Unix socket."""

    name, compaction = "pgvector", "VACUUM and CHECKPOINT"
    settings = {"dimensions": number_in(int, 8, 2000), "text_length": number_in(int, 0, 1_000_000)}

    @classmethod
    def installation(cls) -> tuple[Path, str]:
        """The first folder of PostgreSQL programs that has pgvector, and pgvector's version."""
        for folder in map(Path, os.get_exec_path() if os.name == "posix" else ()):
            beside = (folder / "initdb").resolve().with_name("pg_config")
            for config in (path for path in (beside, folder / "pg_config") if path.is_file()):
                with suppress(OSError, RuntimeError, ValueError):  # a client-only installation
                    programs, share = map(Path, program_output(config, "--bindir", "--sharedir").splitlines())
                    version = re.search("'([0-9.]+)'", (share / "extension/vector.control").read_text())
                    if version and all((programs / name).exists() for name in ("initdb", "postgres", "psql")):
                        return programs, version[1]
        raise Missing("install PostgreSQL and pgvector, with pg_config on PATH")

    @classmethod
    def version(cls) -> str:
        programs, version = cls.installation()
        return f"{version}, PostgreSQL {program_output(programs / 'postgres', '-V').split()[2]}"

    @classmethod
    def scratch_parent(cls) -> str | None:
        """A socket's path is short, and under root the server's user has to reach it."""
        import tempfile

        usual = Path(tempfile.gettempdir()).resolve()
        closed = any(not path.stat().st_mode & stat.S_IXOTH for path in (usual, *usual.parents))
        unfit = os.name == "posix" and (len(str(usual)) > 50 or (closed and os.geteuid() == 0))
        return "/tmp" if unfit else None

    def open(self) -> None:
        self.programs, self.socket = self.installation()[0], self.directory.parent / "socket"
        self.socket.mkdir(0o700, exist_ok=True)
        self.dimensions = self.options.get("dimensions", self.dimensions)
        account: dict[str, Any] = {"cwd": self.directory, **self.unprivileged()}
        if new := not (self.directory / "PG_VERSION").exists():
            flags = ("-U", "probe", "-A", "trust", "--no-sync", "--no-locale", "-E", "UTF8")
            program_output(self.programs / "initdb", "-D", self.directory, *flags, **account)
        settings = ("listen_addresses=", "autovacuum=off", "fsync=off", "shared_buffers=16MB")
        options = [f"--{setting}" for setting in settings]
        self.start(self.programs / "postgres", "-D", self.directory, "-k", self.socket, *options, **account)
        if new:
            self.sql(FIRST_START)

    def is_ready(self) -> bool:
        with suppress(RuntimeError):  # still starting
            return bool(self.sql("SELECT 1"))
        return False

    def unprivileged(self) -> dict[str, Any]:
        """PostgreSQL refuses to run as root, so hand its folders to `nobody`."""
        if os.geteuid():
            return {}
        import pwd

        nobody = pwd.getpwnam("nobody")
        self.directory.parent.chmod(0o711)
        for folder in (self.directory, self.socket):
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def sql(self, script: str) -> str:
        login = ("-h", self.socket, "-U", "probe", "-d", "postgres")
        return program_output(self.programs / "psql", "-XqAt", "-vON_ERROR_STOP=1", *login, input=script)

    def write(self, records: Sequence[Record]) -> None:
        for table, group in by_collection(records):
            rows = ", ".join(sql_list([r.id, r.subject, *self.contents(r), str(r.vector)]) for r in group)
            self.sql(f"""
                CREATE TABLE IF NOT EXISTS {table} (id uuid PRIMARY KEY, subject text, body text,
                    metadata jsonb, embedding vector({self.dimensions}));
                CREATE INDEX IF NOT EXISTS {table}_hnsw ON {table} USING hnsw (embedding vector_l2_ops);
                INSERT INTO {table} VALUES {rows} ON CONFLICT (id) DO UPDATE
                    SET body = excluded.body, metadata = excluded.metadata, embedding = excluded.embedding;
                CHECKPOINT""")

    def contents(self, record: Record) -> tuple[str, str]:
        """A long text is compressed, and goes to TOAST."""
        numbers = " ".join(map(str, range(self.options.get("text_length", 0) // 5)))
        return f"{numbers} {record.text}".strip(), json.dumps(record.metadata)

    def mature(self) -> None:
        self.sql(f"""
            CREATE INDEX ON {KEPT} USING gin (to_tsvector('simple', body));
            CREATE INDEX ON {KEPT} USING gin (metadata);
            CREATE STATISTICS pairs ON subject, metadata FROM {KEPT}; CHECKPOINT""")

    def change(self, statement: str) -> None:
        """Autovacuum would have analysed the table by the time of a delete."""
        self.sql(f"ANALYZE {KEPT}; {statement}; CHECKPOINT")

    def delete(self, records: Sequence[Record]) -> None:
        self.change(f"DELETE FROM {KEPT} WHERE id IN {sql_list(ids_of(records))}")

    def delete_subject(self, subjects: Sequence[str]) -> None:
        self.change(f"DELETE FROM {KEPT} WHERE subject IN {sql_list(subjects)}")

    def drop(self, collection: str) -> None:
        self.change(f"ANALYZE {collection}; DROP TABLE {collection}")

    def overwrite(self, records: Sequence[Record]) -> None:
        self.change("SELECT 1")
        self.write(records)

    def ask(self, records: Sequence[Record]) -> dict[str, Any]:
        tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").split()
        orders = ["id", *(f"embedding <-> '{r.vector}' LIMIT 3" for r in records[:SEARCHES])]
        found = self.sql("".join(f"SELECT body FROM {t} ORDER BY {o};" for t in tables for o in orders))
        return {"query": found, "statistics": self.sql("SELECT * FROM pg_stats WHERE attname = 'body'")}

    def compact(self) -> None:
        self.sql("VACUUM; CHECKPOINT")

    def purge(self) -> str:
        script = pg_statements({self.sql("SELECT oid FROM pg_database WHERE datname = 'postgres'"): [KEPT]})
        self.sql(script)
        return script


def old_rows_in(cluster: PgCluster, database: int, node: int) -> dict[str, int]:
    dead = pages = 0
    for page in cluster.pages(database, node):
        dead += cluster.dead_rows(page)
        pages += not PG_ZERO_PAGE.startswith(page.data[page.lower : page.upper])
    return {"dead rows": dead, "pages with old rows in their free space": pages}


def old_values_in(cluster: PgCluster, database: int, node: int) -> dict[str, int]:
    with closing(ChunkIndex()) as chunks:
        for page in cluster.pages(database, node):
            for start, _ in page.rows():
                if chunk := toast_chunk(page.data, start + ROW_FIELDS):
                    rank = IN_DEAD_ROW if cluster.is_dead(page.data, start) else IN_LIVE_ROW
                    chunks.add(Chunk(node, 0, 0, *chunk, rank))
            for chunk in page.freed_chunks():
                chunks.add(Chunk(node, 0, 0, *chunk, IN_FREE_SPACE))
        return {"ownerless TOAST values": chunks.ownerless()}


class PostgresStore(Store):
    name, backends, landmarks = "postgres", (PgVector,), (PG_CONTROL,)
    cost = "locks and rewrites the tables, and analyses all; WAL archives and replicas keep their copies"
    cause = functools.partial(Cause, fix=Remedy(BY_STATEMENTS), place_varies=True)
    heap = cause("postgres.heap", "plain VACUUM frees a row's space and does not zero it", role=OLD_ROWS)
    causes = (
        cause(
            "postgres.wal",
            "by design the write-ahead log keeps rows until it is overwritten",
            file="pg_(?:wal|xlog)/.*",
        ),
        cause("postgres.statistics", "ANALYZE copies sample values into pg_statistic", role=SAMPLES),
        heap,
        heap._replace(role=INDEX_KEYS, also_live=True),
    )

    @staticmethod
    def statements(findings: Sequence[Finding]) -> str:
        tables: dict[str, set[str]] = {}
        for finding in findings:
            if finding.table and (file := re.search(rf"{PG_DATABASE}/[^/]*$", finding.file)):
                tables.setdefault(file["database"], set()).update({finding.table} - {*PG_STATISTICS})
        return pg_statements(tables) if any(f.cause or f.live for f in findings) else ""

    def census(self) -> Iterator[Count]:
        cluster, counters = PgCluster(self.root), {"heap": old_rows_in, "toast": old_values_in}
        for database in (int(folder.name) for folder in self.root.glob("base/[0-9]*")):
            for node, (table, kind, builtin, oid, *_) in cluster.relations(database).items():
                if kind in counters and not builtin and table not in PG_STATISTICS:
                    vectors = oid in cluster.tables_with_vectors(database)
                    for path in cluster.find(database, node):
                        for what, number in counters[kind](cluster, database, node).items():
                            file, cause = str(path.relative_to(self.root)), self.heap.id if number else None
                            yield Count(file, what, number, cause, "text", table, vectors)

    def check_cleanable(self) -> None:
        raise CannotClean("only its server can rewrite it; `scan` prints the statements for that")
