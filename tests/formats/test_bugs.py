"""A bug is not damage: whichever parser has one, nobody is cleared."""

import base64
import gzip
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
from fuzz import samples
from support import SCRIPT, database, prose, read, tarred, verdict, zipped

import erasure_selfcheck as es

STRANGER = "nobody.at.all@example.net"
SECRET = "a message that quotes the data"
PACKED = gzip.compress(prose(random.Random(0), 2000).encode())
ARCHIVES = samples("archive")
# A function that each format's parser needs, and files of that format.
PARSERS = {
    "record_values": lambda: samples("sqlite"),
    "wal_frames": lambda: samples("wal"),
    "leaf_entries": lambda: samples("fts5"),
    "lzf": lambda: samples("rdb"),
    "payload_at": lambda: samples("qdrant"),
    "logged_operations": lambda: samples("qdrant"),
    "fsst_decode": lambda: samples("lance"),
    "fst_value": lambda: samples("terms"),
    "xlog_records": lambda: {"000000010000000000000001": b"x"},
    "read_tar": lambda: {"a": tarred(b"text")},
    "decoder_for": lambda: {"a": zipped(b"text")},
    "decoded_from": lambda: {"a": PACKED},
    "decompress": lambda: {"a": b"amid other data " + PACKED},
    "decoded_by": lambda: {"a": json.dumps(["é", base64.b64encode(PACKED).decode()])},
    "pickled_texts": lambda: {"a": ARCHIVES["j"]},
}


def broken(*_, **__):
    raise KeyError(SECRET)


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())


def assert_bug_shows(folder):
    bugs = [
        gap for gap in read(folder, STRANGER, [0.25] * 16, libraries=False).gaps if gap.code == es.INTERNAL
    ]
    assert bugs and all("KeyError at line" in bug.reason and SECRET not in bug.reason for bug in bugs)
    assert not any(bug.format for bug in bugs)  # or calibration could excuse it


@pytest.mark.parametrize("function", PARSERS)
def test_a_broken_parser_leaves_a_gap(tmp_path, monkeypatch, with_bugs, function):
    write(tmp_path, PARSERS[function]())
    monkeypatch.setattr(es, function, broken)
    assert_bug_shows(tmp_path)


@pytest.mark.parametrize("row", [row for row in es.FORMATS if row.open], ids=lambda row: row.name)
def test_every_row_of_the_table(tmp_path, monkeypatch, with_bugs, row):
    write(tmp_path, {"a": b"\0 any bytes"})
    monkeypatch.setattr(es, "formats_of", lambda *_: [row._replace(open=broken)])
    assert_bug_shows(tmp_path)


@pytest.mark.libraries
def test_our_bug_is_not_taken_for_pypdf_s_complaint(tmp_path, monkeypatch, with_bugs):
    pytest.importorskip("pypdf")
    write(tmp_path, samples("pdf"))
    monkeypatch.setattr(es, "names_its_letters", broken)
    assert es.INTERNAL in {gap.code for gap in read(tmp_path, STRANGER).gaps}


def test_a_stream_in_freed_space_excuses_damage_and_no_bug(tmp_path, monkeypatch, with_bugs):
    with database(tmp_path / "m.db") as db:
        db.execute("CREATE TABLE t(x)")
        db.executemany("INSERT INTO t VALUES (?)", [["first"], [b"......" + PACKED[:-6]], ["last"]])
        db.execute("DELETE FROM t WHERE rowid = 2")
    assert verdict(tmp_path, STRANGER) == "absent"
    monkeypatch.setattr(es, "decoded_by", broken)
    assert verdict(tmp_path, STRANGER) == "inconclusive"


def test_a_bug_fails_any_other_test(tmp_path, monkeypatch):
    write(tmp_path, {"a": PACKED})
    monkeypatch.setattr(es, "decoded_by", broken)
    with pytest.raises(pytest.fail.Exception):
        read(tmp_path, STRANGER)


@pytest.mark.parametrize(
    "patch, size",
    [
        ("DatabaseReader.read = lambda _: None", 0),
        pytest.param("Sieve.by_numpy = lambda *_: []", es.NUMPY_FROM, marks=pytest.mark.libraries),
    ],
)
def test_the_instrument_takes_the_path_of_the_scan(tmp_path, patch, size):
    write(tmp_path, {"data/a": bytes(random.Random(0).choices(b"ab ", k=1000)) * (1 + size // 1000)})
    start = 'if __name__ == "__main__":'
    write(tmp_path, {"broken.py": Path(SCRIPT).read_text("utf-8").replace(start, f"{patch}\n{start}")})
    command = [sys.executable, "broken.py", "scan", "data", "--value", STRANGER, "--format", "json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=300)
    assert (done.returncode, json.loads(done.stdout)["instrument"]) == (3, "BROKEN")
