"""`clean --swap`, the steps that do it by hand, and the refusal of a folder that is in use."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest
from cleaning import KEPT, notes, run_patched, tree
from support import MAIL, database, not_on_windows, run, with_links, with_signals

import erasure_selfcheck as es


@pytest.fixture
def data(tmp_path, monkeypatch):
    notes(tmp_path / "place/data/app/notes.db")
    monkeypatch.chdir(tmp_path / "place")
    return tmp_path / "place/data"


def verdicts(folder):
    return [result.verdict for result in es.scan(folder, values=[MAIL, KEPT]).results]


def assert_swapped(data, before, *others):
    assert sorted(os.listdir(data.parent)) == sorted(["data", "data.old", *others])
    assert (tree(data.with_name("data.old")), verdicts(data)) == (before, ["absent", "PRESENT"])


def paste(report):
    return subprocess.run(report.stdout.splitlines()[-1], shell=True).returncode


def test_a_swap_and_its_last_step(data):
    before = tree(data)
    done = run("clean", "data/", "--swap", "--value", MAIL)
    assert (done.returncode, "holds the data until you remove it" in " ".join(done.stdout.split())) == (
        0,
        True,
    )
    assert_swapped(data, before)
    again = run("clean", "data", "--swap")
    assert (again.returncode, "SOURCE.old exists" in again.stderr) == (2, True)
    assert (paste(done), os.listdir()) == (0, ["data"])


def test_the_steps_by_hand_change_nothing_a_second_time(data):
    before = tree(data)
    done = run("clean", "data", "R&D new")
    for _ in range(2):
        paste(done)
        assert_swapped(data, before)


@with_links
def test_a_link_is_followed(data, tmp_path):
    before = tree(data)
    (tmp_path / "link").symlink_to(data)
    assert es.clean(tmp_path / "link", swap=True).swapped
    assert_swapped(data, before)


@with_links
def test_the_steps_by_hand_move_the_real_folder_and_only_once(data):
    before = tree(data)
    os.symlink("data", "link")
    done = run("clean", "link", "new one")
    assert (paste(done), paste(done)) == (0, 1)
    assert_swapped(data, before, "link")


@pytest.mark.parametrize("words", ["data", "data new --swap", "data --swap --output data.old"])
def test_wrong_use(data, words):
    assert (es.main(["clean", *words.split()]), os.listdir()) == (2, ["data"])


def test_no_swap_from_inside(data):
    assert "from outside" in run("clean", ".", "--swap", cwd=data).stderr
    assert run("clean", ".", "../new", cwd=data).returncode == 0


def around_rename(number, when, action):
    """Code that acts before or after the first or second rename of the swap."""
    return f"""
renames, rename = itertools.count(1), Path.rename
def acting(*paths):
    is_due = __name__ == "__main__" and next(renames) == {number}
    if is_due and {when == "before"}: {action}
    rename(*paths)
    if is_due and {when == "after"}: {action}
Path.rename = acting
"""


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
@pytest.mark.parametrize("number, when", [(1, "before"), (1, "after"), (2, "before"), (2, "after")])
@with_signals
def test_a_kill_at_each_step_of_the_swap(tmp_path, data, name, number, when):
    before, code = tree(data), around_rename(number, when, f"os.kill(os.getpid(), {getattr(signal, name):d})")
    assert run_patched(tmp_path, code, data, "--swap")[1] is None
    assert data.exists() or name == "SIGKILL"
    assert run("clean", data, "--swap").returncode == (2 if (number, when) == (2, "after") else 0)
    assert_swapped(data, before)


def test_a_folder_that_is_made_after_a_kill_does_not_pass_for_the_data(tmp_path, data):
    before = tree(data)
    run_patched(tmp_path, around_rename(1, "after", "os._exit(9)"), data, "--swap")
    notes(data / "fresh.db")
    assert "YOUR DATA IS IN data.old" in run("clean", data, "--swap").stderr
    data.rename("fresh")
    assert run("clean", data, "--swap").returncode == 0
    assert_swapped(data, before, "fresh")


def test_a_write_at_the_last_moment_undoes_the_swap(tmp_path, data):
    code = around_rename(1, "before", "open('data/late', 'x')")
    status, report = run_patched(tmp_path, code, data, "--swap")
    assert (status, report["swapped"], os.listdir(), (data / "late").exists()) == (3, False, ["data"], True)


@contextmanager
def application(code, **how):
    script = f"import os, sqlite3\n{code}\nprint(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], start_new_session=True, **pipes, **how) as process:
        process.stdout.readline()
        yield process
        process.kill()


IN_WAL_MODE = "db = sqlite3.connect('data/app/notes.db'); db.executescript('PRAGMA journal_mode=WAL; VACUUM')"
MAPPED = """import ctypes; handle = os.open('data/app/notes.db', os.O_RDWR)
ctypes.CDLL(None).mmap(None, 9, 3, 1, handle, ctypes.c_long(0)); os.close(handle)"""
FLOCKED = "import fcntl; file = open('data/.lock', 'w'); fcntl.flock(file, fcntl.LOCK_EX)"
BY_POSIX = not_on_windows("on Windows only an open file shows that a folder is in use")


@pytest.mark.parametrize(
    "code",
    [
        IN_WAL_MODE,
        "log = open('data/log', 'a')",
        *(pytest.param(code, marks=BY_POSIX) for code in (MAPPED, "os.chdir('data/app')")),
    ],
)
def test_a_folder_that_is_in_use_is_refused(data, code):
    with application(code) as process:
        for report in (es.clean(data, swap=True), es.clean(data, "new")):
            assert (report.exit_code, os.listdir()) == (3, ["data"])
            holder = "another process" if os.name == "nt" else f"process {process.pid} (python"
            assert holder in report.results[0].problems[0]
        assert es.clean(data, swap=True, dry_run=True).exit_code == 0


@pytest.mark.parametrize("code", [IN_WAL_MODE, pytest.param(FLOCKED, marks=BY_POSIX)])
def test_a_process_that_cannot_be_seen_shows_by_its_locks(tmp_path, data, code):
    with application(code):
        status, report = run_patched(tmp_path, "holders_in_proc = lambda *_: ()", data, "--swap")
    assert (status, "is in use" in report["results"][0]["problems"][0]) == (3, True)


def test_the_calling_program_is_refused_too_and_keeps_its_locks(data):
    with database(data / "a.db", "journal_mode = WAL") as db:
        db.execute("CREATE TABLE t(a)")
        assert not es.clean(data, swap=True).written
        assert es.clean(data, swap=True, dry_run=True).exit_code == 0
        other = "import sqlite3; sqlite3.connect('data/a.db', timeout=0).execute('PRAGMA journal_mode=OFF')"
        assert b"locked" in subprocess.run([sys.executable, "-c", other], capture_output=True).stderr


def test_an_application_that_starts_meanwhile(tmp_path, data):
    code = "@after(Copy, 'flush')\ndef _(copy): copy.kept = open('data/app/notes.db')"
    assert (run_patched(tmp_path, code, data, "--swap")[0], os.listdir()) == (3, ["data"])


@pytest.mark.parametrize("point", ["data", "data/app"])
@not_on_windows("a volume inside a folder is a junction on Windows")
def test_a_mount_point(tmp_path, data, point):
    """With a table of mounts that says so, as a test may not mount anything. The steps are really run."""
    before, inode = tree(data), os.stat(point).st_ino
    code = f"mounts_of = lambda process: {{Mount('0:1', '/volume', {str(data.parent / point)!r})}}"
    assert (run_patched(tmp_path, code, data, "--swap"), os.listdir()) == ((2, None), ["data"])
    done = subprocess.run(
        [sys.executable, tmp_path / "patched.py", "clean", "data", "new"], capture_output=True, text=True
    )
    assert ("mount point" in " ".join(done.stdout.split()), paste(done), paste(done)) == (True, 0, 1)
    assert_swapped(data, before)
    assert os.stat(point).st_ino == inode


@not_on_windows("a volume inside a folder is a junction on Windows")
def test_this_systems_mount_points_are_seen():
    assert "is a mount point" in es.swap_refusal("/dev")
