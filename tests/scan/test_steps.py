"""The last line of a report can be pasted, and gets the user further."""

import json
import random
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support import MAIL, NAME, SCRIPT, database, run, tarred

import erasure_selfcheck as es

SEVEN_ZIP = b"7z\xbc\xaf\x27\x1c\0\4" + bytes(40)


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my data").mkdir()
    Path("erased.csv").write_text(f"name,email\n{NAME},{MAIL}\n", "utf-8")
    with database("my data/app.db") as db:
        db.execute("CREATE TABLE notes(text)")
        db.executemany("INSERT INTO notes VALUES (?)", [[f"from {MAIL} today"], ["stays"]])
        db.execute("DELETE FROM notes WHERE rowid = 1")
    return Path("my data")


def paste(done):
    command = done.stdout.splitlines()[-1]
    return subprocess.run(command, shell=True, capture_output=True, text=True, input="", timeout=300)


def scan():
    return run("scan", "my data", "--requests", "erased.csv")


def test_pasting_leads_from_residue_a_backup_and_an_unread_file_to_the_evidence(data):
    (data / "it's a=b [1].7z").write_bytes(SEVEN_ZIP)
    (data / "may.tar").write_bytes(tarred(MAIL.encode()))
    assert paste(paste(scan())).returncode == 0  # the swap, and the removal of the old folder
    assert (MAIL.encode() in (data / "app.db").read_bytes(), Path("my data.old").exists()) == (False, False)
    accepted = paste(scan())
    assert (accepted.returncode, "1 accepted" in accepted.stdout, "Žofia" in accepted.stdout) == (
        0,
        True,
        False,
    )
    assert paste(accepted).returncode == 0
    assert es.verify("receipts.jsonl").receipts == 1


def add_chats(*statements):
    with database("my data/app.db") as db:
        db.executescript(
            "CREATE TABLE users(id INTEGER PRIMARY KEY, email); INSERT INTO users VALUES (1, 'bo@x.org');"
            "CREATE TABLE chats(id INTEGER PRIMARY KEY, user_id REFERENCES users);"
            f"CREATE TABLE turns(chat_id REFERENCES chats, text); {'; '.join(statements)}"
        )


def test_no_row_is_proposed_that_other_rows_would_hold_back(data):
    add_chats("INSERT INTO chats VALUES (1, 9)", "INSERT INTO turns VALUES (1, 'Has asthma')")
    first = scan()
    assert "--remove" not in first.stdout.splitlines()[-1]
    assert "It leaves 2 places above" in " ".join(first.stdout.split())
    paste(paste(first))
    dry_run = paste(scan())
    assert paste(dry_run).returncode == 0


def test_each_record_that_has_to_be_named_is_offered_and_none_is_chosen_for_the_user(data):
    turns = f"INSERT INTO turns VALUES (1, 'ask {MAIL}'), (1, 'stays'), (1, 'tell {MAIL}')"
    add_chats("INSERT INTO chats VALUES (1, 1)", turns)
    paste(paste(scan()))
    text = scan().stdout
    command = shlex.split(text.replace("\\", "/").splitlines()[-1])[2:]
    assert command == ["clean", "my data", "--swap", "--requests", "erased.csv", "--dry-run"]
    offered = re.findall(r"(--remove) (app.db:turns:\d)", text)
    assert run(*command[:-1], *(word for option in offered for word in option)).returncode == 0
    with database(data / "app.db") as db:
        assert db.execute("SELECT text FROM turns").fetchall() == [("stays",)]


def test_a_swap_that_would_be_refused_is_not_advised(data):
    Path("my data.old").mkdir()
    assert paste(scan()).returncode == 0
    assert Path("my data.clean/app.db").exists()


def test_a_store_that_clean_would_refuse_is_not_sent_there(data):
    (data / "app.db-wal").write_text("somebody's notes")
    text = scan().stdout
    assert "clean cannot rewrite it: SQLite would remove app.db-wal" in " ".join(text.split())
    assert " clean " not in text.splitlines()[-1]


def test_a_cell_that_cannot_be_searched_has_a_way_out(data):
    Path("erased.csv").write_text("name,email\nBo,never.stored@example.org\n")
    first = scan()
    assert (first.returncode, paste(first).returncode) == (3, 0)


@pytest.mark.parametrize(
    "name, shown",
    [
        ("uploads/3f2_Claim Dora Velikan.pdf", "uploads/3f2_Claim [value].pdf"),
        ("cv/velikan_dora-2026.docx", "cv/[value]-2026.docx"),
        ("mail/ida.holm@example.org/7.eml", "mail/[value]/7.eml"),
        ("get?who=Dora%20Velikan/7", "[value]/7"),
        ("dora/Velikan/notes.txt", "[value]/[value]/notes.txt"),
        ("uploads/Dora Petrakis.pdf", "uploads/Dora Petrakis.pdf"),
    ],
)
def test_only_the_personal_part_of_a_name_is_masked_and_the_place_still_matches(name, shown):
    assert es.Mask(["Dora Velikan", "ida.holm@example.org"]).show(name) == shown
    assert es.parse_place(es.pasteable_place(shown), "--remove").covers(name)


def test_logs_are_proposed_by_one_glob_that_spares_a_cache_beside_them(data):
    for name in ("logs/a.log", "logs/b.log", "var/c.log", "var/d.log"):
        (data / name).parent.mkdir(exist_ok=True)
        (data / name).write_text(f"start\nlogin of {MAIL}\n")
    (data / "var/cache.json").write_text(json.dumps({"a": {"to": MAIL}, "b": {"to": "stays"}}))
    first = scan()
    assert first.stdout.endswith(
        f"--remove {es.shell_word('logs/*')} --remove var/c.log --remove var/d.log\n"
    )
    paste(paste(first))
    assert [path.name for path in data.rglob("*.*") if MAIL.encode() in path.read_bytes()] == ["cache.json"]
    assert scan().stdout.endswith("--remove var/cache.json --dry-run\n")


def test_a_table_is_not_proposed_while_remove_would_take_a_row_that_is_in_use():
    lost = es.Finding(
        "text", "app.db", "", "notes", records=("1",), record_kind="row", removal=es.SAFE_TO_REMOVE
    )
    live = replace(lost, records=("2",), removal=es.REMOVABLE)
    work = es.WorkList(es.Report("scan", [es.ScanResult("T-1", "PRESENT", findings=[lost, live])]))
    assert (work.places(es.WILL_REMOVE), work.places(es.MAY_REMOVE)) == ([], ["app.db:notes"])


@pytest.mark.parametrize(
    "line, verdict",
    [
        ('{"user_id": 42, "memory": "Has asthma"}', "PRESENT"),
        ("INFO saved userId=42", "PRESENT"),
        ('{"user_id": 421, "took": 42}\n{"user_id": 4, "n": 2}\nuser_id=142', "absent"),
    ],
)
def test_a_short_id_counts_under_its_key(tmp_path, line, verdict):
    (tmp_path / "a.log").write_text(line)
    assert es.scan(tmp_path, requests=[{"user id": 42}]).results[0].verdict == verdict


def test_what_cannot_be_read_in_freed_space_is_cleaned_and_not_accepted(data):
    Path("erased.csv").write_text("email\nnever.stored@example.org\n")
    with database(data / "files.db") as db:
        db.execute("CREATE TABLE files(body)")
        db.execute("INSERT INTO files VALUES (?)", [SEVEN_ZIP[:8] + random.Random(1).randbytes(40_000)])
        db.execute("DELETE FROM files")
    first = scan()
    assert (first.returncode, "--accept" in first.stdout, paste(first).returncode) == (3, False, 0)


def test_a_missing_reader_comes_first(data):
    (data / "old.parquet").write_bytes(b"PAR1\x15" + bytes(40) + b"PAR1")
    bare = [sys.executable, "-S", SCRIPT, "scan", "my data", "--requests", "erased.csv"]
    text = subprocess.run(bare, capture_output=True, text=True, timeout=300).stdout
    assert "  pip install pyarrow: old.parquet\n" in text
    assert text.endswith(" -m pip install pyarrow\n")
