"""The command as people start it, stop it and misuse it."""

import contextlib
import gzip
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
from support import MAIL, NAME, ROOT, SCRIPT, app, not_on_windows, run, run_json, with_limits, with_signals

import erasure_selfcheck as es

SIGKILL = 9  # Windows has no name for it


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A Python with nothing installed."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=os.name != "nt")
    return str(folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))


def bare_run(bare, *words, **how):
    how["env"] = {**os.environ, "PATH": "", **how.get("env", {})}
    return subprocess.run([bare, *map(str, words)], capture_output=True, text=True, **how)


def test_copied_alone_it_gives_a_result_and_says_what_it_looked_for(bare, tmp_path):
    shutil.copy(SCRIPT, tmp_path)
    for name in ("mem0", "chromadb", "langgraph/store/sqlite"):  # data folders
        (tmp_path / name).mkdir(parents=True)
    done = bare_run(bare, "erasure_selfcheck.py", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path)})
    assert done.returncode == 0
    assert "sqlite        absent" in done.stdout
    assert all(word in done.stdout for word in (os.path.join(*Path(bare).parts[-2:]), "mem0ai", "chromadb"))
    assert done.stdout.isascii()
    assert "only SQLite itself was checked" in " ".join(done.stdout.split())
    assert done.stdout.splitlines()[-1].startswith("  pip install ")
    assert max(len(line) for line in done.stdout.splitlines() if bare not in line) <= 80


def test_a_named_backend_has_to_be_there(bare):
    done = bare_run(bare, SCRIPT, "sqlite", "ChromaDB", "pgvector", "graphiti")
    assert done.returncode == 3
    assert "pip install chromadb\n    looked for in" in done.stdout
    assert os.path.join(*Path(bare).parts[-2:]) in done.stdout
    assert 'pip install "graphiti-core[kuzu]" httpx' in done.stdout
    assert "install PostgreSQL and pgvector" in done.stdout


def test_piped(bare, tmp_path):
    (tmp_path / "notes").write_text(MAIL)
    source = Path(SCRIPT).read_text()
    assert bare_run(bare, "-", "sqlite", input=source).returncode == 0
    assert bare_run(bare, "-", "scan", ".", "--value", MAIL, input=source, cwd=tmp_path).returncode == 1


def test_piped_through_powershell_5_which_turns_letters_into_question_marks(bare):
    done = bare_run(bare, "-", "sqlite", input=Path(SCRIPT).read_text().encode("ascii", "replace").decode())
    assert (done.returncode, done.stdout, "run it as a file" in done.stderr) == (2, "", True)


def test_a_user_installation_is_found_and_a_broken_one_is_an_error(tmp_path):
    python = os.path.realpath(sys.executable)  # outside a venv, which has no user site
    env = {"HOME": str(tmp_path), "APPDATA": str(tmp_path)}
    site = Path(bare_run(python, "-m", "site", "--user-site", env=env).stdout.strip())
    site.mkdir(parents=True)
    (site / "inspeximus.py").write_text("import os, sys; raise OSError(sorted(os.environ)[:9])")
    env |= {"AAA_SERVER_URL": "secret"}
    done = bare_run(python, SCRIPT, "inspeximus", "--format", "json", env=env)
    row = json.loads(done.stdout)["results"][0]
    assert (done.returncode, row["verdict"]) == (3, "error")
    assert "ANONYMIZED_TELEMETRY" in row["problems"][0]
    assert "AAA_SERVER_URL" not in row["problems"][0]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, SIGKILL, None])
@with_signals
def test_nothing_is_left_behind(tmp_path, how):
    home, pid_file = tmp_path / "home", tmp_path / "pids"
    home.mkdir()
    env = {**os.environ, "HOME": str(home), "TMPDIR": str(home), "PID_FILE": str(pid_file)}
    command = [sys.executable, SCRIPT, "sqlite", "--app", app(tmp_path, "Hangs"), "--scenario", "quiet"]
    with subprocess.Popen(
        [*command, "--timeout", "60" if how else "2"],
        env=env,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
        if how:
            process.send_signal(how)
    assert process.returncode == {None: 3, SIGKILL: -9}.get(how, 130)
    wait_for(lambda: not any(map(is_running, pid_file.read_text().split())))
    assert how == SIGKILL or not list(home.iterdir())


def children_of(pid):
    return [
        int(child)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for child in path.read_text().split()
    ]


@pytest.mark.parametrize(
    "victim, how, code",
    [("parent", signal.SIGINT, 130), ("parent", SIGKILL, -9), ("child", SIGKILL, 3)],
)
@with_signals
def test_a_scan_that_is_stopped_leaves_no_reader_and_no_verdict(tmp_path, victim, how, code):
    (tmp_path / "home").mkdir()
    (tmp_path / "slow").write_bytes(gzip.compress(random.Random(0).randbytes(1 << 20).hex().encode(), 1) * 30)
    with subprocess.Popen(
        [sys.executable, SCRIPT, "scan", tmp_path / "slow", "--value", MAIL],
        env={**os.environ, "TMPDIR": str(tmp_path / "home")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_for(lambda: any(map(has_opened_slow, children_of(process.pid))))
        readers = children_of(process.pid)
        for pid in [process.pid] if victim == "parent" else filter(has_opened_slow, readers):
            os.kill(pid, how)
    assert process.returncode == code
    wait_for(lambda: not any(map(is_running, readers)))
    assert code == -9 or not list((tmp_path / "home").iterdir())


def has_opened_slow(pid):
    with contextlib.suppress(OSError):
        return any(os.readlink(fd).endswith("/slow") for fd in Path(f"/proc/{pid}/fd").iterdir())


@pytest.mark.parametrize("words, progress", [(["sqlite"], b"sqlite: "), (["scan", ROOT / "docs"], b"MB/s")])
@not_on_windows("Windows has no pseudo-terminals")
def test_a_terminal_gets_progress_and_colour(words, progress):
    ours, theirs = os.openpty()
    env = {**os.environ, "NO_COLOR": ""}
    with subprocess.Popen([sys.executable, SCRIPT, *words], stdout=theirs, stderr=theirs, env=env):
        os.close(theirs)
        output = b""
        with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while data := terminal.read(4096):
                output += data
    assert progress in output
    assert b"\x1b[32mok" in output


@pytest.mark.parametrize(
    "words, cause",
    [
        ("chrome", "unknown backend"),
        ("--app missing.py", "no such file"),
        ("--set chroma.sync=5", "unknown option"),
        ("--set chroma.sync_threshold=many", "takes a number"),
        ("--set chroma.sync_threshold=1", "takes a number"),
        ("sqlite --set chroma.sync_threshold=5", "does not check"),
        ("--timeout 0", "--timeout"),
        ("--until-gone 0", "--until-gone"),
        ("--until-gone --scenario busy", "quiet"),
        ("--baseline missing.json", "No such file"),
        ("--output missing/report", "--output"),
        ("--output same --receipt same", "also uses"),
        ("--scenario loud", "invalid choice"),
        ("--verbose", "unknown argument --verbose"),
        ("verify missing", "No such file"),
    ],
)
def test_wrong_use(tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    assert es.main(words.split()) == 2
    output = capsys.readouterr()
    assert (cause in output.err, output.out) == (True, "")


def test_help_version_and_list():
    assert "examples:" in run("--help").stdout
    assert "examples:" in run("scan", "--help").stdout
    assert es.__version__ in run("--version").stdout
    assert all(name in run("--list").stdout for name in ("sqlite", "delentia", "chroma.sync_threshold"))


def test_keep_and_output(tmp_path):
    for _ in range(2):
        done = run("--app", app(tmp_path, "KeepsLog"), "--keep", tmp_path / "k", "--output", tmp_path / "out")
    assert (done.stdout, (tmp_path / "out").read_text().count("instrument")) == ("", 1)
    (target,) = json.loads((tmp_path / "k/KeepsLog-quiet-id-2.targets.json").read_text())
    assert target["text"] in (tmp_path / "k/KeepsLog-quiet-id-2/log").read_text()
    assert (tmp_path / "k/KeepsLog-quiet-id/log").exists()


def test_a_closed_pipe_changes_no_exit_code(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    how = {"capture_output": False, "stdout": writer, "stderr": subprocess.PIPE}
    done = run("--app", app(tmp_path, "KeepsLog"), **how)
    os.close(writer)
    assert (done.returncode, done.stderr) == (1, "")


@with_limits
def test_a_full_disk_is_no_verdict(tmp_path):
    import resource

    done = run("sqlite", "--output", "/dev/full")
    assert (done.returncode, "No space left" in done.stderr) == (3, True)
    for limit in (100, 20_000):  # too small for the instrument, then for the busy store

        def fill(limit=limit):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

        code, report = run_json("sqlite", "--scenario", "busy", preexec_fn=fill)
        assert (code, report["results"][0]["verdict"]) == (3, "error" if limit > 100 else "inconclusive")


def test_a_locale_that_is_not_utf8(tmp_path):
    (tmp_path / "žltý.txt").write_text(NAME, encoding="utf-8")
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for format in ("text", "json", "markdown", "junit"):
        done = run("scan", tmp_path, "--value", NAME, "--format", format, env=env)
        assert (done.returncode, done.stderr) == (1, "")
