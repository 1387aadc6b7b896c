"""SQLite: page breaks, free pages, logs, and full-text indexes."""

import bz2
import gzip
import json
import random
import shutil
import sqlite3
import struct
import zlib

import pytest
from support import (
    MAIL,
    NAME,
    WORDS,
    assert_only_finds,
    database,
    prose,
    read,
    tarred,
    verdict,
    verdict_on,
    with_links,
)

import erasure_selfcheck as es

PHRASE = "chronic velikosis of the dural gland"
STATES = {
    "live": [],
    "deleted": [],
    "wal live": ["journal_mode=WAL"],
    "wal deleted": ["journal_mode=WAL", "secure_delete=ON"],
    "journal deleted": ["journal_mode=PERSIST", "secure_delete=ON"],
}


def build(folder, row, *pragmas, delete=False, schema="t(x)"):
    """Copy the files as a running application has them into folder/store."""
    (folder / "work").mkdir()
    with database(folder / "work/m.db", *pragmas) as db:
        db.execute(f"CREATE TABLE {schema}")
        db.executemany("INSERT INTO t VALUES (?)", [["first"], [row], ["last"]])
        if delete:  # the first page to be freed becomes the free list, which overwrites its start
            db.executescript("CREATE TABLE spare(x); DROP TABLE spare" * (delete == "whole"))
            db.execute("DELETE FROM t WHERE x = ?", [row])
        return shutil.copytree(folder / "work", folder / "store")


def straddling(rng, data, size, pages_from_end):
    """At this length the last overflow page is full, so breaks fall at known places."""
    after = pages_from_end * (size - 4) - rng.randrange(3, len(data) - 3)
    return (
        prose(rng, 3 * (size - 4) + size // 4 - len(data) - after).encode()
        + data
        + prose(rng, after).encode()
    )


def places(folder, needle):
    return {(place.file, place.table, place.live, place.kind) for place in read(folder, needle).places(0)}


@pytest.mark.parametrize("page", [1, 2, 3])
@pytest.mark.parametrize("size", [512, 4096, 65536])
@pytest.mark.parametrize("state", STATES)
def test_a_value_across_a_page_break(tmp_path, state, size, page):
    rng = random.Random(f"{state}{size}{page}")
    data = rng.choice([NAME.encode(), json.dumps(NAME)[1:-1].encode(), NAME.encode("utf-16-le")])
    row = straddling(rng, data, size, page)
    delete = "deleted" in state and ("whole" if page == 3 else True)
    store = build(tmp_path, row, f"page_size={size}", *STATES[state], delete=delete)
    assert not any(data in path.read_bytes() for path in store.iterdir())
    assert_only_finds(store, NAME)
    file = {"wal": "m.db-wal", "journal": "m.db-journal"}.get(state.split()[0], "m.db")
    assert (file, "live" in state) in {(file, live) for file, _, live, _ in places(store, NAME)}


@pytest.mark.parametrize("state", ["wal deleted", "journal deleted"])
@pytest.mark.parametrize("wrap", [bytes, lambda data: gzip.compress(tarred(data, "m.db-journal"))])
def test_a_log_without_its_database(tmp_path, state, wrap):
    row = straddling(random.Random(0), MAIL.encode(), 1024, 2)
    store = build(tmp_path, row, "page_size=1024", *STATES[state], delete=True)
    (store / "m.db").unlink()
    log = next(path for path in store.iterdir() if not path.name.endswith("shm"))
    log.write_bytes(wrap(log.read_bytes()))
    assert_only_finds(store, MAIL, cut=True)


@pytest.mark.parametrize("state", STATES)
def test_a_vector_and_a_compressed_blob_over_several_pages(tmp_path, state):
    rng = random.Random(0)
    vector = [rng.gauss(0, 1) for _ in range(48)]
    blob = zlib.compress(rng.randbytes(3000).hex().encode() + f" {MAIL} ".encode())
    row = bytes(400) + struct.pack("<48d", *vector) + bytes(600) + blob
    store = build(tmp_path, row, "page_size=512", *STATES[state], delete="deleted" in state)
    assert verdict(store, vector) == verdict(store, MAIL) == "PRESENT"


@pytest.mark.parametrize("schema", ["t(x PRIMARY KEY) WITHOUT ROWID", "t(x UNIQUE)"])
def test_long_keys(tmp_path, schema):
    for seed in range(8):
        rng, folder = random.Random(seed), tmp_path / str(seed)
        folder.mkdir()
        store = build(
            folder, f"{prose(rng, 20 + seed * 10)} {MAIL} {prose(rng, 900)}", "page_size=512", schema=schema
        )
        assert places(store, MAIL) == {("m.db", "t", True, "text")}


def test_the_table_and_state_of_a_hit(tmp_path):
    with database(tmp_path / "m.db", "encoding='UTF-16be'") as db:
        for table in ("kept", "erased", "dropped", "other"):
            db.execute(f"CREATE TABLE {table}(x)")
            db.executemany(
                f"INSERT INTO {table} VALUES (?)", [["a"], [f"to {MAIL * (table != 'other')}"], ["b"]]
            )
        db.executescript("DELETE FROM erased WHERE rowid = 2; DROP TABLE dropped")
    expected = {("kept", True), ("erased", False), (None, False)}
    assert {(table, live) for _, table, live, _ in places(tmp_path, MAIL)} == expected


def test_secure_delete_and_vacuum_clear(tmp_path):
    row = straddling(random.Random(0), MAIL.encode(), 4096, 1)
    assert verdict(build(tmp_path, row, "secure_delete=ON", delete=True), MAIL) == "absent"


def test_old_images_of_the_first_page_are_not_databases(tmp_path):
    with database(tmp_path / "m.db", "journal_mode=WAL") as db:
        for number in range(5):
            db.execute(f"CREATE TABLE t{number}(x)")
        assert verdict(shutil.copytree(tmp_path, tmp_path / "copy"), MAIL) == "absent"


def test_stale_copies_of_compressed_rows_are_no_gap(tmp_path):
    rng = random.Random(0)
    with database(tmp_path / "m.db") as db:
        db.execute("CREATE TABLE t(x)")
        db.executemany(
            "INSERT INTO t VALUES (?)", ([zlib.compress(prose(rng, 900).encode())] for _ in range(40))
        )
    assert verdict(tmp_path, MAIL) == "absent"


@pytest.mark.parametrize("seed", range(20))
def test_bytes_put_anywhere_in_a_database_are_found(tmp_path, seed):
    rng = random.Random(seed)
    data = (build(tmp_path, prose(rng, 9000)) / "m.db").read_bytes()
    at = rng.choice([rng.randrange(len(data)), rng.randrange(1, 5) * 4096 - 9])
    assert (
        verdict_on(tmp_path / "store", data[:at] + MAIL.encode() + data[at + len(MAIL) :], MAIL, "m.db")
        == "PRESENT"
    )


@pytest.mark.parametrize(
    "damage", [lambda d: d[:-4096], lambda d: d[:-1], lambda d: d[:4096] + bytes(len(d) - 4096)]
)
@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_a_damaged_database_is_no_verdict(tmp_path, damage, wrap):
    store = build(tmp_path, "x" * 20_000, delete=True)
    assert verdict_on(store, wrap(damage((store / "m.db").read_bytes())), MAIL, "m.db") == "inconclusive"


# ---- FTS5


def index(folder, value, options, *after, rows=300, pragmas=()):
    rng = random.Random(0)
    texts = [f"{prose(rng, 60)} {rng.randrange(10**6)}" for _ in range(rows)]
    texts[rows // 2] = f"{prose(rng, 20)} {value} {prose(rng, 20)}"
    with database(folder / "m.db", *pragmas) as db:
        db.execute(f"CREATE VIRTUAL TABLE m USING fts5(title, body, content='', {options})")
        db.execute("BEGIN")
        db.executemany("INSERT INTO m(rowid, title, body) VALUES (?, 'a title', ?)", enumerate(texts, 1))
        db.execute("COMMIT")
        db.execute(
            "INSERT INTO m(m, rowid, title, body) VALUES ('delete', ?, 'a title', ?)",
            [rows // 2 + 1, texts[rows // 2]],
        )
        for statement in after:
            db.execute(statement)
        return shutil.copytree(folder, folder / "copy")


OPTIMIZE = "INSERT INTO m(m) VALUES ('optimize')"
TOKENIZERS = ["trigram", "'trigram case_sensitive 1'", "unicode61", "'porter unicode61'", "ascii"]


@pytest.mark.parametrize("size", [512, 4096])
@pytest.mark.parametrize("value", [PHRASE, NAME, MAIL])
@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_an_index_spells_out_a_deleted_row(tmp_path, tokenizer, value, size):
    store = index(tmp_path, value, f"prefix=2, tokenize={tokenizer}", "VACUUM", pragmas=[f"page_size={size}"])
    assert_only_finds(store, value)
    assert ("m.db", "m", None, "index") in places(store, value)


@pytest.mark.parametrize("tokenizer", ["trigram", "unicode61"])
@pytest.mark.parametrize(
    "after, pragmas, expected",
    [
        ([OPTIMIZE, "VACUUM"], [], "absent"),
        ([OPTIMIZE], ["secure_delete=ON", "journal_mode=WAL"], "PRESENT"),
        (["DROP TABLE m"], [], "PRESENT"),
        (["DROP TABLE m"], ["page_size=1024", "secure_delete=ON", "journal_mode=WAL"], "PRESENT"),
    ],
)
def test_index_pages_among_leftover_bytes(tmp_path, tokenizer, after, pragmas, expected):
    store = index(tmp_path, PHRASE, f"tokenize={tokenizer}", *after, rows=2000, pragmas=pragmas)
    assert verdict(store, PHRASE) == expected


def test_every_row_is_found_with_tiny_leaves_and_a_half_finished_merge(tmp_path):
    rng = random.Random(0)
    texts = [f"{prose(rng, 40)} {rng.randrange(10**9)} the the the the" for _ in range(240)]
    with database(tmp_path / "m.db", "secure_delete=ON") as db:
        db.execute("CREATE VIRTUAL TABLE m USING fts5(x, content='', tokenize=trigram)")
        db.execute("INSERT INTO m(m, rank) VALUES ('pgsz', 64), ('automerge', 0)")
        for start in range(0, 240, 60):
            rows = [(row * 1000, texts[row]) for row in range(start, start + 60)]
            db.execute("BEGIN")
            db.executemany("INSERT INTO m(rowid, x) VALUES (?, ?)", rows)
            db.execute("COMMIT")
        db.executescript("INSERT INTO m(m, rank) VALUES ('merge', 200); VACUUM")
        assert es.merging_segments(db.execute("SELECT block FROM m_data WHERE id = 10").fetchone()[0])
    assert {needle for needle, _ in read(tmp_path, *texts).hits} == set(range(240))


def test_two_texts_of_one_row_do_not_make_a_third(tmp_path):
    with database(tmp_path / "m.db") as db:
        db.executescript("""CREATE VIRTUAL TABLE m USING fts5(x); INSERT INTO m VALUES ('anna smith');
            UPDATE m SET x = 'boris jones'; VACUUM""")
    assert [verdict(tmp_path, name) for name in ("Anna Smith", "Anna Jones")] == ["PRESENT", "absent"]


@pytest.mark.parametrize("tokenizer", ["trigram", "unicode61"])
def test_a_name_inside_a_longer_term(tmp_path, tokenizer):
    assert verdict(index(tmp_path, "客户王伟来电", f"tokenize={tokenizer}", "VACUUM"), "王伟") == "PRESENT"


@pytest.mark.parametrize(
    "script",
    [
        "CREATE VIRTUAL TABLE m USING fts4(x)",
        "CREATE VIRTUAL TABLE m USING fts5(x, detail=none)",
        "CREATE VIRTUAL TABLE m USING fts5(x); INSERT INTO m VALUES ('a b c');"
        "UPDATE m_data SET block = x'0000ffff00' WHERE id > 10",
        "CREATE VIRTUAL TABLE m USING fts5(x, tokenize=ascii); PRAGMA writable_schema=ON;"
        "UPDATE sqlite_master SET sql = replace(sql, 'ascii', 'jieba')",
    ],
)
def test_an_index_that_is_not_decoded_is_no_verdict(tmp_path, script):
    with database(tmp_path / "m.db") as db:
        db.executescript(script)
    assert verdict(tmp_path, PHRASE) == "inconclusive"


def test_a_database_inside_a_backup(tmp_path):
    data = (index(tmp_path, PHRASE, "tokenize=trigram", "VACUUM") / "m.db").read_bytes()
    (tmp_path / "backup").mkdir()
    (tmp_path / "backup/b").write_bytes(gzip.compress(tarred(data, "data/m.db")))
    assert places(tmp_path / "backup", PHRASE) == {("b!data/m.db", "m", None, "index")}


@pytest.mark.parametrize("tokenizer", ["trigram", "unicode61"])
@pytest.mark.parametrize(
    "stored, value",
    [
        (json.dumps(NAME), NAME),
        (MAIL.replace("@", "%40"), MAIL),
        ("Dora\nVelikan", "Dora Velikan"),
        ("Zoe Muller", "Zoë Müller"),
        ("(202) 555-0143", "+12025550143"),
        ("202-555-0143", "+1 202 555 0143"),
        ("2025550143", "+1 202 555 0143"),
        ("020 7946 0958", "+44 20 7946 0958"),
        ("0301234567", "+49 30 1234567"),
        ("Dora  Velikan", "Dora Velikan"),
        (f"邮箱是{MAIL}谢谢", MAIL),
    ],
)
def test_an_index_of_escaped_or_run_on_text(tmp_path, tokenizer, stored, value):
    assert verdict(index(tmp_path, stored, f"tokenize={tokenizer}", "VACUUM"), value) == "PRESENT"


def test_a_dropped_index_beside_one_with_another_tokenizer(tmp_path):
    store = index(
        tmp_path, PHRASE, "tokenize=trigram", "CREATE VIRTUAL TABLE o USING fts5(x)", "DROP TABLE m"
    )
    assert verdict(store, PHRASE) == "PRESENT"


@pytest.mark.parametrize("order", [1, -1])
def test_a_database_and_its_log_in_one_archive(tmp_path, order):
    """The row's start is only in the journal, and its overflow page only in the database."""
    row = straddling(random.Random(0), MAIL.encode(), 4096, 3)
    store = build(tmp_path, row, "journal_mode=PERSIST", delete="whole")
    data = bytearray((store / "m.db").read_bytes())
    data[4096 + 8 : 8192] = (
        data[4096 + 8 : 8192].replace(row[:40], bytes(40)).replace(MAIL[:3].encode(), b"---")
    )
    members = [tarred(bytes(data), "m.db"), tarred((store / "m.db-journal").read_bytes(), "m.db-journal")]
    (tmp_path / "backup").mkdir()
    assert verdict_on(tmp_path / "backup", b"".join(members[::order]), MAIL) == "PRESENT"


@with_links
def test_a_linked_database_is_read_with_its_log(tmp_path):
    store = build(tmp_path, MAIL, "journal_mode=WAL")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/app.db").symlink_to(store / "m.db")
    assert ("app.db-wal", "t", True, "text") in places(tmp_path / "links", MAIL)


def test_a_named_database_is_read_with_its_log(tmp_path):
    store = build(tmp_path, MAIL, "journal_mode=WAL")
    assert es.scan(store / "m.db", values=MAIL).results[0].findings[0].records


def test_a_database_that_lost_only_free_pages_is_cut_off(tmp_path):
    store = build(tmp_path, "x" * 20_000 + MAIL, delete=True)
    assert verdict_on(store, (store / "m.db").read_bytes()[:-4096], MAIL, "m.db") == "inconclusive"


def test_a_log_past_the_limit_is_no_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr(es, "MAX_LOG_PAGES", 3)
    assert verdict(build(tmp_path, "a row", "journal_mode=WAL"), MAIL) == "inconclusive"


def test_uncommitted_and_superseded_frames_are_not_live(tmp_path):
    with database(tmp_path / "m.db", "journal_mode=WAL", "cache_size=1") as db:
        db.execute("CREATE TABLE t(x)")
        db.executemany("INSERT INTO t VALUES (?)", [["early"]] * 300)
        db.executescript(f"PRAGMA wal_checkpoint(RESTART); INSERT INTO t VALUES ('{MAIL}'); BEGIN")
        db.executemany("INSERT INTO t VALUES (?)", [[NAME * 20]] * 200)
        store = shutil.copytree(tmp_path, tmp_path / "copy")
    assert ("m.db-wal", "t", True, "text") in places(store, MAIL)
    assert {live for _, _, live, _ in places(store, NAME)} == {False}


@pytest.mark.parametrize("pack, delete", [(zlib.compress, False), (bz2.compress, True)])
def test_a_cut_off_blob_that_could_not_be_searched_is_no_verdict(tmp_path, pack, delete):
    row = bytes(9) + pack(prose(random.Random(0), 3000).encode())[:-30]
    assert verdict(build(tmp_path, row, delete=delete), MAIL) == "inconclusive"


def test_what_follows_a_row_on_its_last_overflow_page(tmp_path):
    data, packed = (build(tmp_path, "x" * 4200) / "m.db").read_bytes(), zlib.compress(MAIL.encode())
    assert data.endswith(bytes(99))
    assert verdict_on(tmp_path / "store", data[: -len(packed)] + packed, MAIL, "m.db") == "PRESENT"


@pytest.mark.parametrize("number", [2, 3, 999], ids=["a table's page", "a loop", "missing"])
def test_an_overflow_chain_that_leads_astray(tmp_path, number):
    data = (build(tmp_path, "x" * 9000) / "m.db").read_bytes()
    damaged = data[:8192] + struct.pack(">I", number) + data[8196:]
    assert verdict_on(tmp_path / "store", damaged, MAIL, "m.db") == "inconclusive"


@pytest.mark.parametrize("rows", [1, 900])
def test_a_table_or_row_larger_than_a_chunk(tmp_path, rows):
    with database(tmp_path / "m.db") as db:
        db.execute("CREATE TABLE t(x)")
        db.execute("INSERT INTO t VALUES (?)", [zlib.compress(MAIL.encode())])
        db.executemany("INSERT INTO t VALUES (?)", [["x " * (450_000 // rows)]] * rows)
    assert verdict(tmp_path, MAIL) == "PRESENT"


def test_a_name_inside_a_term_of_a_dropped_index(tmp_path):
    """The term shares a prefix with the one before it, so the name is not whole in the file."""
    store = index(tmp_path, "王一 王伟来电", "tokenize=unicode61", "DROP TABLE m")
    assert "王伟".encode() not in (store / "m.db").read_bytes()
    assert verdict(store, "王伟") == "PRESENT"


def postings_of(leaves):
    """Feed (segment, number, leaf) to an index that looks for one phrase."""
    index = es.Postings([phrase := es.Phrase(0, (b"aa", b"zz"), True, False)], es.spooled())
    for segment, number, leaf in leaves:
        index.add(es.Place("m.db"), segment, number, leaf, segment)
    with index.spool:
        return any(index.starts_of(phrase))


def test_a_phrase_that_is_partly_in_freed_leaves():
    def leaf(term, doclist):
        body = b"\x030" + term + doclist
        return struct.pack(">HH", 0, 4 + len(body)) + body + b"\4"

    first, second = leaf(b"aa", b"\7\2\2"), leaf(b"zz", b"\7\2\3")  # row 7, positions 0 and 1
    assert not postings_of([(1, 1, first), (2, 1, second)])
    assert postings_of([(es.CARVED, 1, first), (2, 1, second)])
    rest, other = struct.pack(">HH", 4, 7) + b"\7\2\3", struct.pack(">HH", 0, 6) + b"\x09\x7f"
    carved = [(1, first), (2, leaf(b"zz", b"")), (3, other), (3, rest)]  # two rivals for leaf 3
    assert postings_of([(es.CARVED, *item) for item in carved])


def test_a_row_larger_than_a_chunk_is_joined_across_its_pages(tmp_path):
    row = bytes(4092 * 150) + straddling(random.Random(0), MAIL.encode(), 4096, 1)
    store = build(tmp_path, row, "page_size=4096")
    assert MAIL.encode() not in (store / "m.db").read_bytes()
    assert places(store, MAIL) == {("m.db", "t", True, "text")}


def test_the_only_row_of_a_64k_page_is_joined_after_its_delete(tmp_path):
    with database(tmp_path / "m.db", "page_size=65536") as db:
        db.execute("CREATE TABLE t(x)")
        db.execute("INSERT INTO t VALUES (?)", [straddling(random.Random(0), MAIL.encode(), 65536, 3)])
        db.executescript("CREATE TABLE spare(x); DROP TABLE spare; DELETE FROM t WHERE rowid = 1")
    assert MAIL.encode() not in (tmp_path / "m.db").read_bytes()
    assert_only_finds(tmp_path, MAIL, cut=True)


@pytest.mark.parametrize("pack, size", [(bz2.compress, 100), (zlib.compress, 2500)])
def test_a_remnant_that_was_not_read_or_may_go_on_stays_a_gap_beside_another_database(tmp_path, pack, size):
    """bz2 yields nothing of a broken block, and a stream in an overflow chain may go on anywhere."""
    blob = pack(random.Random(0).randbytes(size).hex().encode())[:-20] + b"\xff" * 40
    store = build(tmp_path, bytes(20) + blob, "page_size=1024", delete="whole")
    with database(store / "z.db") as db:
        db.execute("CREATE TABLE t(x)")
    assert verdict(store, MAIL) == "inconclusive"


def test_a_phrase_in_a_later_column_of_an_index(tmp_path):
    with database(tmp_path / "m.db") as db:
        db.execute("CREATE VIRTUAL TABLE f USING fts5(a, b, content='')")
        db.execute("INSERT INTO f VALUES ('0 1 2 3 4 5 6 7 8 9 dural', ?)", [PHRASE])
    assert_only_finds(tmp_path, PHRASE)


def test_fts4_is_not_taken_for_fts5_beside_a_table_named_like_its_data(tmp_path):
    with database(tmp_path / "m.db") as db:
        db.executescript("CREATE VIRTUAL TABLE f USING fts4(x); CREATE TABLE f_data(x)")
    assert verdict(tmp_path, PHRASE) == "inconclusive"


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_a_live_row_is_named_by_its_rowid(tmp_path, mode):
    rng = random.Random(0)
    rows = {rowid: prose(rng, 300) for rowid in range(1, 9000, 3)}
    rows |= {7: NAME, 8000: NAME, 6001: gzip.compress(f"{prose(rng, 30_000)} {MAIL}".encode())}
    with database(tmp_path / "m.db", f"journal_mode={mode}") as db:
        db.execute("CREATE TABLE t(x)")
        db.executemany("INSERT INTO t(rowid, x) VALUES (?, ?)", rows.items())
        db.execute("CREATE TABLE keyed(x PRIMARY KEY) WITHOUT ROWID")
        db.execute("INSERT INTO keyed VALUES (?)", [PHRASE])
        store = shutil.copytree(tmp_path, tmp_path / "copy")
    results = es.scan(store, values=[NAME, MAIL, PHRASE]).results
    assert [{f.row for f in result.findings if f.live} for result in results] == [{7}, {6001}, {None}]


@pytest.mark.parametrize("tokenizer", ["[trigram]", "`trigram`", '"trigram"', "[porter ascii]"])
def test_every_way_to_quote_a_tokenizer(tmp_path, tokenizer):
    assert_only_finds(index(tmp_path, PHRASE, f"tokenize={tokenizer}", "VACUUM"), PHRASE)


@pytest.mark.parametrize(
    "schema", ["terms(term TEXT PRIMARY KEY, ids)", "p(w, d)", "k(word, n, UNIQUE(word, n))"]
)
@pytest.mark.parametrize("surname", ["brandvolden", "brandvold"], ids=["whole", "stemmed"])
def test_a_keyword_index_with_a_row_for_each_word(tmp_path, schema, surname):
    words = ["tobiah", "ottilie", *WORDS, surname, *map(str, range(3000))]
    with database(tmp_path / "m.db") as db:
        db.execute(f"CREATE TABLE {schema}")
        db.executemany(f"INSERT INTO {schema.partition('(')[0]} VALUES (?, 'of a document')", zip(words))
    assert verdict(tmp_path, "Ottilie Brandvolden") == "inconclusive"
    assert verdict(tmp_path, "Ottilie Quenneville") == "absent"


def jsonb(vector):
    """As SQLite 3.45 and later write it."""
    texts = [json.dumps(number).encode() for number in vector]
    kinds = [5 if isinstance(number, float) else 3 for number in vector]
    heads = [[len(t) << 4 | k] if len(t) < 12 else [0xC0 | k, len(t)] for t, k in zip(texts, kinds)]
    body = b"".join(bytes(head) + text for head, text in zip(heads, texts))
    return b"\xdb" + struct.pack(">H", len(body)) + body


@pytest.mark.parametrize("digits", [3, 6, 17])
@pytest.mark.parametrize("delete", [False, True])
def test_a_vector_in_jsonb(tmp_path, digits, delete):
    rng = random.Random(digits)
    vector, other = ([round(rng.gauss(0, 0.1), digits) for _ in range(384)] + [0, 1e-05] for _ in "ab")
    if sqlite3.sqlite_version_info >= (3, 45):
        with database(":memory:") as db:
            assert db.execute("SELECT jsonb(?)", [json.dumps(vector)]).fetchone() == (jsonb(vector),)
    store = build(tmp_path, jsonb(vector), delete=delete)
    assert (verdict(store, vector), verdict(store, other)) == ("PRESENT", "absent")


@pytest.mark.parametrize(
    "name, head",
    [
        ("m.db-journal", b""),
        ("m.db-journal", es.JOURNAL_MAGIC + bytes(12) + struct.pack(">II", 512, 4096)),
        ("m.db-wal", es.WAL_MAGIC[0] + struct.pack(">II", 3007000, 1024)),
    ],
    ids=["a user's own text", "a journal's header", "another page size"],
)
def test_the_bytes_of_a_log_that_are_in_no_page(tmp_path, name, head):
    store, escaped = build(tmp_path, "a row"), json.dumps(MAIL[:14] + "é").encode()
    assert verdict_on(store, head + escaped, MAIL[:14] + "é", name) == "PRESENT"


def test_a_journal_with_several_headers(tmp_path):
    """A transaction that is larger than the cache syncs its journal, and goes on behind a new header."""
    rng = random.Random(0)
    pragmas = ["journal_mode=PERSIST", "secure_delete=ON", "synchronous=FULL", "cache_size=1"]
    with database(tmp_path / "m.db", *pragmas) as db:
        db.execute("CREATE TABLE t(x)")
        db.execute("INSERT INTO t VALUES (?), (?)", ["x" * 300_000, straddling(rng, MAIL.encode(), 4096, 1)])
        db.execute("DELETE FROM t WHERE rowid > 0")
    journal = (tmp_path / "m.db-journal").read_bytes()
    assert journal.count(es.JOURNAL_MAGIC) > 1 and MAIL.encode() not in journal
    assert verdict(tmp_path, MAIL) == "PRESENT"


def test_a_keyword_index_that_starts_with_numbers(tmp_path):
    words = [*map(str, range(99)), "dora", *(f"m{n}" for n in range(3000)), "velikan"]
    with database(tmp_path / "m.db") as db:
        db.execute("CREATE TABLE postings(term TEXT PRIMARY KEY, ids) WITHOUT ROWID")
        db.executemany("INSERT INTO postings VALUES (?, 1)", zip(words))
    assert verdict(tmp_path, "Dora Velikan") == "inconclusive"


@pytest.mark.parametrize("rows", [2, 3, 8])
@pytest.mark.parametrize("tokenizer", ["trigram", "unicode61"])
def test_a_freed_leaf_in_a_page_that_the_index_still_uses(tmp_path, tokenizer, rows):
    assert_only_finds(index(tmp_path, PHRASE, f"tokenize={tokenizer}", OPTIMIZE, rows=rows), PHRASE)


@pytest.mark.parametrize("tokenizer", ["trigram", "unicode61"])
def test_the_positions_of_a_deleted_row_outweigh_its_marks(tmp_path, tokenizer):
    store = index(tmp_path, "Dora Velikan met Boris Jones", f"tokenize={tokenizer}", "VACUUM")
    assert [verdict(store, name) for name in ("Dora Velikan", "Boris Velikan")] == ["PRESENT", "absent"]
