"""Input that is too large, and surroundings that are unfit."""

import os
import subprocess
import sys

import pytest
from support import MAIL, ROOT, not_on_windows, run, run_json, snapshot, with_limits

import erasure_selfcheck as es


def capped(size):
    import resource

    return lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "store/notes").write_text("nobody")
    return tmp_path / "store"


@pytest.mark.parametrize("words", ["scan store --requests", "sqlite --baseline", "--app", "verify"])
@with_limits
def test_a_huge_file_is_refused_by_its_limit(store, words):
    with open(store.parent / "huge", "wb") as file:
        file.write(es.RECEIPT_START)
        file.truncate(2 << 30)
    done = run(*words.split(), "huge", cwd=store.parent, preexec_fn=capped(1 << 30))
    assert (done.returncode, " over " in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "header, row, rows",
    [
        ("name", "a", 7_000_000),
        ("name" + ",mail" * 199, MAIL, 1000),
        ("first," * 99 + "last," * 99, MAIL, 20),
    ],
)
@with_limits
def test_a_table_that_is_small_only_on_disk_is_refused(store, header, row, rows):
    done = run("scan", store, "--requests", "-", input=header + f"\n{row}" * rows, preexec_fn=capped(1 << 30))
    assert (done.returncode, "the limit of" in done.stderr) == (2, True)


@with_limits
def test_a_receipt_log_is_streamed(store):
    """The log is larger than all the memory that the command may use."""
    log, head = store.parent / "log", None
    with open(log, "wb") as file:
        for _ in range(180):
            line = es.receipt_line({"schema": 1, "time": "", "report": "x" * (1 << 20), "prev": head})
            file.write(line + b"\r\n")
            head = es.digest(line)
    code = "import erasure_selfcheck as es, sys; es.append_receipt(sys.argv[1], es.Report('scan', []))"
    subprocess.run([sys.executable, "-c", code, log], cwd=ROOT, preexec_fn=capped(160 << 20), check=True)
    done = run("verify", log, "--head", head, preexec_fn=capped(160 << 20))
    log.unlink()
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "intact: 181 receipts")


def test_endless_empty_lines_are_no_receipt_log(tmp_path):
    (tmp_path / "log").write_text("\n" * 5000)
    with pytest.raises(es.UsageError, match="1,000 empty or cut-off lines"):
        es.verify(tmp_path / "log")


@pytest.mark.parametrize(
    "spoil", [lambda: os.close(2), lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 2)]
)
@pytest.mark.parametrize(
    "words, code", [("--scenario loud", 2), ("scan missing", 2), (f"scan . --value {MAIL}", 0)]
)
@not_on_windows("Windows has no preexec_fn")
def test_a_closed_or_full_stderr_changes_no_exit_code(store, spoil, words, code):
    done = run(*words.split(), cwd=store, preexec_fn=spoil)
    assert (done.returncode, bool(done.stdout)) == (code, not code)


@pytest.mark.parametrize("temp", ["/proc", "missing", "."])
def test_an_unfit_tmpdir_is_noted_and_the_store_is_not_touched(store, temp):
    before = snapshot(store), store.stat().st_mtime_ns
    code, report = run_json("scan", ".", "--value", MAIL, cwd=store, env={**os.environ, "TMPDIR": temp})
    assert (code, report["notes"][0].startswith("TMPDIR cannot be written")) == (0, True)
    assert (snapshot(store), store.stat().st_mtime_ns) == before


def test_with_no_other_place_for_scratch_files_there_is_no_verdict(store, monkeypatch, capsys):
    monkeypatch.chdir(store)
    for name in ("TMPDIR", "TEMP", "TMP"):
        monkeypatch.setenv(name, str(store))
    monkeypatch.setattr(es, "USUAL_TEMP", ())
    before = store.stat().st_mtime_ns
    assert es.main(["scan", ".", "--value", MAIL]) == 3
    assert ("set TMPDIR" in capsys.readouterr().err, store.stat().st_mtime_ns) == (True, before)


@pytest.mark.parametrize("stray", ["Marisol Quenneville", "Quenneville", "030/4471102", "Quellweg 5/2", MAIL])
def test_a_value_without_its_flag_is_not_shown(store, capsys, stray):
    assert es.main(["scan", str(store), stray]) == 2
    assert capsys.readouterr().err.endswith("PATH number 2 (not shown: a value needs --value)\n")


@pytest.mark.parametrize("words", [["dta"], ["store", "./dta"], ["store/dta", "--value", MAIL]])
def test_a_mistyped_path_is_shown(store, monkeypatch, capsys, words):
    monkeypatch.chdir(store.parent)
    assert es.main(["scan", *words]) == 2
    assert capsys.readouterr().err.endswith("dta\n")
