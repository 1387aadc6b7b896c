"""The reader of PostgreSQL's files, on clusters that a real server wrote."""

import gzip
import random
import re
import shutil
import struct
import subprocess
import sys
import tarfile
import uuid
from pathlib import Path

import pytest
from fuzz import mutate
from postgres_server import STRANGER, Cluster, english, letter, people, programs
from support import ROOT, near_miss, read

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries

EVERYONE = people(3, 40)
MAILS = [mail for _, mail in EVERYONE]


def new_cluster(version="newest", *flags):
    try:
        programs(version)
    except es.Missing as error:
        pytest.skip(str(error))
    return Cluster(version, *flags)


def insert(table, texts):
    rows = ", ".join(f"({n}, '{text}')" for n, text in enumerate(texts))
    return f"INSERT INTO {table} VALUES {rows};"


def table(name, texts, storage=""):
    return f"CREATE TABLE {name} (id int, body text {storage}); {insert(name, texts)}"


def seen(folder, *values):
    """For each value, where it is; and the reasons why anything is unread."""
    reading = read(folder, *values)
    wheres = [{place.where for place in reading.places(n)} for n in range(len(values))]
    gaps = (gap for gap in reading.gaps if gap.needle is None or not wheres[gap.needle])  # a hit settles it
    return wheres, sorted(f"{gap.file}: {gap.reason}" for gap in gaps)


def hidden_from_a_plain_search(folder, values):
    data = b"\n".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    return [value for value in values if value.encode() not in data]


@pytest.fixture(scope="module")
def notes(tmp_path_factory):
    """A table for each way to store a value, with a dead and a live row in each, and no old log."""
    rng, cluster, who = random.Random(3), new_cluster(), iter(EVERYONE)
    script = table("plain", [letter(rng, 200, next(who)) for _ in "ab"])
    for method in ("pglz", "lz4"):
        short = [letter(rng, 600, next(who)) + " Thank you." * 200 for _ in "ab"]
        script += table(f"inline_{method}", short, f"COMPRESSION {method}")
        script += table(
            f"toast_{method}", [letter(rng, 12000, next(who)) for _ in "ab"], f"COMPRESSION {method}"
        )
    script += table(
        "edge", [f"{english(rng, 1985)} {next(who)[1]} {'x' * 3000}" for _ in "ab"], "STORAGE EXTERNAL"
    )
    packed = [gzip.compress(letter(rng, 20000, next(who)).encode()).hex() for _ in "ab"]
    script += "CREATE TABLE file (id int, body bytea);" + insert("file", [f"\\x{data}" for data in packed])
    cluster.session(script + "".join(f"DELETE FROM {name} WHERE id = 0;" for name in TABLES) + es.USE_UP_WAL)
    return cluster.slim(tmp_path_factory.mktemp("notes"))


TABLES = ["plain", "inline_pglz", "toast_pglz", "inline_lz4", "toast_lz4", "edge", "file"]
STORED = MAILS[: 2 * len(TABLES)]


@pytest.fixture
def copy(notes, tmp_path):
    return Path(shutil.copytree(notes, tmp_path / "data"))


def test_each_way_to_store_a_value(notes):
    expected = [{f"table {name}, {state} row"} for name in TABLES for state in ("dead", "live")]
    assert seen(notes, *STORED, *map(near_miss, STORED)) == (expected + [set()] * len(STORED), [])
    assert len(hidden_from_a_plain_search(notes, STORED)) >= 8


@pytest.mark.parametrize("method", ["pglz", "lz4"])
def test_free_space_after_vacuum(tmp_path, method):
    rng, cluster = random.Random(4), new_cluster()
    texts = [letter(rng, rng.randrange(3000, 12000), who) for who in EVERYONE]
    short = [letter(rng, 300, who) + " Thank you." * 200 for who in EVERYONE]
    script = table("long", texts, f"COMPRESSION {method}") + table("short", short, f"COMPRESSION {method}")
    deletes = "".join(f"DELETE FROM {name} WHERE id BETWEEN 10 AND 29;" for name in ("long", "short"))
    cluster.session(script + deletes + "DELETE FROM long WHERE id IN (2, 4, 6); VACUUM;" + es.USE_UP_WAL)
    folder = cluster.slim(tmp_path)
    wheres, unread = seen(folder, *MAILS)
    assert sum("table long, free space" in found for found in wheres[10:30]) >= 18
    assert sum("table short, free space" in found for found in wheres[10:30]) >= 12
    assert len(unread) == 1 and "pieces of old rows" in unread[0]
    counted = {(f.table, f.where): f.count for f in es.scan(folder).results[0].findings}
    assert 20 <= counted["long", "ownerless TOAST values"] <= 23 and ("long", "dead rows") not in counted
    assert counted["short", "pages with old rows in their free space"] >= 2
    cut_off(largest(folder), 5 * 8192)
    assert any(line.endswith("it is damaged or cut off") for line in seen(folder, STRANGER)[1])


@pytest.mark.parametrize(
    "version, method", [("newest", "pglz"), ("newest", "lz4"), ("newest", "zstd"), ("oldest", "on")]
)
def test_compressed_page_images(tmp_path, version, method):
    rng, cluster = random.Random(5), new_cluster(version)
    script = table("notes", [letter(rng, 150, who) for who in EVERYONE]) + es.USE_UP_WAL
    cluster.session(script + "DELETE FROM notes; VACUUM FULL notes", f"wal_compression={method}")
    folder = cluster.slim(tmp_path)
    assert seen(folder, *MAILS, STRANGER) == ([{"WAL"}] * len(MAILS) + [set()], [])
    assert len(hidden_from_a_plain_search(folder, MAILS)) > 20


def test_the_log_is_joined_across_pages_and_segments(tmp_path):
    cluster, mails = new_cluster(), [f"{n:05}.{'long' * 9}@example.org" for n in range(12000)]
    long = [letter(random.Random(n), 60000, who) for n, who in enumerate(EVERYONE)]
    script = table("notes", mails) + insert("notes", long) + "DROP TABLE notes"
    cluster.session(script, "wal_keep_size=64")
    folder = cluster.slim(tmp_path)
    log = b"".join(path.read_bytes() for path in sorted(folder.glob("pg_wal/0*")))
    around = b"".join(log[at - 200 : at + 200] for at in range(8192, 1 << 20, 8192))
    cut = [mail for mail in mails if mail[:8].encode() in around and mail.encode() not in log][:10]
    assert len(cut) == 10 and len(list(folder.glob("pg_wal/0*"))) >= 3
    assert seen(folder, *cut, *MAILS, STRANGER) == ([{"WAL"}] * (10 + len(MAILS)) + [set()], [])
    assert seen(folder / "pg_wal", MAILS[0], STRANGER) == ([{"WAL"}, set()], [])  # as an archive has them
    written = [path for path in sorted(folder.glob("pg_wal/0*")) if path.read_bytes()[8192:8200].strip(b"\0")]
    written[0].unlink()
    written[1].unlink()
    assert "pieces of old rows" in seen(folder, STRANGER)[1][0]


def test_a_long_row_that_logical_replication_logs_whole(tmp_path):
    cluster = new_cluster()
    script = table("notes", [letter(random.Random(6), 90000, EVERYONE[0])])
    script += f"ALTER TABLE notes REPLICA IDENTITY FULL; {es.USE_UP_WAL} DELETE FROM notes; DROP TABLE notes"
    cluster.session(script, "wal_level=logical", "full_page_writes=off")
    assert seen(cluster.slim(tmp_path), MAILS[0])[0] == [{"WAL"}]


def test_parts_of_live_values_in_page_images_are_no_doubt(tmp_path):
    cluster, texts = new_cluster(), [letter(random.Random(n), 30000, EVERYONE[n]) for n in range(3)]
    cluster.session(table("notes", texts) + es.USE_UP_WAL + insert("notes", texts[:1]))
    assert seen(cluster.slim(tmp_path), STRANGER) == ([set()], [])


@pytest.mark.parametrize("index", ["to_tsvector('english', body)", "body gin_trgm_ops"])
def test_the_words_of_a_deleted_name_in_an_index(tmp_path, index):
    cluster, names = new_cluster(), ["Marta Jones", "Marta Oyelaran", "Dora Velikan"]
    script = table("notes", names) + f"CREATE EXTENSION pg_trgm; CREATE INDEX ON notes USING gin ({index});"
    overwrite = f"DELETE FROM notes WHERE id = 0; VACUUM notes; {insert('notes', ['x' * 200])}"
    cluster.session(script + overwrite + es.USE_UP_WAL)
    reading = read(cluster.slim(tmp_path / "used"), "Marta Jones", "Piet Jones")
    assert not reading.hits
    assert {spot.needle for spot in reading.gaps} == ({0, 1} if "trgm" in index else {0})
    cluster.session(es.pg_statements({"5": ["notes"]}))
    assert seen(cluster.slim(tmp_path / "rewritten"), "Marta Jones") == ([set()], [])


@pytest.mark.parametrize("language", ["english", "german"])
def test_values_that_an_index_splits_stems_or_respells(tmp_path, language):
    values = ["Andy Cary", "Amy Jennings", "Happiness Waring", "Jürgen Müller", "@marta_jones"]
    values += ["olek@localhost", "Ines has the peanut allergy", "Li Xu"]
    cluster, index = new_cluster(), f"CREATE INDEX ON notes USING gin (to_tsvector('{language}', body));"
    script = table("notes", [*values, "Dora Velikan"]) + index
    overwrite = f"DELETE FROM notes WHERE id < {len(values)}; VACUUM notes; {insert('notes', ['x' * 900])}"
    cluster.session(script + overwrite + es.USE_UP_WAL)
    reading = read(cluster.slim(tmp_path), *values, "Piet Cary", "andy.cary@example.org")
    assert not reading.hits
    assert {spot.needle for spot in reading.gaps} == set(range(len(values)))


def test_the_server_keeps_each_plain_address_as_one_key():
    rng, pieces = random.Random(1), ["ann", "Li", "e", "7", "42", ".", ".", "-", "_", "+"]
    parts = ["".join(rng.choices(pieces, k=rng.randint(1, 5))) for _ in range(20000)]
    mails = {f"{name}@{host}.org" for name, host in zip(parts, reversed(parts))}
    plain = sorted(mail for mail in [*mails, *MAILS] if re.fullmatch(es.ONE_KEY, mail))
    assert len(plain) > 200 and set(MAILS) <= set(plain)
    split = "SELECT body FROM notes WHERE strip(to_tsvector('english', body)) <> lower(body)::tsvector"
    assert not new_cluster().session(table("notes", plain) + split).split()


def test_a_key_that_outlasts_its_row(tmp_path):
    cluster = new_cluster()
    script = table("notes", MAILS[:2]) + "CREATE INDEX ON notes (body); DELETE FROM notes WHERE id = 1;"
    overwrite = f"VACUUM (INDEX_CLEANUP off) notes; {insert('notes', ['x' * 200])}"
    cluster.session(script + overwrite + es.USE_UP_WAL)
    assert seen(cluster.slim(tmp_path), MAILS[1])[0] == [{"table notes, index"}]


@pytest.mark.parametrize("then", ["", "SELECT * FROM notes;"], ids=["by the commit log", "by hints"])
def test_rows_that_were_rolled_back_locked_or_deleted(tmp_path, then):
    cluster = new_cluster()
    cluster.session(f"""{table("notes", MAILS[:3])}
        BEGIN; {insert("notes", MAILS[3:4])} DELETE FROM notes WHERE body = '{MAILS[0]}'; ROLLBACK;
        SELECT FROM notes WHERE ctid = '(0,2)' FOR UPDATE; DELETE FROM notes WHERE ctid = '(0,3)';
        {then} {es.USE_UP_WAL}""")
    expected = [{f"table notes, {state} row"} for state in ("live", "live", "dead", "dead")]
    assert seen(cluster.slim(tmp_path), *MAILS[:4])[0] == expected


def test_which_tables_may_hold_users_text(notes):
    may = {one.table for one in es.PgCluster(notes).relations(5).values() if not one.builtin}
    assert may == {*TABLES, "pg_statistic", "pg_statistic_ext_data"}


def test_storage_that_is_not_decoded_is_named(tmp_path):
    cluster = new_cluster()
    cluster.session(
        table("notes", MAILS) + "CREATE INDEX ON notes USING spgist (body); SELECT lo_from_bytea(0, 'a')"
    )
    shutil.copy(cluster.data / "base/5/2613", (folder := cluster.slim(tmp_path)) / "base/5")
    assert seen(folder, STRANGER)[1] == [
        ".: PostgreSQL: the large object storage of pg_largeobject is not decoded",
        ".: PostgreSQL: the spgist storage of notes is not decoded",
    ]


def test_a_vector_as_numbers_in_jsonb_and_an_id_as_a_uuid(tmp_path):
    rng, cluster, ids = random.Random(7), new_cluster(), [str(uuid.UUID(int=7**n)) for n in (44, 45)]
    short, long, other = ([rng.gauss(0, 0.05) for _ in range(size)] for size in (32, 1536, 1536))
    rows = f"""('{ids[0]}'::uuid, '{{"embedding": {short}}}'::jsonb), (NULL, '{long}')"""
    cluster.session(f"CREATE TABLE items AS VALUES {rows}; {es.USE_UP_WAL}")
    found = [{"table items, live row"}] * 3
    assert seen(cluster.slim(tmp_path), short, long, ids[0], other, ids[1]) == ([*found, set(), set()], [])


def test_a_value_goes_on_in_a_relations_next_file(copy, monkeypatch):
    monkeypatch.setattr(es, "PG_SEGMENT_PAGES", 1)
    for path in [path for path in user_files(copy) if path.stat().st_size > 8192]:
        data = path.read_bytes()
        for number in range(len(data) // 8192):
            path.with_suffix(f".{number}" if number else "").write_bytes(data[8192 * number :][:8192])
    wheres, unread = seen(copy, *STORED)
    assert (all(wheres), unread) == (True, [])


def user_files(folder):
    return sorted(path for path in folder.glob("base/5/?????") if path.name.isdigit() and path.stat().st_size)


def patch(path, at, data):
    with open(path, "r+b") as file:
        file.seek(at)
        file.write(data)


def control_offset(folder):
    return (folder / "global/pg_control").read_bytes().index(struct.pack("<d", 1234567.0))


def largest(folder):
    """A TOAST table, since an index has a special space at the end of each page."""
    tables = [path for path in user_files(folder) if path.read_bytes()[16:18] == b"\0 "]
    return max(tables, key=lambda path: path.stat().st_size)


def segment(folder):
    return min(folder.glob("pg_wal/0*"))


def cut_off(path, size):
    path.write_bytes(path.read_bytes()[:size])


FAULTS = {
    "only versions 9.5 to 18": lambda f: (f / "PG_VERSION").write_text("19\n"),
    "page size or byte order": lambda f: patch(f / "global/pg_control", control_offset(f) + 9, b"\x40"),
    "pg_control is damaged": lambda f: cut_off(f / "global/pg_control", 100),
    "only as a whole data folder": lambda f: (f / "global/pg_control").unlink(),
    "a tablespace is missing": lambda f: (f / "pg_tblspc/16999").symlink_to(f / "unmounted"),
    "base, pg_wal": lambda f: shutil.rmtree(f / "pg_wal"),
    "damaged: a bit": lambda f: patch(largest(f), 5000, bytes([largest(f).read_bytes()[5000] ^ 1])),
    "damaged: a header": lambda f: patch(largest(f), 12, b"\xff\xff"),
    "damaged: a table's end": lambda f: cut_off(largest(f), -100),
    "damaged: the catalog": lambda f: patch(f / "base/5/1259", 12, b"\xff\xff"),
    "damaged: its map": lambda f: (f / "base/5/pg_filenode.map").unlink(),
    "damaged: the log's end": lambda f: cut_off(segment(f), 3 * 8192),
    "damaged: the log's second half": lambda f: cut_off(segment(f), 1 << 19),
    "damaged: the log's version": lambda f: patch(segment(f), 0, b"\x40\xd1"),
    "damaged: a record": lambda f: patch(segment(f), 40 + 24, b"\xff\xff"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_one_line(copy, fault):
    FAULTS[fault](copy)
    wheres, unread = seen(copy, MAILS[0], STRANGER)
    assert wheres[0] and len(unread) == 1 and fault.partition(":")[0] in unread[0]


def test_damage_without_checksums_never_hides_a_value_in_silence(copy):
    patch(copy / "global/pg_control", control_offset(copy) + 44, b"\0")
    for name in ("toast_pglz", "toast_lz4"):
        value = STORED[2 * TABLES.index(name) + 1]
        (path,) = {copy / place.file for place in read(copy, value).places(0)}
        data = path.read_bytes()
        chunks = [es.toast_chunk(data, at) for at in range(len(data))]
        for _, _, at, _ in filter(None, chunks):
            patch(path, at + 100, b"\xff" * 8)
            wheres, unread = seen(copy, value)
            assert wheres[0] or unread
            path.write_bytes(data)


def as_tar(folder, out, mode):
    with tarfile.open(out, mode, **{"compresslevel": 1} if "gz" in mode else {}) as archive:
        archive.add(folder, "backup/data")


def joined(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file())


WRAPPERS = {
    "base.tar!backup/data": lambda f, out: as_tar(f, out / "base.tar", "w"),
    "base.tgz!backup/data": lambda f, out: as_tar(f, out / "base.tgz", "w:gz"),
    "base.zip": lambda f, out: shutil.make_archive(out / "base", "zip", f),
    "renamed": lambda f, out: shutil.copy(largest(f), out / "renamed"),
    "table.gz": lambda f, out: (out / "table.gz").write_bytes(gzip.compress(largest(f).read_bytes())),
    "log.gz": lambda f, out: (out / "log.gz").write_bytes(gzip.compress(segment(f).read_bytes())),
    ".": lambda f, out: shutil.copytree(f / "base/5", out, dirs_exist_ok=True),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_cluster_in_a_wrapper_or_apart_is_one_line(notes, tmp_path, name):
    WRAPPERS[name](notes, tmp_path)
    assert seen(tmp_path, STRANGER)[1] == [
        f"{name}: PostgreSQL is read only as a whole data folder on disk; scan that"
    ]


def test_two_clusters_and_a_log_behind_a_link(notes, copy, tmp_path):
    (copy / "pg_wal").rename(tmp_path / "log")
    (copy / "pg_wal").symlink_to(tmp_path / "log")
    shutil.copytree(notes, tmp_path / "old/base")
    found, stranger = es.scan(tmp_path, values=[STORED[4], STRANGER]).results
    assert {finding.store_path for finding in found.findings} == {"data", "old/base"}
    assert stranger.verdict == "absent"


def test_a_literal_search_gives_no_all_clear(notes):
    report = es.scan(notes, values=[MAILS[0], STRANGER], literal=True)
    assert ([result.verdict for result in report.results], len(report.unread)) == (
        ["PRESENT", "inconclusive"],
        1,
    )


def test_a_cluster_in_an_unknown_wrapper(tmp_path):
    (tmp_path / "disk.img").write_bytes(b"a file system" + joined(new_cluster().data / "global"))
    assert any("disk.img: PostgreSQL is read only" in line for line in seen(tmp_path, STRANGER)[1])


def test_seeded_damage_to_a_table_is_always_noticed(copy):
    for seed in range(8):
        rng = random.Random(seed)
        path = rng.choice(user_files(copy))
        original = path.read_bytes()
        path.write_bytes(damaged := mutate(rng, original))
        assert damaged == original or any("damaged" in line for line in seen(copy, STRANGER)[1]), seed
        path.write_bytes(original)


def test_fuzzing():
    new_cluster()
    subprocess.run([sys.executable, ROOT / "tests/fuzz.py", "postgres", "2"], check=True)


def test_a_value_past_the_limit_is_no_all_clear(notes, monkeypatch):
    monkeypatch.setattr(es, "LONGEST_DATUM", 4000)
    assert ".: PostgreSQL: a value is over 0 MB" in seen(notes, STRANGER)[1]


TYPED = {
    "5839201746": """jsonb: '{"a": "b", "telegram_id": 5839201746}'""",
    "4915112340000": "numeric(15, 2): 4915112340000",
    "8949020000123456789012": "numeric: 8949020000123456789012",
    "8949020000123456789013": """jsonb: '{"iccid": 8949020000123456789013}'""",
    "31415926535" * 30: f"numeric: {'31415926535' * 30}",
    "4915112349876": "numeric(90, 70): 4915112349876",
    "52.5200081": "numeric: 52.5200081",
    "7155550132": "numeric[]: '{1, 7155550132}'",
    "203.0.113.77": "inet: '203.0.113.77'",
    "2001:db8::7:77": "inet[]: '{2001:db8::7:77}'",
}


@pytest.mark.parametrize("then", ["", "DELETE FROM t WHERE id = 0; VACUUM t"], ids=["live", "freed"])
def test_numbers_and_addresses_that_are_not_kept_as_text(tmp_path, then):
    cluster, (types, values) = new_cluster(), zip(*(one.split(": ", 1) for one in TYPED.values()))
    columns = ", ".join(f"c{n} {type}" for n, type in enumerate(types))
    rows = f"INSERT INTO t VALUES (1); INSERT INTO t VALUES (0, {', '.join(values)});"
    cluster.session(f"CREATE TABLE t (id int, {columns}); {rows} {then}")
    wheres, _ = seen(cluster.slim(tmp_path), *TYPED, "5839201747", "203.0.113.78")
    expected = {"table t, WAL", "table t, free space" if then else "table t, live row"}
    assert wheres == [expected] * len(TYPED) + [set(), set()]


@pytest.mark.parametrize("version", ["newest", "oldest"])
def test_a_value_ends_where_its_column_does(tmp_path, version):
    cluster, long = new_cluster(version), english(random.Random(0), 9000)
    cluster.session(f"""
        CREATE TABLE t (flag bool, gone int8, nothing text, owner text PRIMARY KEY, id uuid, about jsonb);
        INSERT INTO t VALUES (true, 1, NULL, 'user_410', '{uuid.uuid4()}', '{{"a": "user_420", "b": "x"}}'),
            (true, 1, 'a', 'user_430', NULL, '{{"a": "user_440", "text": "{long}"}}');
        ALTER TABLE t DROP gone; CHECKPOINT; INSERT INTO t (owner) VALUES ('user_450')""")
    ids = [f"user_4{n}{end}" for end in ("0", "") for n in range(1, 6)]
    folder = cluster.slim(tmp_path) if version == "newest" else cluster.data
    wheres, unread = seen(folder, *(es.Value(id, es.ID) for id in ids))
    assert all("table t, live row" in where for where in wheres[:5])
    assert (wheres[5:], unread) == ([set()] * 5, [])


@pytest.mark.parametrize("keep", ["", "strip"])
def test_a_name_in_a_tsvector_is_never_absent(tmp_path, keep):
    cluster = new_cluster()
    texts = ["We met Mary Harding, and later talked about invoices with Tobias", "Wrenfield came on Monday"]
    rows = ", ".join(f"({keep}(to_tsvector('english', '{text}')))" for text in texts)
    cluster.session(f"CREATE TABLE t (words tsvector); INSERT INTO t VALUES {rows}")
    names = ["Mary Harding", "Tobias Wrenfield", "Tobias Harding"]
    reading = read(cluster.slim(tmp_path), *(es.Value(name, es.NAME) for name in names))
    doubted = {gap.needle for gap in reading.gaps} | {needle for needle, _ in reading.hits}
    assert doubted == ({0, 2} if keep else {0})


@pytest.mark.parametrize("sizes, tables", [(range(50, 300), {"t"}), ([64], set())], ids=["sealed", "hashes"])
def test_an_encrypted_column_is_a_gap_and_one_of_hashes_is_none(sizes, tables):
    rng, cluster = random.Random(0), new_cluster()
    rows = insert("t", [f"\\x{rng.randbytes(rng.choice(sizes)).hex()}" for _ in range(300)])
    cluster.session(f"CREATE TABLE t (id int, body bytea); CREATE INDEX ON t (body); {rows} ANALYZE t;")
    gaps = read(cluster.data, "nobody.at.all@example.net").gaps
    assert ({gap.table for gap in gaps} - {""}, bool(gaps)) == (tables, bool(tables))
