"""The command line and the report of `clean`."""

import io
import json
import os
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from cleaning import KEPT, notes, patched_script, run_patched, tree
from support import MAIL, not_on_windows, run, run_json, with_fifos, with_links, with_modes, words_of

import erasure_selfcheck as es


@pytest.fixture
def old(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    notes(tmp_path / "old/app/notes.db")
    (tmp_path / "old/logs").mkdir()
    (tmp_path / "old/logs/app.log").write_text(f"sent to {MAIL}\n")
    (tmp_path / "erased.csv").write_text(f"ticket;email\nT-1;{MAIL}\nT-2;nobody.ever81@example.org\n")
    return tmp_path / "old"


def flat(text):
    return " ".join(text.split())


def test_what_is_left_is_listed(old):
    done = run("clean", "old", "new", "--requests", "erased.csv", "--label", "ticket", "--receipt", "log")
    assert (done.returncode, done.stderr, MAIL in done.stdout) == (1, "", False)
    for words in (
        "cleaned: sqlite in app/notes.db",
        "logs/app.log: ",
        "1 of 2 people PRESENT",
        "scanned: new",
    ):
        assert words in flat(done.stdout)
    assert "SOURCE holds the data until you remove it" in flat(done.stdout)
    assert ".erasure-clean" not in done.stdout + (old.parent / "log").read_text()
    assert (es.verify("log").receipts, json.loads((old.parent / "log").read_text())["complete"]) == (1, False)


def test_the_command_that_a_scan_advises_removes_what_it_found(old):
    (old / "logs/app.log").unlink()
    found = run("scan", "old", "--requests", "erased.csv").stdout
    assert "clean removes this:\n  app/notes.db" in found
    done = run(*words_of(found.splitlines()[-1])[2:])
    assert done.returncode == 0
    subprocess.run(done.stdout.splitlines()[-1], shell=True, check=True)
    assert run("scan", "old", "--requests", "erased.csv").returncode == 0


@not_on_windows("Windows allows no * in a name")
def test_every_format_has_the_stores(old):
    (old / "cut `*.db").write_bytes((old / "app/notes.db").read_bytes()[:-5000])
    report = es.clean("old", "new", values=MAIL, allow_present=True)
    shown = json.loads(report.render("json"))
    assert (shown["job"], shown["written"], shown["scope"]["paths"], report.exit_code) == (
        "clean",
        True,
        ["new"],
        3,
    )
    assert [(s["store"], s["path"], s["state"]) for s in shown["stores"]] == [
        ("sqlite", "app/notes.db", "cleaned"),
        ("sqlite", "cut `*.db", "unchanged"),
    ]
    assert "- cleaned: sqlite in `app/notes.db`" in report.render("markdown")
    suite = ElementTree.fromstring(report.render("junit"))
    assert suite.get("errors") != "0" and "unchanged: sqlite in cut" in suite.find("system-out").text
    assert "write a clean copy" not in report.render()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells it")
def test_a_remedys_memory_is_its_own(old):
    ballast = b"x" * 300_000_000
    assert 5e6 < es.clean("old", "new").stores[0].memory < len(ballast) / 2


def test_a_dry_run_writes_nothing(old):
    before = tree(old.parent)
    done = run("clean", "old", "new", "--dry-run", "--user", "marta-7", "--value", MAIL)
    assert (done.returncode, tree(old.parent)) == (0, before)
    assert "planned: sqlite in app/notes.db: rewrites" in done.stdout
    assert "clean old new --user ID\n" in done.stdout


def test_an_excluded_path_is_copied_as_it_is(old):
    notes(old / "backups/monday/notes.db")
    code, report = run_json("clean", "old", "new", "--value", MAIL, "--exclude", "logs", "--exclude", "back*")
    assert (code, [store["state"] for store in report["stores"]]) == (0, ["cleaned", "excluded"])
    assert all(tree(old / name) == tree(old.parent / "new" / name) for name in ("logs", "backups"))


@pytest.mark.parametrize(
    "how, code",
    [
        ({}, 0),
        ({"values": MAIL}, 1),
        ({"values": MAIL, "allow_present": True}, 0),
        ({"requests": [{"email": MAIL}], "exclude": "logs", "control": KEPT}, 0),
        ({"values": MAIL, "exclude": "logs", "control": "never stored here"}, 3),
    ],
)
def test_exit_codes_with_a_dest(old, how, code):
    report = es.clean("old", "new", **how)
    assert (report.exit_code, report.written, bool(report)) == (code, True, code == 0)


def test_a_census_that_finds_something_or_cannot_look_is_no_success(tmp_path, old):
    finds = 'SQLiteStore.census = lambda self: iter([Count("", "rows", 2, "sqlite.fts")])'
    assert run_patched(tmp_path, finds, "old", "new")[0] == 1
    assert run_patched(tmp_path, 'SQLiteStore.census = lambda self: int("x")', "old", "newer")[0] == 3


@with_fifos
def test_a_name_that_holds_a_value_is_masked(old):
    notes(old / f"{MAIL}.db")
    os.mkfifo(old / MAIL)
    report = es.clean("old", "new", values=MAIL)
    assert "Pipes, sockets and devices are not copied: [value]" in report.notes
    assert not any(MAIL in report.render(format) for format in ("text", "json", "markdown", "junit"))


@pytest.mark.parametrize(
    "words, cause",
    [
        ("old old", "DEST exists"),
        ("old/app .", "DEST exists"),
        pytest.param("old dangling", "DEST exists", marks=with_links),
        ("old old/new", "DEST lies inside SOURCE"),
        pytest.param("old alias/new", "DEST lies inside SOURCE", marks=with_links),
        ("old missing/new", "parent folder missing"),
        ("missing new", "SOURCE has to be a folder"),
        ("old/app/notes.db new", "give the folder that holds it"),
        ("old new --output old/report.txt", "outside SOURCE"),
        ("old new --receipt new", "also uses"),
        ("old new --user ''", "--user"),
        ("old new --label ticket", "need --requests"),
    ],
)
def test_wrong_use(old, capsys, words, cause):
    for link, target in (("dangling", "nowhere"), ("alias", "old")):
        if link in words:
            os.symlink(target, link)
    before = tree(old.parent)
    assert (es.main(["clean", *shlex.split(words)]), tree(old.parent)) == (2, before)
    assert cause in capsys.readouterr().err


@not_on_windows("Windows has no pseudo-terminals")
def test_progress_on_a_terminal(tmp_path, old):
    ours, theirs = os.openpty()
    slow = '@after(SQLiteStore, "clean")\ndef _(*_): time.sleep(0.5)'
    command = [sys.executable, patched_script(tmp_path, slow), "clean", "old", "new"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "s, store 1 of 1, sqlite in app/notes.db" in shown


@with_modes
def test_a_new_report_or_receipt_log_is_private(old):
    run("clean", "old", "new", "--output", "report", "--receipt", "log", umask=0)
    assert [os.stat(name).st_mode & 0o777 for name in ("report", "log")] == [0o600, 0o600]
    os.chmod("log", 0o640)
    run("scan", "new", "--receipt", "log")
    assert os.stat("log").st_mode & 0o777 == 0o640


def test_a_file_or_pipe_gets_utf8_on_windows(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    monkeypatch.delenv("PYTHONIOENCODING", raising=False)
    es.emit("údaje 顧客")
    assert written.getvalue() == "údaje 顧客".encode()
