"""SQLite: the census of owners, and which rows go."""

import random
import sqlite3
from contextlib import closing

import pytest
from cleaning import run_patched
from people import HER, HER_MAIL, HER_NAME, HIM, build, column, kept, named, removed, scanned, uid, write

import erasure_selfcheck as es

USERS = (
    "CREATE TABLE users(id INTEGER PRIMARY KEY, name, email); INSERT INTO users VALUES (1, 'Bo', 'bo@x.org');"
)


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


def table(name, columns, *rows):
    return (
        f"CREATE TABLE {name}({columns}); INSERT INTO {name} VALUES {', '.join(f'({row})' for row in rows)};"
    )


def accounts(*ids):
    return table("users", "id PRIMARY KEY, email", *(f"{id}, 'u{n}@x.org'" for n, id in enumerate(ids)))


def notes(columns, *rows):
    return table("notes", columns, *rows)


SAFE, MAY, BY_RECORD = es.SAFE_TO_REMOVE, es.REMOVABLE, es.BY_RECORD
CHATS = table("chats", "id INTEGER PRIMARY KEY, user_id", "1, 1", "2, 9")
# A database -> the rowids of its table `notes` that are counted, and what --remove can do with them.
CENSUS = {
    "owner": (
        USERS + notes("user_id", "1", "9", "NULL", "''", "0", "-1", "'system'", "'1'", "1.0"),
        {2: SAFE},
    ),
    "camel": (table("auth_user", "id", "1") + notes("userId", "1", "9"), {2: SAFE}),
    "owner_id": (USERS + notes("owner_id", "1", "9"), {2: SAFE}),
    "uuid": (
        accounts(f"'{uid(1)}'")
        + notes(
            "user_id",
            f"'{uid(1).upper()}'",
            f"x'{uid(1).replace('-', '')}'",
            f"'shared-{uid(3)}'",
            f"'{uid(2)}'",
        ),
        {4: SAFE},
    ),
    "by address": (
        accounts("'ann'", "'bo'") + notes("user_id", "'ann'", "'BO'", "'u1@x.org'", "'cy'", "'guest'"),
        {4: SAFE},
    ),
    "elsewhere": (USERS + notes("user_id", "555", "556"), {1: BY_RECORD, 2: BY_RECORD}),
    "all lead elsewhere": (USERS + notes("user_id", *map(str, range(500, 540))), {}),
    "one in common by chance": (
        accounts(*range(1, 51)) + notes("user_id", *map(str, range(50, 100))),
        {},
    ),
    "most are gone": (
        accounts(1, 2) + notes("user_id", *map(str, range(1, 31))),
        dict.fromkeys(range(3, 31), SAFE),
    ),
    "no users": (notes("user_id", "1", "9"), {}),
    "join table": (table("group_user", "id, user_id", "1, 5") + notes("user_id", "1", "9"), {}),
    "cascade": (CHATS + notes("c REFERENCES chats ON DELETE CASCADE", "1", "7", "0"), {2: SAFE}),
    "no action": (CHATS + notes("c REFERENCES chats(id)", "1", "7"), {2: MAY}),
    "set null": (CHATS + notes("c REFERENCES chats ON DELETE SET NULL", "1", "7"), {}),
    "undeclared": (CHATS + notes("chat_id", "1", "7"), {}),
    "inherited": (USERS + CHATS + notes("chat_id", "1", "2"), {2: MAY}),
    "has an owner": (
        USERS + CHATS + notes("user_id, c REFERENCES chats ON DELETE CASCADE", "1, 7", "1, 2", "9, 1"),
        {3: SAFE},
    ),
    "in a chat that stays": (USERS + CHATS + notes("chat_id, f REFERENCES chats", "1, 7"), {}),
    "two owners": (
        USERS + table("customers", "id", "1") + notes("user_id, customer_id", "1, 1", "1, 9"),
        {2: BY_RECORD},
    ),
    "marked": (
        notes(
            "deleted_at",
            "NULL",
            "1798701025.5",
            "'2026-12-01 10:00'",
            "0",
            "''",
            "'1970-01-01'",
            "'9999-12-31'",
        ),
        {2: SAFE, 3: SAFE},
    ),
    "flag": (notes("isDeleted, status", "0, 'open'", "1, 'open'", "'false', 'deleted'"), {2: SAFE, 3: SAFE}),
    "a count": (notes("added, deleted", "3, 1", "5, 40"), {}),
    "trash bin": (USERS + notes("user_id, deleted", "1, 1", "9, 1"), {2: SAFE}),
    "trash without users": (notes("user_id, deleted", "1, 1", "1, 0", "9, 1"), {3: SAFE}),
    "marked account": (table("users", "id, deleted", "1, 0", "2, 1") + notes("user_id", "1", "2"), {2: SAFE}),
    "marked product": (
        table("products", "id PRIMARY KEY, deleted", "1, 1") + notes("p REFERENCES products", "1"),
        {},
    ),
    "changed by": (
        table("users", "id PRIMARY KEY, deleted", "1, 1") + notes("changed_by REFERENCES users", "1"),
        {},
    ),
    "set null owner": (
        table("users", "id PRIMARY KEY, deleted", "1, 1")
        + notes("user_id REFERENCES users ON DELETE SET NULL", "1", "9"),
        {},
    ),
    "no account is left": ("CREATE TABLE users(id PRIMARY KEY);" + notes("user_id", "'ann'"), {1: BY_RECORD}),
    "only orphans": (CHATS + notes("c REFERENCES chats ON DELETE CASCADE", "7"), {1: SAFE}),
    "float": (USERS + notes("user_id", "1", "9.0"), {2: SAFE}),
    "its own key": (table("users", "user_id PRIMARY KEY", "1") + notes("user_id", "1", "9"), {2: SAFE}),
    "two keys": (table("users", "a, b, PRIMARY KEY (a, b)", "1, 1") + notes("user_id", "1", "9"), {}),
    "marked, by address": (
        table("users", "id, email, deleted", "1, 'a@x.org', 1") + notes("user_id", "'a@x.org'"),
        {1: SAFE},
    ),
    "not another's number": (
        table("users", "id, uid, deleted", "1, 2, 1", "2, 3, 0") + notes("user_id", "2"),
        {},
    ),
    "let go": (USERS + CHATS + notes("c REFERENCES chats ON DELETE SET NULL", "2"), {}),
    "nobody's trash": (
        notes("user_id, deleted", "NULL, 1", "NULL, 0", "'system', 1", "'system', 0"),
        {1: SAFE, 3: SAFE},
    ),
    "written by": (USERS + notes("created_by", "1", "9"), {}),
    "a library's": (
        table("history", "memory_id, old_memory, new_memory, event, is_deleted", "1, 2, 3, 4, 1"),
        {},
    ),
}


def test_the_census_of_owners(data):
    for name, (script, _) in CENSUS.items():
        build(data, script, name)
    result, census = scanned(data)
    counted = {name: {} for name in CENSUS}
    for finding in (f for f in census if f.table in ("notes", "history") and f.cause.startswith("records.")):
        counted[finding.file].update((int(record), finding.removal) for record in finding.records)
        assert finding.count == len(finding.records)
    assert counted == {name: expected for name, (_, expected) in CENSUS.items()}
    assert result.verdict == "inconclusive"


EVENTS = table("sessions", "user_id, id, PRIMARY KEY (user_id, id)", "'u1', 's'") + table(
    "events",
    "user_id, session_id, text, FOREIGN KEY (user_id, session_id) REFERENCES sessions ON DELETE CASCADE",
    *("'u1', 's', 'I have asthma'", f"'u2', 's', 'write to {HER_MAIL}'", "'u2', 's', 'I have asthma'"),
)


def test_an_address_shows_whose_the_orphans_are(data):
    build(data, EVENTS)
    result, census = scanned(data)
    assert (named(result.findings), census) == ({"app.db:events": {"2", "3"}}, [])
    assert {(f.cause, f.live) for f in result.findings} == {("records.ownerless", None)}
    assert es.scan(data, requests=[HIM, HER]).results[0].verdict == "absent"
    copy, report = removed(data, "app.db:events")
    assert (column(copy / "app.db", "SELECT rowid FROM events"), report.exit_code) == ([1], 0)


def test_a_row_of_somebody_who_stays_does_not_make_their_others_hers(data):
    rows = (f"1, '{HER_MAIL}'", "1, 'tea'", f"9, 'ta{HER_MAIL}'", "9, 'tea'")
    build(data, USERS + notes("user_id, text", *rows))
    result, census = scanned(data)
    assert (named(result.findings), named(census)) == ({"app.db:notes": {"1"}}, {"app.db:notes": {"3", "4"}})


def test_her_account_takes_its_rows_by_id_and_by_address(data):
    rows = ("2", f"'{HER_MAIL.upper()}'", "1")
    build(data, USERS + f"INSERT INTO users VALUES (2, 'M', '{HER_MAIL}');" + notes("user_id", *rows))
    assert list(kept(removed(data, "app.db:users")[1])) == ["app.db:users"]
    copy, report = removed(data, "app.db")
    assert column(copy / "app.db", "SELECT id FROM users UNION ALL SELECT user_id FROM notes") == [1, 1]
    assert report.exit_code == 0


def test_a_name_or_the_addresses_of_two_show_nothing(data):
    build(
        data, EVENTS + f"INSERT INTO events VALUES ('u2', 's', '{HIM['email']}'), ('u3', 's', '{HER_NAME}')"
    )
    report = es.scan(data, requests=[HER, HIM])
    assert named(report.results[0].findings) == {"app.db:events": {"2", "5"}}
    assert named(report.census.findings) == {"app.db:events": {"2", "3", "4", "5"}}
    assert scanned(data, accept="app.db:events=kept")[0].verdict == "accepted"


def test_a_short_id_counts_only_in_a_column_of_its_kind(data):
    build(data, USERS + notes("user_id", "1", "42") + table("orders", "customer_id", "42"))
    assert named(scanned(data, {**HER, "user id": "42"})[0].findings) == {"app.db:notes": {"2"}}
    reused = scanned(data, {**HER, "user id": "1"})[0].findings
    assert {(f.table, f.removal) for f in reused} == {("users", BY_RECORD), ("notes", BY_RECORD)}


def test_rows_in_a_log_and_without_a_rowid_are_named(data):
    path = build(
        data, "CREATE TABLE t(a, b, text, PRIMARY KEY (b, a)) WITHOUT ROWID; CREATE TABLE r(rowid, text)"
    )
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"""PRAGMA journal_mode = WAL; INSERT INTO r VALUES (2, '{HER_NAME}'), (1, 'Bo');
            INSERT INTO t VALUES (1, 'x', '{HER_NAME}'), (2, 'x', 'Bo')""")
        for suffix in ("", "-wal"):
            write(data.parent, f"stopped/app.db{suffix}", (data / f"app.db{suffix}").read_bytes())
    assert named(scanned(data.parent / "stopped")[0].findings) == {"app.db:t": {"'x',1"}, "app.db:r": {"1"}}
    copy, _ = removed(data.parent / "stopped", "app.db")
    assert column(copy / "app.db", "SELECT text FROM t UNION ALL SELECT text FROM r") == ["Bo", "Bo"]


def forum(rng):
    """A database, and for each table the texts that have to be left. One user is her, and two are gone."""
    ids = [f"'{uid(rng.random())}'" for _ in range(7)] if rng.random() < 0.5 else range(1, 8)
    her, *gone = rng.sample(list(ids), 3)
    action = rng.choice(["", "REFERENCES users", "REFERENCES users ON DELETE CASCADE"])
    users = [(id, HER_MAIL if id == her else f"u{n}@x.org") for n, id in enumerate(ids) if id not in gone]
    posts = [(n, id, rng.random() < 0.3) for n, id in enumerate([*ids, *rng.choices(ids, k=15)], 1)]
    replies = [(n, rng.choice(posts)[0], rng.choice(ids)) for n in range(1, 12)]
    going = {her, *gone}
    answered = {post for _, post, id in replies if id not in going}
    posts_left = [n for n, id, _ in posts if id not in going or n in answered]
    is_held = any(id == her and n in answered for n, id, _ in posts)
    script = (
        table("users", "id PRIMARY KEY, email", *(f"{id}, '{mail}'" for id, mail in users))
        + table("posts", f"id INTEGER PRIMARY KEY, user_id {action}, deleted, text",
                *(f"{n}, {id}, {trash:d}, '{rng.choice([HER_NAME, 'tea'])}'" for n, id, trash in posts))
        + table("replies", f"id PRIMARY KEY, post REFERENCES posts ON DELETE CASCADE, user_id {action}",
                *(f"{n}, {post}, {id}" for n, post, id in replies))
        + table("tags", "post REFERENCES posts ON DELETE CASCADE", *(n for n, _, _ in posts))
    )  # fmt: skip
    return script, {
        "email FROM users": [mail for id, mail in users if id != her or is_held],
        "id FROM posts": posts_left,
        "post FROM tags": posts_left,
        "id FROM replies": [n for n, _, id in replies if id not in going],
    }


def test_everybody_elses_rows_survive(tmp_path):
    rng, expected = random.Random(3), {}
    for number in range(40):
        script, expected[f"{number}.db"] = forum(rng)
        build(tmp_path / "data", script, f"{number}.db")
    copy, _ = removed(tmp_path / "data", "*:users", "*:posts", "*:replies")
    for name, left in expected.items():
        assert {what: column(copy / name, f"SELECT {what} ORDER BY rowid") for what in left} == left


def test_a_namesake_and_a_colleagues_chat_go_only_by_their_record(data):
    messages = table(
        "messages", "chat REFERENCES chats ON DELETE CASCADE, text", f"1, '{HER_NAME}'", "1, 'tea'"
    )
    chats = table("chats", "id INTEGER PRIMARY KEY, user_id, title", f"1, 1, '{HER_NAME}'")
    others = table("drafts", "user_id, text", f"1, '{HER_NAME}'")
    build(
        data,
        USERS + f"INSERT INTO users VALUES (2, '{HER_NAME}', 'other@x.org');" + chats + messages + others,
    )
    build(
        data,
        notes("user_id, email", f"'a1', '{HER_MAIL}'") + table("t", "user_id, x", f"'a2', '{HER_MAIL}'"),
        "b.db",
    )
    copy, report = removed(data, "*")
    assert kept(report).keys() == {
        "app.db:users",
        "app.db:chats",
        "app.db:messages",
        "app.db:drafts",
        "b.db:t",
    }
    assert column(copy / "b.db", "SELECT 1 FROM notes") == []
    copy, report = removed(data, "app.db:chats:1", "app.db:messages")
    assert column(copy / "app.db", "SELECT 1 FROM chats UNION ALL SELECT 1 FROM messages") == []
    assert (len(column(copy / "app.db", "SELECT 1 FROM users")), kept(report)) == (2, {})


@pytest.mark.parametrize(
    ("link", "accept"),
    [("REFERENCES notes", ()), ("REFERENCES notes ON DELETE SET NULL", ()), ("", ()),
     ("REFERENCES notes ON DELETE CASCADE", "app.db:invoices=the law")],
)  # fmt: skip
def test_a_row_that_others_depend_on_stays(data, link, accept):
    build(data, notes("id INTEGER PRIMARY KEY, text", f"1, '{HER_NAME}'", f"2, '{HER_NAME}'"))
    build(data, table("invoices", f"note_id {link}", "1"))
    copy, report = removed(data, "app.db:notes", accept=accept)
    assert list(kept(report)) == ["app.db:notes"]
    assert "depend on it" in kept(report)["app.db:notes"] and "invoices" in kept(report)["app.db:notes"]
    assert column(copy / "app.db", "SELECT id FROM notes JOIN invoices ON note_id = id") == [1]
    assert column(copy / "app.db", "SELECT id FROM notes") == [1]


def chats_without_cascade(data, link="REFERENCES chats"):
    build(data, table("chats", "id INTEGER PRIMARY KEY, title", f"1, '{HER_NAME}'", "2, 'Bees'"))
    build(data, table("turns", f"id INTEGER PRIMARY KEY, chat_id {link}", "1, 1", "2, 2"))
    build(data, table("texts", "turn_id, text", "1, 'Has asthma'", "2, 'Keeps bees'"))


def test_a_named_row_takes_its_dependents_from_the_tables_that_the_report_lists(data):
    chats_without_cascade(data)
    assert kept(removed(data, "app.db")[1])["app.db:chats"].endswith("their tables: texts, turns")
    copy, report = removed(data, "app.db:chats:1", "app.db:turns", "app.db:texts")
    assert kept(report) == {}
    everything = "SELECT title FROM chats UNION ALL SELECT id FROM turns UNION ALL SELECT text FROM texts"
    assert column(copy / "app.db", everything) == ["Bees", 2, "Keeps bees"]


@pytest.mark.parametrize(
    ("link", "places", "accept"),
    [
        ("", ["app.db:chats", "app.db:turns", "app.db:texts"], ()),
        ("", ["app.db:chats:1", "app.db:turns"], ()),
        ("", ["app.db:chats:1", "app.db"], ()),
        ("", ["app.db:*:*"], "app.db:texts=the law"),
        ("REFERENCES chats ON DELETE SET NULL", ["app.db:*:*"], ()),
    ],
)
def test_dependents_stay_unless_all_of_them_were_asked_for(data, link, places, accept):
    chats_without_cascade(data, link)
    copy, report = removed(data, *places, accept=accept)
    assert list(kept(report)) == ["app.db:chats"]
    assert column(copy / "app.db", "SELECT count(*) FROM chats, turns, texts") == [8]


def test_a_colleagues_reply_does_not_go_with_a_named_row(data):
    chats_without_cascade(data)
    build(data, USERS + table("replies", "chat_id, user_id", "1, 1"))
    copy, report = removed(data, "app.db:*:*")
    assert kept(report) == {"app.db:chats": "rows of table replies depend on it"}
    assert column(copy / "app.db", "SELECT count(*) FROM chats, turns, texts, replies") == [8]


def test_who_wrote_a_row_keeps_it_only_while_they_are_there(data):
    rows = (f"{id}, '{HER_NAME}'" for id in ("'admin'", "'bo'", "'gone'", "'system'"))
    build(data, accounts("'admin'", "'bo'") + notes("created_by, text", *rows))
    assert column(removed(data, "app.db")[0] / "app.db", "SELECT created_by FROM notes") == ["admin", "bo"]


def test_a_customer_is_not_removed_with_their_salesman(data):
    members = table("group_members", "id, user_id", "1, 1", "2, 9")
    build(data, USERS + members + table("customers", "id, user_id, name", "1, 1, 'Cy'", "2, 9, 'Di'"))
    removals = {f.table: (f.records, f.removal) for f in scanned(data)[1]}
    assert removals == {"customers": (("2",), BY_RECORD), "group_members": (("2",), SAFE)}


def test_a_row_that_holds_everybody_stays(data):
    build(data, notes("text", f"'{HER_MAIL} {' '.join(f'p{n}@example.org' for n in range(12))}'"))
    assert list(kept(removed(data, "app.db")[1])) == ["app.db:notes"]


INDEXES = {
    "external": "CREATE VIRTUAL TABLE words USING fts5(text, content=notes)",
    "external, old": "CREATE VIRTUAL TABLE words USING fts4(text, content=notes)",
    "own": """CREATE VIRTUAL TABLE words USING fts5(text);
        CREATE TRIGGER d AFTER DELETE ON notes BEGIN DELETE FROM words WHERE rowid = old.rowid; END""",
    "contentless": """CREATE VIRTUAL TABLE words USING fts5(text, content='');
        CREATE TRIGGER d AFTER DELETE ON notes BEGIN
        INSERT INTO words(words, rowid, text) VALUES ('delete', old.rowid, old.text); END""",
}
INDEXED = notes("text, deleted", f"'{HER_NAME}', 0", "'asthma', 1", "'tea', 0")
FILL = "; INSERT INTO words(rowid, text) SELECT rowid, text FROM notes;"


def test_index_entries_go_and_no_other_trigger_runs(data):
    audit = """CREATE TABLE audit(x);
        CREATE TRIGGER a BEFORE DELETE ON notes BEGIN INSERT INTO audit VALUES (old.text); END"""
    for name, index in INDEXES.items():
        build(data, INDEXED + index + FILL + audit, name)
    assert not [
        f for f in scanned(data)[0].findings if f.file == "external" and not f.records and f.live is not False
    ]
    copy, report = removed(data, "*:notes")
    assert not report.results[0].findings
    for name in INDEXES:
        assert column(copy / name, "SELECT rowid FROM words WHERE words MATCH 'tea OR asthma OR marit'") == [
            3
        ]
        assert column(copy / name, "SELECT x FROM audit") == []
        assert column(copy / name, "SELECT 1 FROM sqlite_master WHERE name = 'a'") == [1]
        assert b"asthma" not in (copy / name).read_bytes()
    assert "own: the application's triggers on table notes were not run" in report.notes


def test_a_trigger_that_empties_the_index_fails_the_proof(data):
    build(data, INDEXED + INDEXES["own"].replace("WHERE rowid = old.rowid", "") + FILL)
    report = es.clean(data, data.parent / "new", remove="app.db:notes", requests=[HER])
    assert not report.written
    assert "full-text index words" in report.results[0].problems[0]


def test_a_row_with_a_vector_stays(data):
    """The shadow table of sqlite-vec, which not every Python can load."""
    build(
        data, notes("text", f"'{HER_NAME}'", f"'{HER_NAME}'") + table("more", "text", *[f"'{HER_NAME}'"] * 3)
    )
    build(data, table("v_rowids", "rowid INTEGER PRIMARY KEY, id", "2, NULL"))
    entry = "'table', 'v', 'v', 0, 'CREATE VIRTUAL TABLE v USING vec0(e float[2])'"
    build(data, f"PRAGMA writable_schema = ON; INSERT INTO sqlite_master VALUES ({entry})")
    report = es.scan(data, requests=[HER])
    assert named(f for f in report.results[0].findings if not f.removal) == {"app.db:notes": {"2"}}


def test_a_removal_that_takes_another_row_writes_no_copy(data):
    build(data, INDEXED)
    code = """@after(SqlDatabase, 'delete')\ndef fault(self, *_):
    with connect(self.path) as db: db.execute('DELETE FROM notes')"""
    status, report = run_patched(data.parent, code, data, data.parent / "new", "--remove", "app.db")
    assert (status, report["written"]) == (3, False)
    assert "table notes" in report["results"][0]["problems"][0]


def test_a_store_that_cannot_be_cleaned_loses_nothing(data):
    build(data, INDEXED)
    write(data, "app.db-journal", "not SQLite's")
    assert "left unchanged" in kept(removed(data, "app.db")[1])["app.db:notes"]
    (data / "app.db-journal").unlink()
    code = "@after(SQLiteStore, 'clean')\ndef fault(*_): raise CannotClean('no')"
    status, report = run_patched(data.parent, code, data, data.parent / "new", "--remove", "app.db")
    assert (status, report["written"]) == (3, False)


def uploads(data):
    """As a chat application leaves them: user 1 stays, and user 2 is gone."""
    files = table("files", "id PRIMARY KEY, user_id", f"'{uid(11)}', '{uid(1)}'", f"'{uid(12)}', '{uid(2)}'")
    build(data, accounts(f"'{uid(1)}'") + files)
    write(data, f"uploads/{uid(11)}.txt", HER_NAME)
    write(data, f"uploads/{uid(12)}.txt", "asthma")
    build(data, notes("user_id", f"'{uid(1)}'", f"'{uid(2)}'"), "a_second.db")


def test_a_lost_id_is_followed_through_the_folder(data):
    uploads(data)
    write(data, f"avatars/{uid(2).replace('-', '')}/me.bin", "x")
    lost = {
        "app.db:files",
        "a_second.db:notes",
        f"uploads/{uid(12)}.txt",
        f"avatars/{uid(2).replace('-', '')}",
    }
    assert lost < named(f for f in scanned(data)[1] if f.removal == SAFE).keys()
    copy, report = removed(data, "*")
    assert kept(report) == {f"uploads/{uid(11)}.txt": es.OF_AN_ACCOUNT}
    assert [path.name for path in copy.glob("*/*")] == [f"{uid(11)}.txt"]
    assert column(copy / "a_second.db", "SELECT user_id FROM notes") == [uid(1)]


def test_the_row_that_shows_whose_a_file_is_outlasts_it(data):
    uploads(data)
    copy, report = removed(data, "*.db")
    assert "only it shows" in kept(report)["app.db:files"]
    assert len(column(copy / "app.db", "SELECT 1 FROM files")) == 2
    copy, _ = removed(data, "*.db", accept="uploads=kept")
    assert len(column(copy / "app.db", "SELECT 1 FROM files")) == 1


def test_no_such_row_goes_while_a_database_is_not_counted(data):
    uploads(data)
    write(data, "a_second.db", (data / "a_second.db").read_bytes()[:-4096] + b"\xff" * 4096)
    assert "a_second.db" in kept(removed(data, "app.db", "uploads")[1])["app.db:files"]
    assert "app.db:files" not in kept(removed(data, "app.db", "uploads", accept="a_second.db=lost")[1])


def test_an_id_that_another_database_has_is_not_lost(data):
    uploads(data)
    write(data, f"avatars/{uid(2)}.bin", "x")
    write(data, f"avatars/{uid(2)}.db", "")
    build(data, accounts(f"'{uid(2)}'") + notes("user_id", f"'{uid(2)}'"), "main.db")
    removals = {f.file[-3:]: f.removal for f in scanned(data)[1] if f.file.startswith("avatars")}
    assert removals == {"bin": BY_RECORD, ".db": ""}


def test_a_cascade_is_followed_to_its_end(data):
    hers = notes("id INTEGER PRIMARY KEY, text", f"1, '{HER_NAME}'", f"2, '{HER_NAME}'", "3, 'tea'")
    cascade = "id INTEGER PRIMARY KEY, up REFERENCES {} ON DELETE CASCADE"
    pages = table("pages", cascade.format("notes"), "1, 1", "2, 2", "3, 3")
    lines = table("lines", cascade.format("pages") + ", next REFERENCES lines ON DELETE CASCADE", "1, 1, 4")
    more = "INSERT INTO lines VALUES (2, 2, NULL), (3, 3, NULL), (4, NULL, 1);"
    build(data, hers + pages + lines + more + table("quotes", "line REFERENCES lines", "2"))
    copy, report = removed(data, "app.db:notes")
    for name in ("notes", "pages", "lines"):
        assert column(copy / "app.db", f"SELECT id FROM {name}") == [2, 3]
    counts = {entry["place"]: entry["count"] for entry in report.removed if "records" not in entry}
    assert counts == {"app.db:notes": 1, "app.db:pages": 1, "app.db:lines": 2}


def test_indexes_of_other_tables_and_their_own_rows(data):
    others = table("others", "text", "'tea'") + "CREATE VIRTUAL TABLE o USING fts5(text, content=others);"
    bare = "CREATE VIRTUAL TABLE bare USING fts5(text, content=notes, columnsize=0);"
    own = f"CREATE VIRTUAL TABLE own USING fts5(text); INSERT INTO own VALUES ('{HER_NAME}'), ('tea');"
    fill = "INSERT INTO o(o) VALUES ('rebuild'); INSERT INTO bare(bare) VALUES ('rebuild');"
    guard = "CREATE TRIGGER g BEFORE DELETE ON notes BEGIN SELECT RAISE(IGNORE); END"
    build(data, INDEXED + others + bare + own + fill + guard)
    assert named(scanned(data)[0].findings) == {"app.db:notes": {"1"}, "app.db:own": {"1"}}
    copy, report = removed(data, "app.db")
    for name, left in {"o": [1], "bare": [3], "own": [2]}.items():
        assert column(copy / "app.db", f"SELECT rowid FROM {name}('tea OR marit OR asthma')") == left
    assert not [note for note in report.notes if "trigger" in note]


def test_a_trigger_that_changes_the_index_fails_the_proof(data):
    trigger = INDEXES["own"].replace("old.rowid;", "old.rowid; UPDATE words SET text = 'x';")
    build(data, INDEXED + trigger + FILL)
    assert not es.clean(data, data.parent / "new", remove="app.db:notes").written
