"""What several test files share."""

import io
import json
import os
import shlex
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest

import erasure_selfcheck as es

ROOT = Path(__file__).resolve().parents[1]
SCRIPT = str(ROOT / "erasure_selfcheck.py")
APPS = Path(__file__).with_name("broken_stores.py")
FIVE = ["inspeximus", "qdrant-local", "lancedb", "mem0", "chroma"]
NAME = "Žofia Ňuňáková-Šťastná"
MAIL = "dora.velikan482@example.org"
WORDS = "the user said likes lives at street meeting monday coffee invoice account order about".split()


def not_on_windows(reason):
    return pytest.mark.skipif(sys.platform == "win32", reason=reason)


with_links = not_on_windows("a symbolic link needs a privilege on Windows")
with_modes = not_on_windows("Windows has no POSIX owners and modes")
with_signals = not_on_windows("Windows has no POSIX signals")
with_limits = not_on_windows("Windows has no resource limits")
with_fifos = not_on_windows("Windows has no named pipes in folders")


def run(*words, **how):
    command = [sys.executable, SCRIPT, *map(str, words)]
    return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 900, **how})


def words_of(command):
    """Of a printed command, as this system's shell reads it."""
    if os.name == "nt":
        command = os.path.expandvars(command).replace("\\", "\\\\")
    return shlex.split(command)


def run_json(*words, **how):
    done = run(*words, "--format", "json", **how)
    return done.returncode, json.loads(done.stdout)


def need(*backends):
    for name in backends:
        if not es.is_installed(es.BACKENDS[name]):
            pytest.skip(f"{name} is not installed")
        try:
            es.BACKENDS[name].version()
        except es.Missing as error:
            pytest.skip(f"{name}: {error}")


def app(folder, name):
    """An --app file for one class of broken_stores.py."""
    path = folder / f"{name}.py"
    path.write_text(f"{APPS.read_text()}\n\nStore = {name}\n")
    return path


def read(folder, *needles, libraries=True):
    return es.read_folder(folder, es.Matcher(needles), libraries)


def verdict(folder, needle, **how):
    """What the reader makes of a folder, without the child processes of a scan."""
    reading = read(folder, needle, **how)
    gaps = [es.Problem(gap.code, gap.reason) for gap in reading.gaps if gap.code != es.PICTURE]
    return es.scan_verdict(es.scan_findings(reading.places(0), str, []), gaps)


def verdict_on(folder, data, needle, name="data", **how):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return verdict(folder, needle, **how)


def near_miss(value):
    middle = min((i for i, c in enumerate(value) if c.isalnum()), key=lambda i: abs(i - len(value) // 2))
    return value[:middle] + "q" + value[middle + 1 :]


def assert_only_finds(folder, value, cut=False, **how):
    """Where the value is `cut` in two, the part that it shares with a near miss may leave a doubt."""
    assert verdict(folder, value, **how) == "PRESENT"
    assert verdict(folder, near_miss(value), **how) in ["absent", *["inconclusive"] * cut]


def prose(rng, size):
    return " ".join(rng.choices(WORDS, k=size // 4 + 1))[:size]


def binary(rng, size):
    """Filler that is as much like noise as floats are. Real noise is a gap."""
    data = bytearray(rng.randbytes(size))
    data[3::4] = data[3::4].translate(bytes(0xBC + byte % 2 for byte in range(256)))
    return bytes(data)


def database(path, *pragmas):
    db = sqlite3.connect(path, isolation_level=None)
    for pragma in ("secure_delete=OFF", "synchronous=OFF", *pragmas):
        db.execute(f"PRAGMA {pragma}")
    return closing(db)


def zipped(data, method=zipfile.ZIP_DEFLATED, name="member"):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive:
        archive.writestr(name, data)
    return out.getvalue()


def tarred(data, name="member", format=tarfile.PAX_FORMAT):
    out, info = io.BytesIO(), tarfile.TarInfo(name)
    info.size = len(data)
    with tarfile.open(fileobj=out, mode="w", format=format) as archive:
        archive.addfile(info, io.BytesIO(data))
    return out.getvalue()


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


def census(folder):
    """Cause -> the number of deleted records that a scan without values counts."""
    counted = Counter()
    for finding in (finding for result in es.scan(folder).results for finding in result.findings):
        counted[finding.cause] += finding.count
    return dict(counted)
