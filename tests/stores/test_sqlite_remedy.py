"""`clean` on SQLite databases of many shapes. What survives is read here by SQL, not by the tool's proof."""

import os
import random
import shutil
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing, nullcontext

import pytest
from cleaning import KEPT, notes, tree
from small_stores import parts_lost
from support import MAIL, census, database

import erasure_selfcheck as es
from erasure.stores.base import CannotClean, Cleaning, digests
from erasure.stores.sqlite.store import SQLiteStore

GONE = "zqvelikanova"  # one word, so that an index holds it whole
PEOPLE = (
    f"CREATE TABLE p(name); INSERT INTO p VALUES ('anna lind'), ('{GONE}'), ('omar krug'), ('yara boll');"
)
FILL = "INSERT INTO f(rowid, name) SELECT rowid, name FROM p;"
DELETE = f"DELETE FROM p WHERE name = '{GONE}';"
PRAGMAS = "journal_mode page_size auto_vacuum encoding user_version application_id".split()
SEARCH = "SELECT rowid, * FROM f WHERE f MATCH 'anna OR omar OR yara'"
RANKED = "SELECT rowid, rank FROM f WHERE f MATCH 'anna OR omar OR yara'"


def own_index(module):
    return f"{PEOPLE} CREATE VIRTUAL TABLE f USING {module}; {FILL} DELETE FROM f WHERE rowid = 2; {DELETE}"


LINUX_NAMES = ["a?mode=ro", "not-utf8-\udcff.db"] if sys.platform == "linux" else []
# name -> (what makes it, more queries whose answers have to stay)
SHAPES = {
    "checkpoints.sqlite": (PEOPLE + DELETE,),
    "no ending; 'quoted' %41 #1 ž": (PEOPLE + DELETE,),
    **dict.fromkeys(LINUX_NAMES, (PEOPLE + DELETE,)),
    "dropped": (f"{PEOPLE} CREATE TABLE q AS SELECT 1 a; DROP TABLE p",),
    "fts5": (own_index("fts5(name)"), SEARCH, RANKED),
    "fts5-options": (own_index("fts5(name, x UNINDEXED, prefix='2 11', tokenize='porter ascii')"), SEARCH),
    "fts5-trigram": (own_index("FTS5(name, tokenize = trigram, columnsize=0)"), SEARCH),
    "fts5-no-detail": (own_index("fts5(name, detail=none)"), SEARCH),
    "fts5-rank": (own_index("fts5(name)") + "INSERT INTO f(f, rank) VALUES ('rank', 'bm25(9.0)')", RANKED),
    "fts5vocab": (
        own_index("fts5(name)") + "CREATE VIRTUAL TABLE v USING fts5vocab(f, row)",
        "SELECT * FROM v",
    ),
    "fts4": (own_index("fts4(name)") + "CREATE VIRTUAL TABLE v USING fts4aux(f)", SEARCH, "SELECT * FROM v"),
    "fts3": (own_index("fts3(name, tokenize=porter)"), SEARCH),
    "external-implicit-rowids": (own_index("fts5(name, content=p)"), SEARCH, RANKED),
    "external-fts4": (own_index('fts4(name, content="p")'), SEARCH),
    "external-partial": (
        own_index("fts5(name, content='p')") + "INSERT INTO p VALUES ('omar archived')",
        SEARCH,
    ),
    "external-view": (
        f"""{PEOPLE} CREATE VIEW w AS SELECT rowid * 10 id, name FROM p;
        CREATE VIRTUAL TABLE f USING fts5(name, content=w, content_rowid=id);
        INSERT INTO f(f) VALUES ('rebuild'); DELETE FROM f WHERE rowid = 20; {DELETE}""",
        SEARCH,
    ),
    "contentless": (
        f"""{PEOPLE} CREATE VIRTUAL TABLE f USING fts5(name, content=''); {FILL} {DELETE}
        INSERT INTO f(f, rowid, name) VALUES ('delete', 2, '{GONE}')""",
        RANKED,
    ),
    "without-rowid": (
        f"""{PEOPLE} CREATE TABLE "a ""b"(name PRIMARY KEY, rowid) WITHOUT ROWID;
        INSERT INTO "a ""b" SELECT name, 7 FROM p; DELETE FROM "a ""b" WHERE name = '{GONE}'; {DELETE}""",
    ),
    "generated": (
        f"""{PEOPLE} CREATE TABLE g(up AS (upper(name)) STORED, name, size AS (length(name)), oid);
        CREATE INDEX i ON g(size) WHERE size > 1; INSERT INTO g(name) SELECT name FROM p;
        DELETE FROM g WHERE rowid = 2; {DELETE}""",
        "SELECT rowid, * FROM g INDEXED BY i WHERE size > 1",
    ),
    "autoincrement": (
        f"""CREATE TABLE a(id INTEGER PRIMARY KEY AUTOINCREMENT, name);
        INSERT INTO a(name) VALUES (1), ('{GONE}');
        CREATE TRIGGER t AFTER DELETE ON a BEGIN SELECT 1; END; DELETE FROM a WHERE id = 2""",
    ),
    "odd-values": (
        f"""{PEOPLE} INSERT INTO p VALUES (CAST(x'ff00fe' AS TEXT)), (x''), (NULL), (1.0), (1), (9e999),
        (zeroblob(99999)), (-9223372036854775808); {DELETE}""",
    ),
    "settings": (
        f"""PRAGMA encoding = 'UTF-16be'; PRAGMA page_size = 1024; PRAGMA auto_vacuum = INCREMENTAL;
        PRAGMA user_version = 41; PRAGMA application_id = -5; PRAGMA journal_mode = WAL; {PEOPLE} {DELETE}""",
    ),
    "persistent-journal": (f"PRAGMA journal_mode = PERSIST; {PEOPLE} {DELETE}",),
    "statistics": (f"{PEOPLE} CREATE INDEX i ON p(name); ANALYZE; {DELETE}",),
    "rtree": (
        f"""{PEOPLE} {DELETE} CREATE VIRTUAL TABLE r USING rtree(id, a, b, +c);
        INSERT INTO r VALUES (4, 1, 2, 3)""",
        "SELECT * FROM r WHERE a < 2",
    ),
}
if sqlite3.sqlite_version_info >= (3, 43):
    SHAPES["contentless-delete"] = (own_index("fts5(name, content='', contentless_delete=1)"), SEARCH)
    SHAPES["secure-delete"] = (
        own_index("fts5(name)")
        + "INSERT INTO f(f, rank) VALUES ('secure-delete', 1); DELETE FROM f WHERE rowid = 1",
        SEARCH,
    )


def make(path, script):
    with database(path) as db:
        db.executescript(script)


def answers(path, *queries):
    """The schema, the settings, every row of every ordinary table, and what the queries return."""
    with closing(sqlite3.connect(path)) as db:
        db.text_factory = bytes
        schema = db.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()
        found = [schema, [db.execute(f"PRAGMA {name}").fetchall() for name in PRAGMAS]]
        for name, sql in schema:
            if (sql or b"").startswith(b"CREATE TABLE") and not name.startswith((b"f_", b"sqlite_stat4")):
                quoted = name.decode().replace('"', '""')
                found.append(
                    db.execute(
                        f'SELECT {"" if b"WITHOUT" in sql else "_rowid_,"} * FROM "{quoted}"'
                    ).fetchall()
                )
        assert db.execute("PRAGMA integrity_check").fetchall() == [(b"ok",)]
        return repr(found + [db.execute(query).fetchall() for query in queries])


def holds(path, word=GONE):
    data = b"".join(file.read_bytes() for file in path.parent.iterdir() if file.name.startswith(path.name))
    return any(word[2:].encode(codec) in data for codec in ("utf-8", "utf-16-be"))


def cleaned(tmp_path, **how):
    before = tree(tmp_path / "old")
    report = es.clean(tmp_path / "old", tmp_path / "new", **how)
    assert tree(tmp_path / "old") == before
    return report


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").mkdir()
    return tmp_path / "old"


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    for number, (name, (script, *_)) in enumerate(SHAPES.items()):
        (folder / f"old/{number}").mkdir(parents=True)
        make(folder / f"old/{number}" / name, script)
    return folder, cleaned(folder)


@pytest.mark.parametrize("name", SHAPES, ids=ascii)
def test_the_word_goes_and_all_else_stays(shapes, name):
    folder, report = shapes
    old, new = (folder / side / str(list(SHAPES).index(name)) / name for side in ("old", "new"))
    assert (report.exit_code, len(report.stores)) == (0, len(SHAPES))
    assert (holds(old), holds(new), list(new.parent.iterdir())) == (True, False, [new])
    assert answers(new, *SHAPES[name][1:]) == answers(old, *SHAPES[name][1:])


def test_the_planners_samples_go_and_are_named(tmp_path, old):
    """Written by hand where this SQLite was built without STAT4."""
    make(old / "a.db", PEOPLE + "CREATE INDEX i ON p(name); ANALYZE;" + DELETE)
    samples = "CREATE TABLE IF NOT EXISTS sqlite_stat4(tbl, idx, neq, nlt, ndlt, sample)"
    sample = f"INSERT INTO sqlite_stat4 VALUES ('p', 'i', '1 1', '3 3', '3 3', CAST('{GONE}' AS BLOB))"
    make(
        old / "a.db",
        f"PRAGMA writable_schema = ON; {samples}; {sample}; PRAGMA writable_schema = OFF; VACUUM",
    )
    report = cleaned(tmp_path, values=GONE)
    assert (holds(old / "a.db"), report.exit_code) == (True, 0)
    assert "samples in sqlite_stat4 are not kept" in report.stores[0].notes[-1]
    assert answers(tmp_path / "new/a.db") == answers(old / "a.db")


CRASH = f"""
import os, sqlite3, sys
db = sqlite3.connect(sys.argv[1], isolation_level=None)
db.executescript('''PRAGMA cache_size = 1; BEGIN; UPDATE bulk SET text = '{GONE}' || text; DROP TABLE p;
    CREATE TABLE more AS SELECT * FROM bulk''')
os._exit(0)
"""


@pytest.mark.parametrize("mode, log", [("DELETE", "a.db-journal"), ("WAL", "a.db-wal")])
def test_a_transaction_that_a_crash_cut_off_is_rolled_back(tmp_path, old, mode, log):
    with database(old / "a.db", f"journal_mode = {mode}") as db:
        db.executescript(f"{PEOPLE} {DELETE} CREATE TABLE bulk(text); BEGIN")
        db.executemany("INSERT INTO bulk VALUES (?)", ([f"row {n} " * 50] for n in range(300)))
        db.execute("COMMIT")
    committed = answers(old / "a.db")
    subprocess.run([sys.executable, "-c", CRASH, old / "a.db"], check=True)
    assert (old / log).stat().st_size > 50_000
    assert (cleaned(tmp_path, values=GONE).exit_code, os.listdir(tmp_path / "new")) == (0, ["a.db"])
    assert answers(tmp_path / "new/a.db") == committed


def with_extensions(path):
    db = sqlite3.connect(path, isolation_level=None)
    db.create_collation("backwards", lambda a, b: (a < b) - (a > b))
    db.create_function("shout", 1, str.upper, deterministic=True)
    return closing(db)


def test_an_applications_own_collation_and_function(tmp_path, old):
    """An index in an order that only the application knows cannot be written here."""
    queries = [
        "SELECT * FROM c ORDER BY name",
        "SELECT rowid FROM c WHERE shout(name) = 'OMAR KRUG'",
        "PRAGMA integrity_check",
    ]
    with with_extensions(old / "a.db") as db:
        db.executescript(f"""PRAGMA secure_delete = OFF; {PEOPLE}
            CREATE TABLE c(name COLLATE backwards CHECK (shout(name) <> ''), loud AS (shout(name)));
            CREATE INDEX i ON c(shout(name)); INSERT INTO c SELECT name FROM p;
            {DELETE} DELETE FROM c WHERE rowid = 2""")
        before = [db.execute(query).fetchall() for query in queries]
    with with_extensions(shutil.copy(old / "a.db", old / "b.db")) as db:
        db.execute("CREATE INDEX ordered ON c(name)")
    plain, ordered = cleaned(tmp_path).stores
    assert (plain.state, holds(tmp_path / "new/a.db")) == ("cleaned", False)
    assert (ordered.state, ordered.notes[0].endswith("collation backwards")) == ("unchanged", True)
    with with_extensions(tmp_path / "new/a.db") as db:
        assert [db.execute(query).fetchall() for query in queries] == before


def renamed(path, old, new):
    """Make the schema name something that only its application has."""
    make(path, f"PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = replace(sql, '{old}', '{new}')")


def test_an_unknown_module_keeps_its_tables_and_is_named(tmp_path, old):
    make(old / "a.db", SHAPES["rtree"][0])
    renamed(old / "a.db", "rtree", "spatial9")
    report = cleaned(tmp_path, values=GONE)
    assert (report.exit_code, "module spatial9" in report.stores[0].notes[-1]) == (0, True)
    for side in ("old", "new"):
        renamed(tmp_path / side / "a.db", "spatial9", "rtree")
    assert answers(tmp_path / "new/a.db", "SELECT * FROM r") == answers(old / "a.db", "SELECT * FROM r")


def test_an_unknown_tokenizer_costs_no_search_result(tmp_path, old):
    """Newer SQLites can merge such an index. Older ones cannot open it, so it is copied as it is."""
    make(old / "a.db", own_index("fts5(name, tokenize=porter)"))
    renamed(old / "a.db", "porter", "jieba")
    outcome = cleaned(tmp_path).exit_code, holds(tmp_path / "new/a.db")
    assert outcome == ((0, False) if sqlite3.sqlite_version_info >= (3, 47) else (3, True))
    for side in ("old", "new"):
        renamed(tmp_path / side / "a.db", "jieba", "porter")
    assert answers(tmp_path / "new/a.db", SEARCH) == answers(old / "a.db", SEARCH)


def test_what_cannot_be_cleaned_safely_is_copied_unchanged_and_named(tmp_path, old):
    stale = f"{PEOPLE} CREATE VIRTUAL TABLE f USING fts5(name, content=p); {FILL} UPDATE p SET name = 'x'"
    make(old / "stale.db", f"PRAGMA journal_mode = PERSIST; {stale}")
    whole = notes(old / "good.db").read_bytes()
    (old / "cut.db").write_bytes(whole[:-5000])
    (old / "checksums.db").write_bytes(whole[:20] + b"\x08" + whole[21:])
    report = cleaned(tmp_path)
    reasons = {unit.path: unit.notes[0] for unit in report.stores if unit.state == "unchanged"}
    assert (report.exit_code, report.written, len(reasons)) == (3, True, 3)
    assert "damaged" in reasons["cut.db"] and "checksums" in reasons["checksums.db"]
    assert "full-text index f" in reasons["stale.db"]
    before, after = tree(old), tree(tmp_path / "new")
    assert [name for name in before.keys() | after.keys() if before.get(name) != after.get(name)] == [
        "good.db"
    ]
    assert [r.verdict for r in es.scan(tmp_path / "new/good.db", values=[MAIL, KEPT]).results] == [
        "absent",
        "PRESENT",
    ]


# An index that its table does not explain -> what makes it
UNEXPLAINED = {
    "moved": f"fts5(name, content=p); {FILL} CREATE TABLE archive AS SELECT * FROM p; {DELETE}",
    "other-keys": "fts5(name, content=p); INSERT INTO f(rowid, name) SELECT rowid + 100, name FROM p",
    "other-column": """fts5(name, note, content=p); ALTER TABLE p ADD note;
        INSERT INTO f(rowid, note) SELECT rowid, name FROM p""",
    "fts4-other-rows": "fts4(name, content=p); INSERT INTO f(docid, name) SELECT 5 - rowid, name FROM p",
    "fts4-language": """fts4(name, content=p, languageid=l, prefix="2,3"); ALTER TABLE p ADD l DEFAULT 3;
        INSERT INTO f(docid, name, l) SELECT rowid, name || ' extra', l FROM p""",
}


def assert_all_unchanged(tmp_path, reason):
    report = cleaned(tmp_path)
    assert {(unit.state, reason in unit.notes[0]) for unit in report.stores} == {("unchanged", True)}
    assert (report.exit_code, tree(tmp_path / "new")) == (3, tree(tmp_path / "old"))


def test_entries_that_the_table_does_not_explain_may_be_in_use(tmp_path, old):
    for name, script in UNEXPLAINED.items():
        make(old / name, f"{PEOPLE} CREATE VIRTUAL TABLE f USING {script}")
    assert_all_unchanged(tmp_path, "VALUES ('rebuild')")


@pytest.mark.parametrize("module", ["fts5(name, content=p)", "fts4(name, content=p)"])
def test_the_entries_of_rows_that_the_remedy_deletes_go_with_them(tmp_path, module):
    make(tmp_path / "a.db", f"{PEOPLE} CREATE VIRTUAL TABLE f USING {module}; {FILL}")
    store, job = SQLiteStore(tmp_path / "a.db"), Cleaning(tmp_path)
    store.residue = lambda *_: {"p": "rowid = 2"}
    before = digests(store.survivors(job))
    list(store.clean(job))
    assert (holds(store.root), digests(SQLiteStore(store.root).survivors(job))) == (False, before)


def test_a_damaged_database_keeps_what_could_be_recovered(tmp_path, old):
    with database(tmp_path / "a.db", "journal_mode = WAL") as db:
        db.execute("CREATE TABLE t(a)")
        db.executemany("INSERT INTO t VALUES (?)", [[f"row {n} " * 40] for n in range(100)])
        shutil.copy(tmp_path / "a.db", old / "log.db")
        log = bytearray((tmp_path / "a.db-wal").read_bytes())
        db.execute("CREATE INDEX i ON t(a)")
    log[len(log) // 2] ^= 1
    whole = (tmp_path / "a.db").read_bytes()
    (old / "log.db-wal").write_bytes(log)
    (old / "cut.db").write_bytes(whole[:-100])
    (old / "lost-children.db").write_bytes(whole[:4100] + bytes([whole[4100] // 2]) + whole[4101:])
    (old / "index-differs.db").write_bytes(whole.replace(b"row 77 ", b"row 88 ", 1))
    assert_all_unchanged(tmp_path, "it is damaged")


def with_vec(path):
    sqlite_vec = pytest.importorskip("sqlite_vec")
    if not hasattr(sqlite3.Connection, "enable_load_extension"):
        pytest.skip("this Python cannot load SQLite extensions")
    db = sqlite3.connect(path, isolation_level=None)
    db.enable_load_extension(True)
    sqlite_vec.load(db)
    return closing(db)


@pytest.mark.libraries
def test_a_vector_that_an_old_sqlite_vec_only_marked_as_deleted(tmp_path, old):
    rng = random.Random(1)
    vectors = [[rng.uniform(-1, 1) for _ in range(32)] for _ in range(20)]
    blobs = [struct.pack("32f", *vector) for vector in vectors]
    nearest = "SELECT *, distance FROM v WHERE e MATCH ? AND k = 30"
    with with_vec(old / "a.db") as db:
        db.execute(
            "CREATE VIRTUAL TABLE v USING vec0(e float[32], b bit[8], who text, +note text, chunk_size=8)"
        )
        rows = [(n + 1, blob, bytes([n]), f"someone numbered {n}", str(n)) for n, blob in enumerate(blobs)]
        db.executemany("INSERT INTO v(rowid, e, b, who, note) VALUES (?, ?, vec_bit(?), ?, ?)", rows)
        slots = {"v_chunks": "rowids", "v_vector_chunks00": "vectors", "v_vector_chunks01": "vectors"}
        full = {t: db.execute(f"SELECT {column}, _rowid_ FROM {t}").fetchall() for t, column in slots.items()}
        db.execute("DELETE FROM v WHERE rowid = 11")
        for table, column in slots.items():  # as 0.1.6 leaves them
            db.executemany(f"UPDATE {table} SET {column} = ? WHERE _rowid_ = ?", full[table])
        before = db.execute(nearest, blobs[:1]).fetchall()
    assert (census(old), len(before)) == ({"sqlite.vec": 1}, 19)
    assert es.scan(old, vectors=[vectors[10]]).results[0].findings[0].cause == "sqlite.vec"
    report = cleaned(tmp_path, vectors=vectors[9:12])
    assert [result.verdict for result in report.results] == ["PRESENT", "absent", "PRESENT"]
    with with_vec(tmp_path / "new/a.db") as db:
        assert db.execute(nearest, blobs[:1]).fetchall() == before
        db.execute("INSERT INTO v(rowid, e, b, who, note) VALUES (?, ?, vec_bit(?), ?, ?)", rows[10])
        assert len(db.execute(nearest, blobs[:1]).fetchall()) == 20


@pytest.mark.libraries
def test_the_proof_notices_a_lost_vector(tmp_path):
    with with_vec(tmp_path / "a.db") as db:
        db.executescript("CREATE VIRTUAL TABLE v USING vec0(e float[2]); INSERT INTO v(e) VALUES ('[1, 2]')")
    zero = "UPDATE v_vector_chunks00 SET vectors = zeroblob(length(vectors))"
    store = es.SQLiteStore(tmp_path / "a.db")
    assert parts_lost(store, tmp_path, lambda: make(store.root, zero)) == [{"vectors of v"}]


def test_a_sqlite_that_may_renumber_rows_cleans_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 30, 1))
    with pytest.raises(CannotClean, match=r"SQLite 3\.31 or later"):
        SQLiteStore(notes(tmp_path / "a.db")).check_cleanable()


KINDS = {
    "plain": "CREATE TABLE {0}(text); CREATE INDEX {0}_i ON {0}(text)",
    "bare": "CREATE TABLE {0}(text)",
    "keyed": "CREATE TABLE {0}(rowid PRIMARY KEY, text) WITHOUT ROWID",
    "fts5": "CREATE VIRTUAL TABLE {0} USING fts5(text, prefix=9)",
    "fts4": "CREATE VIRTUAL TABLE {0} USING fts4(text)",
    "external": """CREATE TABLE {0}(text); CREATE VIRTUAL TABLE {0}_f USING fts5(text, content={0});
        CREATE TRIGGER {0}_i AFTER INSERT ON {0} BEGIN
            INSERT INTO {0}_f(rowid, text) VALUES (new.rowid, new.text); END;
        CREATE TRIGGER {0}_d BEFORE DELETE ON {0} BEGIN DELETE FROM {0}_f WHERE rowid = old.rowid; END;
        CREATE TRIGGER {0}_u AFTER UPDATE ON {0} BEGIN
            INSERT INTO {0}_f({0}_f, rowid, text) VALUES ('delete', old.rowid, old.text);
            INSERT INTO {0}_f(rowid, text) VALUES (new.rowid, new.text); END""",
    "contentless": "CREATE VIRTUAL TABLE {0} USING fts5(text, content='')",
}


class History:
    """Random writes, updates, deletes and drops, in a database and in a model of it."""

    def __init__(self, db, rng):
        self.db, self.rng, self.tables, self.words = db, rng, {}, set()

    def text(self):
        word = "".join(self.rng.choices("bcdfghjklmnpqrstvwxz", k=14))
        self.words.add(word)
        return word + " filler" * self.rng.choice([0, 3, 900])

    def step(self):
        rng, db, chance = self.rng, self.db, self.rng.random()
        if chance < 0.05 or not self.tables:
            name = f"{rng.choice(list(KINDS))}_{rng.getrandbits(32)}"
            self.tables[name] = {}
            return db.executescript(KINDS[name.split("_")[0]].format(name))
        name, rows = rng.choice(list(self.tables.items()))
        if chance < 0.07:
            del self.tables[name]
            db.executescript(f"DROP TABLE {name}; DROP TABLE IF EXISTS {name}_f")
        elif chance < 0.1:
            db.execute(rng.choice(["ANALYZE", "COMMIT" if db.in_transaction else "BEGIN"]))
        elif chance < 0.13 and name.startswith(("fts", "contentless")):
            db.execute(f"INSERT INTO {name}({name}) VALUES ('optimize')")
        elif chance < 0.55 or not rows:
            rowid = (
                rng.randrange(-(2**62), 2**62) if chance < 0.2 else max(rows, default=0) + rng.randint(1, 3)
            )
            rows[rowid] = self.text()
            db.execute(f"INSERT INTO {name}(rowid, text) VALUES (?, ?)", [rowid, rows[rowid]])
        elif name.startswith("contentless"):
            rowid = rng.choice(list(rows))
            db.execute(
                f"INSERT INTO {name}({name}, rowid, text) VALUES ('delete', ?, ?)", [rowid, rows.pop(rowid)]
            )
        elif chance < 0.7:
            rowid = rng.choice(list(rows))
            rows[rowid] = self.text()
            db.execute(f"UPDATE {name} SET text = ? WHERE rowid = ?", [rows[rowid], rowid])
        else:
            rows.pop(rowid := rng.choice(list(rows)))
            db.execute(f"DELETE FROM {name} WHERE rowid = ?", [rowid])

    def compare(self, path):
        live = {text.split()[0] for rows in self.tables.values() for text in rows.values()}
        data = b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*"))
        assert [word for word in self.words - live if word[5:].encode() in data] == []
        with database(path) as db:
            for name, rows in self.tables.items():
                if not name.startswith("contentless"):
                    assert dict(db.execute(f"SELECT rowid, text FROM {name}")) == rows
                index = name + "_f" * name.startswith("external")
                for rowid, text in rows.items() if name.startswith(("fts", "ext", "contentless")) else ():
                    query = f"SELECT rowid FROM {index} WHERE {index} MATCH ?"
                    assert db.execute(query, text.split()[:1]).fetchall() == [(rowid,)]
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def random_database(path, seed):
    """Its files are taken while it is open, as a killed application leaves them."""
    rng, live = random.Random(seed), path.parents[1] / f"live{seed}"
    modes = f"page_size={rng.choice([512, 4096])}", f"auto_vacuum={rng.randrange(3)}"
    with database(live, *modes, f"journal_mode={rng.choice(['delete', 'wal', 'persist'])}") as db:
        history = History(db, rng)
        for _ in range(rng.choice([20, 200])):
            history.step()
        db.commit()
        for suffix in (s for s in ("", "-wal", "-shm", "-journal") if os.path.exists(f"{live}{s}")):
            shutil.copy(f"{live}{suffix}", f"{path}{suffix}")
    return history


def test_random_histories_against_a_model(tmp_path, old):
    histories = {
        f"{seed}.db": random_database(old / f"{seed}.db", seed)
        for seed in range(int(os.environ.get("SEEDS", 30)))
    }
    report = cleaned(tmp_path)
    assert [(u.path, u.notes) for u in report.stores if u.state != "cleaned"] == []
    assert report.exit_code == 0
    for name, history in histories.items():
        history.compare(tmp_path / "new" / name)


def test_a_merge_that_keeps_deleted_words_is_no_success(tmp_path):
    """A contentless index cannot be rebuilt, and once it has shrunk, 'optimize' misses its oldest level."""
    long = " ".join(f"w{n}" for n in range(3000))
    add, delete = "INSERT INTO f(rowid, name) VALUES", "INSERT INTO f(f, rowid, name) VALUES ('delete',"
    steps = [
        f"{add} (1, '{long}'); {add} (2, '{GONE}')",
        f"{add} (3, 'x')",
        f"{delete} 1, '{long}')",
        f"{delete} 2, '{GONE}')",
    ]
    script = "".join(f"{step}; INSERT INTO f(f) VALUES ('optimize');" for step in steps)
    make(tmp_path / "a.db", f"CREATE VIRTUAL TABLE f USING fts5(name, content=''); {script} VACUUM")
    refusal = pytest.raises(CannotClean, match="may hold deleted words")
    with refusal if holds(tmp_path / "a.db") else nullcontext():  # it does on 3.54, and not on 3.40
        list(SQLiteStore(tmp_path / "a.db").clean(Cleaning(tmp_path)))


HARM = {
    "table p": "UPDATE p SET name = 'anna lint' WHERE rowid = 1",
    "table p ": "UPDATE p SET rowid = 2 WHERE rowid = 3",
    "table p  ": "UPDATE p SET name = CAST(name AS BLOB) WHERE rowid = 1",
    "table f_config": "INSERT INTO f(f, rank) VALUES ('rank', 'bm25(2.0)')",
    "table sqlite_stat1": "DELETE FROM sqlite_stat1",
    "full-text index f": "DELETE FROM f WHERE rowid = 1",
    "full-text index f ": "DELETE FROM f WHERE rowid = 1; INSERT INTO f(rowid, name) VALUES (1, 'lind anna')",
    "schema": "DROP INDEX i",
    "settings": "PRAGMA user_version = 1",
    "settings ": "PRAGMA journal_mode = WAL",
}


@pytest.mark.parametrize("part", HARM)
def test_the_proof_sees_each_kind_of_harm(tmp_path, part):
    make(tmp_path / "a.db", own_index("fts5(name, content=p)") + "CREATE INDEX i ON p(name); ANALYZE p")
    store, job = SQLiteStore(tmp_path / "a.db"), Cleaning(tmp_path)
    before = digests(store.survivors(job))
    make(store.root, HARM[part])
    assert part.strip() in dict(before.items() ^ digests(store.survivors(job)).items())


def test_clean_is_not_advised_for_a_log_whose_database_is_gone(tmp_path, old):
    with database(tmp_path / "a.db", "journal_mode = WAL") as db:
        db.executescript(PEOPLE + DELETE)
        for name in ("gone.db-wal", "emptied.db-wal", "renamed.bak", "a.db-wal"):
            shutil.copy(tmp_path / "a.db-wal", old / name)
        shutil.copy(tmp_path / "a.db", old)
    (old / "emptied.db").touch()
    found = es.scan(old, values=GONE).results[0].findings
    assert {finding.file for finding in found if finding.cause} == {"a.db-wal"}
    left = cleaned(tmp_path, values=GONE).results[0].findings
    assert {finding.file for finding in left} == {finding.file for finding in found if not finding.cause}
