"""What Windows and macOS do differently, modelled so that it runs on Linux."""

import json
import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from cleaning import KEPT, notes, patched_script, run_patched, tree
from support import MAIL, NAME, census, need, not_on_windows, run, verdict

import erasure_selfcheck as es

# A symbolic link that `lstat` describes as Windows does a junction.
JUNCTIONS = """
real_lstat = os.lstat
def lstat(path, **how):
    info = real_lstat(path, **how)
    if not stat.S_ISLNK(info.st_mode) or sys._getframe(1).f_globals is not globals():
        return info
    fields = {name: getattr(info, name) for name in dir(info) if name.startswith("st_")}
    return SimpleNamespace(**{**fields, "st_mode": stat.S_IFDIR | 0o777, "st_reparse_tag": 0xA0000003})
os.lstat, make_junction = lstat, Path.symlink_to
"""

# Apple's build of SQLite is defensive (option 1010), and keeps the -wal when it closes (control 10).
APPLES_SQLITE = """
import _sqlite3, ctypes
library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
def on_open(db):
    library.sqlite3_file_control(ctypes.c_void_p(db), b"main", 10, ctypes.byref(ctypes.c_int(1)))
    return library.sqlite3_db_config(ctypes.c_void_p(db), 1010, 1, None)
library.sqlite3_auto_extension(on_open)
"""
is_a_model = not_on_windows("it is a model for other systems")


@pytest.fixture
def data(tmp_path):
    return notes(tmp_path / "place/data/app/notes.db", "journal_mode = WAL").parents[1]


@is_a_model
def test_a_junction_is_kept_as_a_link(tmp_path, data):
    outside = tmp_path / "outside"
    (outside / "closed").mkdir(0o555, parents=True)
    (outside / "a.log").write_text(f"10:00:00 {MAIL}\n")
    (data / "logs").symlink_to(outside)
    (data / "current").symlink_to(data / "app")
    before = tree(outside)
    status, report = run_patched(tmp_path, JUNCTIONS, data, data.with_name("new"))
    assert (status, "use --swap" in report["results"][0]["problems"][0]) == (3, True)
    failing = f"{JUNCTIONS}\ngive_access = lambda *_: os.stat('')"  # so the copy is removed, with its links
    assert run_patched(tmp_path, failing, data, "--swap")[0] == 3
    status, report = run_patched(tmp_path, JUNCTIONS, data, "--swap", "--value", MAIL, "--remove", "logs")
    assert (status, report["swapped"], "outside SOURCE" in report["removed"][0]["kept"]) == (1, True, True)
    assert [(data / name).readlink() for name in ("logs", "current")] == [outside, data / "app"]
    assert tree(outside) == before


@is_a_model
def test_a_scan_follows_a_junction_once_and_reads_where_it_leads(tmp_path, data):
    (tmp_path / NAME).mkdir()
    (data / "uploads").symlink_to(tmp_path / NAME)
    (data / "again").symlink_to(data)
    command = [sys.executable, patched_script(tmp_path, JUNCTIONS), "scan", data, "--value", NAME]
    report = json.loads(subprocess.run([*command, "--format", "json"], capture_output=True).stdout)
    assert (report["results"][0]["verdict"], report["scope"]["files"]["read"]) == ("PRESENT", 1)


def test_files_that_share_one_number_are_all_read(tmp_path, monkeypatch):
    """As on a cloud drive, or a folder that a virtual machine shares."""
    (tmp_path / "a.txt").write_text(KEPT)
    (tmp_path / "b.txt").write_text(MAIL)
    lstat = os.lstat

    def with_one_number(path):
        mode, _, *rest = info = lstat(path)
        return os.stat_result([mode, 7, *rest], {"st_mtime_ns": info.st_mtime_ns, "st_blocks": 8})

    monkeypatch.setattr(os, "lstat", with_one_number)
    assert verdict(tmp_path, MAIL) == "PRESENT"


@is_a_model
def test_apples_sqlite_cleans_and_still_sees_damage(tmp_path, data):
    broken = notes(data / "broken.db")
    broken.write_bytes(broken.read_bytes()[:4096] + b"\x0d" + bytes(4095) + broken.read_bytes()[8192:])
    _, report = run_patched(tmp_path, APPLES_SQLITE, data, "--swap")
    assert [store["state"] for store in report["stores"]] == ["cleaned", "unchanged"]
    assert "it is damaged" in report["stores"][1]["notes"][0]
    assert (verdict(data / "app", MAIL), verdict(data / "app", KEPT)) == ("absent", "PRESENT")


def test_a_path_is_spelt_as_it_is_stored_where_any_spelling_finds_it(tmp_path, monkeypatch):
    stored = tmp_path / unicodedata.normalize("NFD", "Údaje/app")
    stored.mkdir(parents=True)
    monkeypatch.setattr(os.path, "exists", lambda path: Path(path).name != "New")
    assert str(es.spelt_as_stored(tmp_path / "údaje/APP/New")) == str(stored / "New")


def test_names_with_separate_accents_are_found_masked_and_named_by_a_typed_place(tmp_path):
    for name in (f"přílohy/{NAME}.txt", f"výpisy/{NAME}.txt"):
        (path := tmp_path / "data" / unicodedata.normalize("NFD", name)).parent.mkdir(parents=True)
        path.write_text("a letter")
    (tmp_path / "data/readme").write_text("no store")
    places = {"remove": "přílohy/*", "exclude": "výpisy"}
    report = es.clean(tmp_path / "data", tmp_path / "new", values=NAME, **places)
    assert (report.exit_code, report.removed[0]["count"]) == (0, 1)
    found = es.scan(tmp_path / "data", values=NAME)
    assert found.exit_code == 1 and "Ňuňáková" not in unicodedata.normalize("NFC", found.render())


@pytest.mark.libraries
@pytest.mark.parametrize("backend", ["lancedb", "qdrant-edge", "milvus-lite", "llama-index"])
def test_the_files_that_macos_adds_to_a_store_change_nothing(tmp_path, backend):
    """Finder leaves a .DS_Store in a folder. A share or a tar file has ._NAME beside each NAME."""
    need(backend)
    run(backend, "--scenario", "quiet", "--keep", tmp_path / "kept")
    store = tmp_path / f"kept/{backend}-quiet-id"
    before = census(store)
    for path in list(store.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(163, b"\0"))
        path.with_name(".DS_Store").write_bytes(b"\0\0\0\1Bud1".ljust(6148, b"\0"))
    report = es.clean(store, tmp_path / "new", values=MAIL)
    assert (census(store), report.results[0].verdict) == (before, "absent")
    assert {unit.state for unit in report.stores} == {"cleaned"}
