"""Whatever goes wrong, SOURCE is unchanged, DEST is whole or missing, and the error names the cause."""

import os
import shutil
import signal
import stat

import pytest
from cleaning import KEPT, notes, run_patched, tree
from support import MAIL, not_on_windows, with_limits, with_links, with_signals

import erasure_selfcheck as es


@pytest.fixture
def old(tmp_path):
    """SOURCE, in a folder that holds nothing else. It has to be the same after the test."""
    folder = tmp_path / "place/old"
    notes(folder / "notes.db")
    (folder / "readme").write_text("no store")
    before = tree(folder)
    yield folder
    assert tree(folder) == before


def beside(old):
    return sorted(os.listdir(old.parent))


def cause_of_failure(tmp_path, old, code, **how):
    status, report = run_patched(tmp_path, code, old, old.with_name("new"), **how)
    assert (status, beside(old), [r["verdict"] for r in report["results"]]) == (3, ["old"], ["error"])
    assert not report["written"] and all(store["state"] != "cleaned" for store in report["stores"])
    return report["results"][0]["problems"][0]


def assert_whole(new):
    assert sorted(os.listdir(new)) == ["notes.db", "readme"]
    assert [r.verdict for r in es.scan(new, values=[MAIL, KEPT]).results] == ["absent", "PRESENT"]


STEPS = [
    "SourceService, 'copy'",
    "Copy, 'fill'",
    "FullText, 'command'",  # in the middle of a transaction
    "SQLiteStore, 'clean'",
    "Copy, 'prove_the_rest'",
    "ScanService, 'read'",
    "Copy, 'flush'",
    "Copy, 'move_to'",
]


def killing(step, name):
    """From a child, it is the command that is killed, and the child then has to end by itself."""
    return f"""
@after({step})
def _(*_):
    os.kill(os.getpid() if __name__ == "__main__" else os.getppid(), {getattr(signal, name):d})
    time.sleep(60)
"""


@pytest.mark.parametrize("step", STEPS)
@with_signals
def test_a_kill_after_each_step(tmp_path, old, step):
    new = old.with_name("new")
    assert run_patched(tmp_path, killing(step, "SIGKILL"), old, new, umask=0) == (-signal.SIGKILL, None)
    (left,) = old.parent.glob(".erasure-clean-*")
    assert (stat.S_IMODE(left.stat().st_mode), new.exists()) == (0o700, step == STEPS[-1])
    if new.exists():
        assert_whole(new)
        shutil.rmtree(new)
    report = es.clean(old, new, values=MAIL)
    assert (report.exit_code, beside(old)) == (0, ["new", "old"])
    assert report.notes[0].startswith(f"Removed {left.name}")


@pytest.mark.parametrize("step, name", [(STEPS[0], "SIGTERM"), (STEPS[2], "SIGINT"), (STEPS[6], "SIGHUP")])
@with_signals
def test_being_told_to_stop_leaves_nothing(tmp_path, old, step, name):
    def hearing():
        signal.signal(getattr(signal, name), signal.SIG_DFL)  # a background job ignores some

    assert run_patched(tmp_path, killing(step, name), old, old.with_name("new"), preexec_fn=hearing) == (
        130,
        None,
    )
    assert beside(old) == ["old"]


def test_the_copy_of_a_run_that_is_under_way_is_only_named(old):
    other = old.with_name(".erasure-clean-abcd1234")
    other.mkdir()
    assert "another run" in es.clean(old, old.with_name("new"), dry_run=True).notes[0]
    with es.held(other):
        assert "another run" in es.clean(old, old.with_name("new")).notes[0]
    assert other.exists()


@with_links
def test_a_link_with_a_leftovers_name_is_not_followed(old):
    old.with_name(".erasure-clean-abcd1234").symlink_to(old)
    assert es.clean(old, old.with_name("new")).exit_code == 0


def test_too_little_free_space_is_found_out_first(old, monkeypatch):
    size = sum(path.stat().st_size for path in old.iterdir())
    monkeypatch.setattr(
        shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=size + 9)
    )
    with pytest.raises(
        es.UsageError, match="too little free space"
    ):  # the database is there twice for a while
        es.clean(old, old.with_name("new"))
    assert beside(old) == ["old"]


@with_limits
def test_a_disk_that_fills_while_copying(tmp_path, old):
    import resource

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))

    cause = cause_of_failure(tmp_path, old, "", preexec_fn=small_files)
    assert cause == "could not copy: notes.db: File too large"


NO_SPACE = "raise OSError(28, os.strerror(28))"
SMALL_FILES = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))"
SQLITE_FULL = "s.db.execute('PRAGMA max_page_count = 1'); s.db.execute('CREATE TABLE more(a)')"


@pytest.mark.parametrize(
    "step, action, cause",
    [
        ("FullText, 'command'", SQLITE_FULL, "notes.db: disk is full"),
        pytest.param(
            "FullText, 'purge'", SMALL_FILES, "the disk was full or failed: notes.db", marks=with_limits
        ),
        ("SQLiteStore, 'clean'", NO_SPACE, "notes.db: No space left"),
        ("Copy, 'make_links'", NO_SPACE, "No space left on device"),
    ],
)
def test_a_disk_that_fills_later(tmp_path, old, step, action, cause):
    assert cause in cause_of_failure(tmp_path, old, f"@after({step})\ndef _(s, *_): {action}")


@pytest.mark.parametrize(
    "step, change, name",
    [
        ("SourceService, 'plan'", "(old / 'readme').unlink()", "readme"),
        ("Copy, 'fill'", "(old / 'readme').write_text('NO STORE')", "readme"),
        ("SQLiteStore, 'clean'", "(old / 'late').touch()", "late"),
        ("Copy, 'flush'", "os.truncate(old / 'notes.db', 4096)", "notes.db"),
        pytest.param(
            "Copy, 'flush'",
            "(old / 'readme').write_text('NO STORE'); os.utime(old / 'readme', (5, 5))",
            "readme",
            marks=not_on_windows("there, st_ctime is when a file was made"),
        ),
    ],
)
def test_a_write_to_source_meanwhile(tmp_path, step, change, name):
    old = notes(tmp_path / "place/old/notes.db").parent
    (old / "readme").write_text("no store")
    os.utime(old / "readme", (5, 5))
    code = f"old = Path({str(old)!r})\n@after({step})\ndef _(*_): {change}"
    assert cause_of_failure(tmp_path, old, code).startswith(f"SOURCE changed meanwhile: {name};")


def sabotage(statement):
    return f"""
@after(SQLiteStore, "clean")
def _(store, job):
    with connect(store.root) as db:
        {statement}
"""


@pytest.mark.parametrize(
    "statement, what",
    [
        ("db.execute('DELETE FROM people')", "table people"),
        ("db.execute('UPDATE notes SET text = upper(text)')", "table notes"),
        ("db.execute('CREATE TABLE more(a)')", "schema"),
        ("db.close(); store.root.unlink()", "table people"),
        ("(job.top / 'readme').write_text('NO STORE')", "not its store's: readme"),
        ("(job.top / 'readme').unlink()", "not its store's: readme"),
        ("(job.top / 'export.json').touch()", "not its store's: export.json"),
    ],
)
def test_the_proof_fails_on_a_remedy_that_does_harm(tmp_path, old, statement, what):
    cause = cause_of_failure(tmp_path, old, sabotage(statement))
    assert cause.startswith("the proof failed") and what in cause


def test_a_remedy_that_does_nothing_is_found_out_by_the_scan(tmp_path, old):
    code = "SQLiteStore.clean = lambda self, job: None"
    assert run_patched(tmp_path, code, old, old.with_name("new"), "--value", MAIL)[0] == 1


@pytest.mark.parametrize("end", [f"raise ValueError({MAIL!r})", "os.kill(os.getpid(), 9)"])
def test_a_remedy_that_stops_half_way_is_undone(tmp_path, old, end):
    code = sabotage(f"db.execute('DROP TABLE people'); Path(f'{{store.root}}-journal').touch(); {end}")
    status, report = run_patched(tmp_path, code, old, old.with_name("new"))
    assert (status, tree(old.with_name("new"))) == (3, tree(old))
    assert "its remedy failed" in str(report) and MAIL not in str(report)


def test_a_dest_that_appears_meanwhile_is_left_alone(tmp_path, old):
    code = f"@after(Copy, 'flush')\ndef _(copy): os.makedirs({str(old.with_name('new') / 'theirs')!r})"
    status, report = run_patched(tmp_path, code, old, old.with_name("new"))
    assert (status, os.listdir(old.with_name("new")), beside(old)) == (3, ["theirs"], ["new", "old"])
    assert report["results"][0]["problems"][0].startswith("DEST: ")


def test_a_source_inside_what_looks_like_a_leftover_is_not_removed(tmp_path):
    source = notes(tmp_path / ".erasure-clean-abcd1234/copy/notes.db").parent
    before = tree(source)
    assert es.clean(source, tmp_path / "new").exit_code == 0
    assert tree(source) == before


def test_all_of_the_copy_is_on_disk_before_it_takes_its_name(old, monkeypatch):
    new, synced = old.with_name("new"), {}
    monkeypatch.setattr(os, "fsync", lambda handle: synced.update({os.fstat(handle).st_ino: new.exists()}))
    assert es.clean(old, new).written
    parts = {path.stat().st_ino: False for path in (new, *new.iterdir())}
    if os.name == "nt":  # which syncs no folder
        assert synced == {path.stat().st_ino: False for path in new.iterdir()}
    else:
        assert synced == {**parts, new.parent.stat().st_ino: True}


def test_a_rewritten_file_does_not_look_like_its_old_self(old):
    """Or a backup that goes by size and time would keep the old one."""
    assert es.clean(old, new := old.with_name("new")).written
    assert (new / "notes.db").stat().st_mtime_ns > (old / "notes.db").stat().st_mtime_ns


def test_a_broken_instrument_is_no_success(old, monkeypatch):
    monkeypatch.setattr(es, "plant", lambda *_: 1 / 0)
    assert es.clean(old, old.with_name("new")).exit_code == 3


def test_a_store_is_excluded_by_a_name_that_looks_like_a_glob(tmp_path):
    old = notes(tmp_path / "old/[backup]/notes.db").parents[1]
    assert [unit.state for unit in es.clean(old, tmp_path / "new", exclude="[backup]").stores] == ["excluded"]
    assert tree(tmp_path / "new") == tree(old)
