"""The manual's commands run on the folder that it describes, and print what it shows."""

import gzip
import json
import re
import shlex
import subprocess
import sys

import pytest
from support import ROOT, SCRIPT, database, not_on_windows, tarred

PAGE = (ROOT / "docs/requests.md").read_text("utf-8")
USERS = [
    (1, "Test Account", "control@example.org"),
    (2, "Dora Velikan", "dora.velikan@example.org"),
    (3, "Boris Tollefsen", "b.tollefsen@example.org"),
    (4, "Hanna Baptiste", "hanna@example.org"),
]


def build(top):
    """Two users were deleted. Their memories, log lines, an invoice, a mention and a backup were not."""
    (top / "erased.csv").write_text(re.search(r"```csv\n(.*?)```", PAGE, re.S)[1])
    for folder in ("logs", "backups"):
        (top / "data" / folder).mkdir(parents=True)
    with database(top / "data/app.db") as db:
        db.execute("CREATE TABLE users(id INTEGER PRIMARY KEY, name, email)")
        db.execute("CREATE TABLE memories(user_id REFERENCES users, text)")
        db.execute("CREATE TABLE invoices(address, total)")
        db.executemany("INSERT INTO users VALUES (?, ?, ?)", USERS)
        memories = [(2, "Has asthma"), (4, "Likes tea"), (4, "Had lunch with Dora Velikan")]
        db.executemany("INSERT INTO memories VALUES (?, ?)", memories)
        db.execute("INSERT INTO invoices VALUES (?, 120)", [USERS[2][2]])
        db.execute("DELETE FROM users WHERE id IN (2, 3)")
    lines = (f"2026-03-0{id} 09:00:00 INFO login of {email}\n" for id, _, email in USERS)
    (top / "data/logs/app.log").write_text("".join(lines))
    (top / "data/backups/may.tar.gz").write_bytes(gzip.compress(tarred(USERS[2][2].encode(), "users.csv")))


def shell(block, top):
    block = block.replace("python3 erasure_selfcheck.py", shlex.join([sys.executable, SCRIPT]))
    how = {"cwd": top, "capture_output": True, "start_new_session": True, "input": "\n\n", "text": True}
    return subprocess.run(["sh", "-ec", block], timeout=300, **how)


@pytest.fixture
def top(tmp_path):
    build(tmp_path)
    return tmp_path


def steps_in(page):
    """(command, the output that is shown after it) for every `sh` block."""
    return re.findall(r"```sh\n([^`]*)```(?:\s*```text\n(.*?)```)?", page, re.S)


def exit_code_of(command, shown, top):
    """Asserts that it prints what is shown. Where lines wrap, and the path of Python, may differ."""
    done = shell(command, top)
    printed = " ".join(done.stdout.split())
    lines = [line.rpartition("erasure_selfcheck.py")[2] for line in shown.splitlines() if line != "..."]
    assert [line for line in lines if " ".join(line.split()) not in printed] == []
    return done.returncode


@not_on_windows("the page's commands are for sh")
def test_the_walk_through_runs_and_its_signature_holds(top):
    """Every step of the page, in order, and then the last one on a changed report."""
    steps = steps_in(PAGE)
    assert [exit_code_of(*step, top) for step in steps] == [1] + [0] * (len(steps) - 1)
    results = json.loads((top / "receipts.jsonl").read_text().splitlines()[-1])["report"]["results"]
    assert [result["verdict"] for result in results] == ["absent", "accepted", "absent"]
    report = top / "report.md"
    report.write_text(report.read_text().replace("absent", "PRESENT", 1))
    assert shell(steps[-1][0], top).returncode != 0


@not_on_windows("the page's commands are for sh")
def test_the_readme_shows_what_the_scan_prints(top):
    (step,) = (step for step in steps_in((ROOT / "README.md").read_text("utf-8")) if " scan " in step[0])
    assert (bool(step[1]), exit_code_of(*step, top)) == (True, 1)


@not_on_windows("the page's commands are for sh")
def test_the_example_of_an_application_is_found_out(tmp_path):
    page = (ROOT / "docs/check.md").read_text("utf-8")
    (tmp_path / "my_store.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    (step,) = (step for step in steps_in(page) if "--app" in step[0])
    assert (bool(step[1]), exit_code_of(*step, tmp_path)) == (True, 1)
