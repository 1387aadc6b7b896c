"""`scan` as a command: its input, its manners and its results."""

import errno
import gzip
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import urllib.parse
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import (
    MAIL,
    NAME,
    SCRIPT,
    binary,
    database,
    run,
    run_json,
    snapshot,
    with_fifos,
    with_limits,
    with_links,
    with_modes,
    with_signals,
    zipped,
)

import erasure_selfcheck as es

FORMATS = ["text", "json", "markdown", "junit"]
VEC_TABLE = "CREATE VIRTUAL TABLE v USING vec0(embedding float[4])"


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/.notes").write_text(f"neighbour@example.org, {MAIL}: [0.11, -0.52, 0.93, 0.24]")
    return tmp_path / "store"


def verdicts(report):
    return [result.verdict for result in report.results]


def test_one_result_for_each_value_in_order(store, tmp_path):
    (tmp_path / "vectors").write_text("[0.5, 0.1, 0.7, 0.3]\r\n[0.11, -0.52, 0.93, 0.24]\r\n")
    words = ["--values", "-", "--value", MAIL, "--vectors", tmp_path / "vectors"]
    code, report = run_json("scan", store, *words, input="someone else\n")
    assert (code, report["schema"], report["instrument"]) == (1, 1, "ok")
    assert [(row["name"], row["verdict"]) for row in report["results"]] == [
        ("value 1", "absent"),
        ("value 2", "PRESENT"),
        ("vector 1", "absent"),
        ("vector 2", "PRESENT"),
    ]


def test_a_control_that_is_not_found_voids_absent_only(store):
    assert verdicts(es.scan(store, values=[NAME, MAIL], control=MAIL)) == ["absent", "PRESENT"]
    assert verdicts(es.scan(store, values=[NAME, MAIL], control="not there")) == ["control-failed", "PRESENT"]


def test_literal(store):
    report = es.scan(store, values=[MAIL, MAIL.upper()], literal=True)
    assert verdicts(report) == ["PRESENT", "absent"]
    assert "plain byte search" in report.render()
    (store / "backup").write_bytes(gzip.compress(NAME.encode() * 9))
    assert verdicts(es.scan(store, values=NAME, literal=True)) == ["inconclusive"]


@pytest.mark.parametrize("others", [0, 9])  # a few values are searched in a mapping
@pytest.mark.parametrize("at", [0, 19_990, 20_000, 40_000 - len(MAIL)])
def test_literal_shares_leave_no_gap(tmp_path, others, at):
    (tmp_path / "empty").touch()
    (tmp_path / "data").write_bytes((b"x" * at + MAIL.encode()).ljust(40_000, b"x"))
    reader = es.Reader(es.matcher_for([MAIL, *(f"{NAME} {n}" for n in range(others + 1))], literal=True))
    for group, number in itertools.product(es.Listing({str(tmp_path): ""}).groups(), (0, 1)):
        es.read_group(reader, group, es.Share(number, 2))
    assert (reader.reading.hits, reader.reading.gaps) == ({(0, es.Place("data"))}, set())


def test_nothing_to_read_is_never_absent(store, tmp_path):
    (tmp_path / "empty/inner").mkdir(parents=True)
    assert verdicts(es.scan(tmp_path / "empty", values=NAME)) == ["inconclusive"]
    assert verdicts(es.scan(store, tmp_path / "empty", values=NAME)) == ["inconclusive"]
    assert verdicts(es.scan(store, store / ".notes", values=NAME)) == ["absent"]
    assert run("scan", store, tmp_path / "missing", "--value", NAME).returncode == 2


@with_fifos
def test_links_pipes_and_holes(store, tmp_path):
    os.mkfifo(store / "pipe")
    (store / "loop").symlink_to(".")
    (store / "nowhere").symlink_to("missing")
    (store / "outside").symlink_to(tmp_path / "sparse")
    with open(tmp_path / "sparse", "wb") as file:
        file.seek(1 << 39)
        file.write(NAME.encode())
        file.truncate(1 << 40)
    report = es.scan(store, values=[NAME, MAIL, "someone else"])
    assert [[f.file for f in result.findings] for result in report.results] == [["outside"], [".notes"], []]
    assert verdicts(report)[2] == "absent"


def test_a_large_file_is_shared_without_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(es, "SHARE", 3 << 20)
    rng = random.Random(0)
    data = bytearray(binary(rng, 12 << 20))
    packed = gzip.compress(rng.randbytes(900_000).hex(" ", 16).encode() + b" inside a stream ", 1)
    for at, part in ((3 << 20) - 9, MAIL.encode()), ((6 << 20) - 1, packed), (len(data) - 40, NAME.encode()):
        data[at : at + len(part)] = part
    (tmp_path / "big").write_bytes(data)
    report = es.scan(tmp_path, values=[MAIL, "inside a stream", NAME, "someone else"])
    assert verdicts(report) == ["PRESENT"] * 3 + ["absent"]


def test_more_values_than_one_pass_holds(store, monkeypatch):
    monkeypatch.setattr(es, "MOST_TEXTS", 900)
    values = [f"person {number} of many" for number in range(2000)]
    assert verdicts(es.scan(store, values=[*values, MAIL], literal=True)) == ["absent"] * 2000 + ["PRESENT"]


def test_a_running_application_is_not_touched_or_blocked(tmp_path):
    with database(tmp_path / "closed.db", "journal_mode=WAL") as db:
        db.execute("CREATE TABLE t(x)")
    with database(tmp_path / "open.db", "journal_mode=WAL") as db:
        db.executescript(f"CREATE TABLE t(x); INSERT INTO t VALUES ('{MAIL}'); BEGIN IMMEDIATE")
        stamps = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
        assert verdicts(es.scan(tmp_path, values=MAIL)) == ["PRESENT"]
        assert stamps == {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
        # Had the scan opened the file in this process, closing it would have dropped our lock.
        path = str(tmp_path / "open.db")
        rival = f"import sqlite3; sqlite3.connect({path!r}, timeout=0).execute('BEGIN IMMEDIATE')"
        assert b"locked" in subprocess.run([sys.executable, "-c", rival], capture_output=True).stderr
    before = snapshot(tmp_path)
    es.scan(tmp_path)
    assert snapshot(tmp_path) == before


def test_a_file_that_changes_is_no_verdict(store):
    stop = threading.Event()

    def write():
        while not stop.wait(0.005):
            with open(store / "log", "a") as log:
                log.write("line\n")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        (result,) = es.scan(store, values=NAME).results
    finally:
        stop.set()
        writer.join()
    assert (result.verdict, result.problems[0][:15]) == ("inconclusive", "log: it changed")


def test_a_reader_that_crashes_costs_the_verdict(store, monkeypatch):
    call = es.Child.call

    def crash(child, timeout, method, *arguments):
        if method == "read" and any(group[0].name == "poison" for group in arguments[0].groups):
            child.process.kill()
        return call(child, timeout, method, *arguments)

    monkeypatch.setattr(es.Child, "call", crash)
    (store / "poison").write_text("x")
    report = es.scan(store, values=[MAIL, NAME])
    assert verdicts(report) == ["PRESENT", "inconclusive"]
    assert report.results[1].problems == ["poison: the reader crashed or hung on it"]


@pytest.mark.parametrize("locked", ["file", "folder", "link"])
@with_modes
def test_what_an_ordinary_user_cannot_read_is_no_verdict(locked):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        (folder / "store").mkdir()
        (folder / "store/open").write_text("readable")
        (folder / "private").mkdir()
        (folder / "private/data").write_text(MAIL)
        if locked == "link":
            (folder / "store/locked").symlink_to(folder / "private/data")
            (folder / "private").chmod(0)
        else:
            (folder / {"file": "private/data", "folder": "private"}[locked]).rename(folder / "store/locked")
            (folder / "store/locked").chmod(0)
        matcher, root = es.Matcher([MAIL]), os.geteuid() == 0
        es.read_folder(folder / "store", matcher, False)  # loads what `nobody` may not import
        os.seteuid(65534 if root else os.geteuid())
        try:
            reading = es.read_folder(folder / "store", matcher, False)
        finally:
            os.seteuid(os.getuid())
    assert [(spot.file, "Permission denied" in spot.reason) for spot in reading.gaps] == [("locked", True)]


@pytest.mark.parametrize("format", FORMATS)
def test_no_value_and_no_neighbour_is_shown(store, format):
    (store / f"{MAIL.upper()}.json").write_text(NAME)
    (store / urllib.parse.quote(NAME)).mkdir()
    (store / urllib.parse.quote(NAME) / "cut.gz").write_bytes(gzip.compress(b"x")[:-3])
    (store / "b.zip").write_bytes(zipped(MAIL, name="a/dora_velikan482_example_org"))
    (store / ("bad`name" if os.name == "nt" else "bad\x1b[2J\n<b>|`name")).write_text(MAIL)
    with database(store / "m.db") as db:
        db.executescript(f"CREATE TABLE [{MAIL}](x); INSERT INTO [{MAIL}] VALUES ('{NAME}')")
    done = run("scan", store.name, "--value", MAIL, "--value", NAME, "--format", format, cwd=store.parent)
    output = (done.stdout + done.stderr).lower()
    assert done.returncode == 1
    assert "[value]" in output
    assert not [
        word for word in ("velikan", "ofia", "neighbour", "\x1b", str(store).lower()) if word in output
    ]


@pytest.mark.parametrize(
    "words",
    [
        ["--value", NAME, MAIL],
        ["--values", MAIL],
        [f"--valeu={MAIL}"],
        ["--value", MAIL, f"missing/{MAIL}"],
        ["--value", MAIL, "--output", f"missing/{MAIL}"],
    ],
)
def test_no_value_is_shown_in_an_error(store, capsys, words):
    assert es.main(["scan", str(store), *words]) == 2
    assert "velikan" not in capsys.readouterr().err


@pytest.mark.parametrize("name", [MAIL, f"{MAIL}/inner", "dora.velikan482%40example.org"])
def test_a_name_can_hold_the_value(tmp_path, name):
    (tmp_path / name).mkdir(parents=True)
    (tmp_path / name / "file").write_text("nothing")
    assert verdicts(es.scan(tmp_path, values=MAIL)) == ["PRESENT"]
    assert verdicts(es.scan(tmp_path / name.split("/")[0], values=MAIL)) == ["PRESENT"]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text",
    [
        "{0}\n{1}",
        "\r\n  {0} \xa0\r\n\r\n\t{1}\r\n",
        "{0}\r{1}\r",
        '"{0}"\n"{1}"\n""\n',
        "{0};;\n;;\n{1};;\n",
        ',"{0}",""\n,"{1}",""\n',
        '="{0}"\n\u202d{1}\u202c',
        "({0})\nmailto:{1}.",
        "- {0}\n2. “{1}”",
    ],
)
def test_values_as_editors_and_spreadsheets_save_them(tmp_path, codec, text):
    (tmp_path / "values").write_bytes(text.format(NAME, MAIL).encode(codec))
    read = es.read_values(str(tmp_path / "values"))
    assert list(map(es.letters_in, read)) == [es.letters_in(NAME), es.letters_in(MAIL)]


def test_a_comma_inside_a_value(tmp_path):
    (tmp_path / "values").write_text(f'Velikan, Dora\n"Dora ""Dee"" Velikan; Jr."\n{MAIL}')
    assert es.read_values(str(tmp_path / "values")) == ["Velikan, Dora", 'Dora "Dee" Velikan; Jr.', MAIL]


@pytest.mark.parametrize(
    "data, cause",
    [
        (NAME.encode("cp1250"), "encoding"),
        (MAIL.encode("utf-16-le"), "encoding"),
        (zipped(MAIL), "not text"),
        ("Ren\ufffde Smith".encode(), "encoding"),
        (b"\r\n \r\n", "empty"),
        (b";;\n;;", "no values"),
        (f"name,mail\nDora,{MAIL}".encode(), "columns"),
        (f"Dora Velikan;{MAIL}".encode(), "columns"),
        (f"Dora Velikan\t{MAIL}".encode(), "columns"),
        (f'"Dora Velikan","{MAIL}"'.encode(), "columns"),
        (f"Dora Velikan <{MAIL}>".encode(), "columns"),
        (b"Dora Velikan, 0170 1234\nBoris Jones,", "columns"),
        (json.dumps([MAIL]).encode(), "JSON"),
        (b"4.91511E+12", "rounded"),
        ("Łukasz Wiśniewski".encode("cp1252", "replace"), "a letter was lost"),
        ("René Dubois".encode("ascii", "replace"), "a letter was lost"),
        ("Dubois René".encode("ascii", "replace"), "a letter was lost"),
        (f"{MAIL}\nBob".encode(), "line 2 is too short"),
        (b"12345", "too short"),
    ],
)
def test_a_file_that_could_be_misread_is_refused(tmp_path, data, cause):
    (tmp_path / "values").write_bytes(data)
    with pytest.raises(es.UsageError, match=cause):
        es.read_values(str(tmp_path / "values"))


@pytest.mark.parametrize(
    "text",
    ["[]", "[[]]", "[[1, 2]]", "[0, 0, 0, 0, 0]", '[["a", 1, 2, 3]]', "[NaN, 1, 2, 3]", "1 2 3 4", "{}"],
)
def test_bad_vectors_are_wrong_use(store, tmp_path, text):
    (tmp_path / "vectors").write_text(text)
    assert es.main(["scan", str(store), "--vectors", str(tmp_path / "vectors")]) == 2


@with_limits
def test_memory_stays_flat_on_a_large_database_in_a_backup(tmp_path):
    with database(tmp_path / "big.db") as db:
        db.execute("CREATE TABLE t(x)")
        db.execute("INSERT INTO t VALUES (zeroblob(220000000) || ?)", [MAIL])
    (tmp_path / "store").mkdir()
    with open(tmp_path / "big.db", "rb") as plain, gzip.open(tmp_path / "store/b", "wb", 1) as packed:
        shutil.copyfileobj(plain, packed)
    (tmp_path / "big.db").unlink()
    meter = (
        "import resource as r, subprocess, sys; code = subprocess.call(sys.argv[1:], stdout=-3);"
        "print(code, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> (20 if sys.platform == 'darwin' else 10))"
    )
    command = [sys.executable, SCRIPT, "scan", tmp_path / "store", "--value", MAIL]
    code, megabytes = map(int, subprocess.check_output([sys.executable, "-c", meter, *command]).split())
    assert code == 1
    assert megabytes < 200


def test_a_census_never_says_absent(tmp_path):
    with database(tmp_path / "m.db") as db:
        db.executescript("""CREATE TABLE store_vectors(id, vec); INSERT INTO store_vectors VALUES (1, 2);
            CREATE TABLE history(memory_id, event); INSERT INTO history VALUES (1, 'DELETE');
            CREATE TABLE t(x); INSERT INTO t VALUES (hex(randomblob(9000))); DROP TABLE t""")
    report = es.scan(tmp_path)
    assert (report.results[0].name, verdicts(report), report.exit_code) == ("census", ["inconclusive"], 3)
    assert "5 SQLite free pages that are not zeroed in m.db" in report.results[0].notes


def test_a_failed_assertion_shows_the_findings(store):
    with pytest.raises(AssertionError, match=r"PRESENT"):
        es.scan(store, values=[MAIL]).check()
    es.scan(store, values=[NAME]).check()
    assert not es.scan(store, values=[MAIL])


def test_slips_that_would_mislead_or_destroy_are_wrong_use(store, tmp_path):
    (tmp_path / "erased.txt").write_text(MAIL)
    before = snapshot(store)
    for words in (
        ["--value", tmp_path / "erased.txt"],
        ["--value", NAME, "--control", "not there", "--control", MAIL],
        ["--value", NAME, "--output", store / ".notes"],
    ):
        assert es.main(["scan", str(store), *map(str, words)]) == 2
    assert snapshot(store) == before
    for format in FORMATS * 2:  # an earlier report may be replaced
        assert es.main(["scan", str(store), "--format", format, "--output", str(store / "report")]) == 3


@pytest.mark.parametrize("text", ['{"schema":{"fields":[]},"data":[]}', "erasure steps: 1. ask legal", "\n"])
def test_a_users_file_that_starts_like_a_report_is_not_overwritten(store, text):
    (store / "table.json").write_text(text)
    assert es.main(["scan", str(store), "--output", str(store / "table.json")]) == 2
    assert (store / "table.json").read_text() == text


def test_a_report_never_overwrites_a_receipt_log(store, tmp_path):
    log = tmp_path / "receipts.jsonl"
    for flag, code in [("--receipt", 3), ("--receipt", 3), ("--output", 2)]:
        assert es.main(["scan", str(store), flag, str(log)]) == code
    assert es.verify(log).receipts == 2


@with_links
def test_the_target_of_a_link_can_hold_the_value(tmp_path):
    (tmp_path / "latest").symlink_to(f"gone/{MAIL}")
    assert es.read_folder(tmp_path, es.Matcher([MAIL]), False).hits


@pytest.mark.parametrize("name", ["a", "a-old", "a-wal", "a-wal-journal", "a-journal", "b-wal"])
def test_a_file_named_like_a_log_is_read_like_any_other(tmp_path, name):
    for other in ("a", "a-old", "a-wal", "a-wal-journal", "a-journal", "b-wal"):
        (tmp_path / other).write_text(MAIL if other == name else "nothing")
    assert [place.file for _, place in es.read_folder(tmp_path, es.Matcher([MAIL]), False).hits] == [name]


@pytest.mark.parametrize("letter", "amz")
def test_the_one_name_among_many_that_holds_the_value(tmp_path, letter):
    for name in (*"bcdnop", f"{letter} {MAIL}"):
        (tmp_path / name).touch()
    hits = es.read_folder(tmp_path, es.Matcher([MAIL]), False).hits
    assert [place.file for _, place in hits] == [f"{letter} {MAIL}"]


@pytest.mark.parametrize("number, blind", [(errno.EIO, True), (errno.ESTALE, True), (errno.ELOOP, False)])
@with_links
def test_a_link_whose_target_fails_is_not_a_link_to_nothing(store, monkeypatch, number, blind):
    (store / "link").symlink_to(".notes")
    real = os.stat

    def failing(path, **how):
        if str(path).endswith("/link"):
            raise OSError(number, os.strerror(number))
        return real(path, **how)

    monkeypatch.setattr(os, "stat", failing)
    assert [spot.file for spot in es.Listing({str(store): ""}).gaps] == ["link"] * blind


@pytest.mark.parametrize("literal", [False, True])
@pytest.mark.parametrize("path", ["q/payload_storage/page_0.dat", "pg/base/5/1259", "a/b/notes.br"])
@with_links
def test_a_format_known_by_name_is_known_from_any_root(tmp_path, path, literal):
    file = tmp_path / path
    file.parent.mkdir(parents=True)
    file.write_bytes(b"opaque")
    (tmp_path / "link").symlink_to(file)
    for root in (file, file.parent, tmp_path / "link"):
        assert verdicts(es.scan(root, values=MAIL, literal=literal)) == ["inconclusive"]


@pytest.mark.parametrize("link", [os.link, pytest.param(os.symlink, marks=with_links)])
@pytest.mark.parametrize("first, second", [("a", "z.br"), ("z", "a.br"), ("a.br", "z"), ("z.br", "a")])
def test_any_name_of_a_file_can_show_that_it_is_opaque(tmp_path, link, first, second):
    (tmp_path / first).write_bytes(b"opaque")
    link(tmp_path / first, tmp_path / second)
    assert es.read_folder(tmp_path, es.Matcher([MAIL]), False).gaps


@pytest.mark.parametrize(
    "data",
    [
        b"table" + bytes.fromhex("57fb808b247547db"),  # LevelDB
        b"ARROW1\0\0 ARROW1",
        b"\xff\xff\xff\xff\x78\0\0\0\x10\0\0\0",  # an Arrow stream
        b"12345678DUCK",
    ],
)
def test_literal_clears_no_format_that_may_be_compressed(tmp_path, data):
    (tmp_path / "data").write_bytes(data)
    assert es.read_folder(tmp_path, es.matcher_for([MAIL], literal=True), False).gaps


def test_a_name_that_cannot_be_read_hides_no_other(tmp_path):
    nested = "a&" + "amp;" * 26
    for name in (nested, urllib.parse.quote(MAIL)):
        (tmp_path / name).touch()
    reading = es.read_folder(tmp_path, es.Matcher([MAIL]), False)
    assert (len(reading.hits), [spot.file for spot in reading.gaps]) == (1, [nested])


@with_signals
def test_the_command_works_where_sigchld_is_ignored(store):
    done = run(
        "scan", store, "--value", NAME, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    )
    assert done.returncode == 0


def test_every_batch_of_small_files_is_read(tmp_path):
    for number in range(600):
        (tmp_path / f"{number:03}").write_text(MAIL)
    assert len(es.scan(tmp_path, values=MAIL).results[0].findings) == 600


def test_the_name_of_an_empty_folder_can_hold_the_value(tmp_path):
    (tmp_path / MAIL).mkdir()
    assert es.read_folder(tmp_path, es.Matcher([MAIL]), False).hits


def test_a_file_system_without_inode_numbers(store, monkeypatch):
    lstat = os.lstat
    monkeypatch.setattr(os, "lstat", lambda path: SimpleNamespace(**without_inode(lstat(path))))
    assert [entry.name for entry in es.Listing({str(store): ""}).files] == [".notes"]


def without_inode(info):
    return {name: getattr(info, name) for name in dir(info) if name.startswith("st_")} | {"st_ino": 0}


@pytest.mark.parametrize("link", ["0.db", "z.db", "z.lance"])
@with_links
def test_a_link_can_show_that_a_file_is_encrypted_or_cut_off(tmp_path, link):
    (tmp_path / "a").write_bytes(random.Random(0).randbytes(9000))
    (tmp_path / link).symlink_to("a")
    assert es.read_folder(tmp_path, es.Matcher([MAIL]), False).gaps


def test_a_doubt_concerns_only_its_own_value(store):
    (store / "preview.json").write_text(json.dumps({"preview": f"met {NAME[:-3]}"}))
    assert verdicts(es.scan(store, values=[NAME, "someone else"])) == ["inconclusive", "absent"]


def vector_chunks(path, validity):
    """sqlite-vec's table of slots, with one slot that has a rowid."""
    with database(path) as db:
        db.execute("CREATE TABLE v_chunks(chunk_id INTEGER PRIMARY KEY, size, validity, rowids)")
        db.execute("INSERT INTO v_chunks VALUES (1, 8, ?, ?)", [validity, b"\1".ljust(64, b"\0")])
        db.execute("PRAGMA writable_schema = ON")
        db.execute("INSERT INTO sqlite_master VALUES ('table', 'v', 'v', 0, ?)", [VEC_TABLE])


@pytest.mark.parametrize(
    "validity, problems", [(b"\1", []), (b"\0", [es.MAY_BE_THEIRS]), (None, [es.DAMAGED])]
)
def test_a_person_is_absent_only_if_the_census_saw_no_deleted_vector(store, validity, problems):
    vector_chunks(store / "vectors.db", validity)
    person, value = es.scan(store, requests=[{"name": NAME}], values=NAME).results
    assert person.verdict == ("inconclusive" if problems else "absent")
    assert [doubt.code for doubt in person.doubts] == problems
    assert value.verdict == "absent"


@pytest.mark.parametrize(
    "how, cause",
    [
        ({"values": SimpleNamespace(columns=["e-mail address"])}, "only the headings"),
        ({"values": [4915112345678]}, "has to be text"),
        ({"values": "a - - - b"}, "too short"),
        ({"values": "long " * 900}, "over 4096 bytes"),
        ({"values": MAIL, "columns": "email"}, "need --requests"),
        ({"control": MAIL}, "need a value"),
        ({"literal": True}, "need a value"),
        ({"values": MAIL, "vectors": [[0.1, 0.2, 0.3, 0.4]], "literal": True}, "takes no vectors"),
        ({"exclude": "/uploads"}, "relative to it"),
        ({"exclude": "../uploads"}, "relative to it"),
    ],
)
def test_a_search_that_would_not_be_the_one_meant_is_refused(store, how, cause):
    with pytest.raises(es.UsageError, match=cause):
        es.scan(store, **how)


def test_a_scan_of_no_path_is_refused():
    with pytest.raises(es.UsageError, match="needs a path"):
        es.scan([], values=MAIL)


def test_two_folders_of_one_name_are_told_apart(store, tmp_path):
    twin = shutil.copytree(store, tmp_path / "backup/store")
    files = [finding.file for finding in es.scan(store, twin, values=MAIL).results[0].findings]
    assert files == ["store (2)/.notes", "store/.notes"]


@pytest.mark.parametrize(
    "value, name",
    [("Dora Maria Velikan", b"velikan_maria_dora"), ("Дарья Ёлкина", "Дарья Ёлкина".encode("cp1251"))],
)
def test_a_name_that_may_show_a_value_is_masked(value, name):
    assert es.Mask([value]).show(f"uploads/{name.decode(errors='surrogateescape')}") == "uploads/[value]"
