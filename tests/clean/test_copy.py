"""What `clean` keeps of a folder besides its stores: files, modes, owners and links."""

import os
import socket

import pytest
from cleaning import KEPT, notes, run_patched, tree
from support import MAIL, not_on_windows, with_fifos, with_links, with_modes

import erasure_selfcheck as es


@pytest.fixture
def old(tmp_path):
    notes(tmp_path / "old/app/notes.db")
    return tmp_path / "old"


def without_content(folder, name):
    found = tree(folder)
    return {**found, name: found[name][:3]}


@with_modes
def test_other_files_modes_owners_and_times_stay(tmp_path, old):
    (old / "empty/deep").mkdir(parents=True)
    for name, mode in {
        "run.sh": 0o4751,
        "app/key": 0o400,
        os.fsdecode(b"\xff\n -x"): 0o666,
        "none": 0o640,
    }.items():
        (old / name).write_bytes(b"" if name == "none" else b"\0\0data\0")
        (old / name).chmod(mode)
        os.utime(old / name, ns=(1, 1_234_567_890_000_000_000))
    if os.geteuid() == 0:
        for name in (".", "app", "app/notes.db", "app/key"):
            os.chown(old / name, 4321, 8765)
    for name, mode in {"app/notes.db": 0o440, "app": 0o550, "empty": 0o2770, ".": 0o500}.items():
        (old / name).chmod(mode)
    before = tree(old)
    assert es.clean(old, tmp_path / "new", values=MAIL).exit_code == 0
    assert without_content(tmp_path / "new", "app/notes.db") == without_content(old, "app/notes.db")
    assert (tree(old), sorted(os.listdir(tmp_path))) == (before, ["new", "old"])


@not_on_windows("Windows makes no holes unless asked, and stat counts no blocks")
def test_a_sparse_file_stays_sparse(tmp_path, old):
    with open(old / "sparse", "wb") as file:
        file.seek(3 << 20)
        file.write(b"middle")
        file.truncate(40 << 20)
    assert es.clean(old, tmp_path / "new").exit_code == 0
    assert (tmp_path / "new/sparse").read_bytes() == (old / "sparse").read_bytes()
    assert (tmp_path / "new/sparse").stat().st_blocks * 512 < 2 << 20


@pytest.mark.parametrize("name, dest", [("old", "new"), ("copy", "deeper/new")])
@with_links
def test_no_link_leads_back_into_source(tmp_path, old, name, dest):
    old, new = old.rename(tmp_path / name), tmp_path / dest
    new.parent.mkdir(exist_ok=True)
    outside = notes(tmp_path / "outside/other.db")
    (tmp_path / "alias").symlink_to(old)
    inward = {
        "relative": "app/notes.db",
        "chain": "relative",
        "absolute": old / "app/notes.db",
        "round": f"../{name}/app/notes.db",
        "aliased": tmp_path / "alias/app/notes.db",
    }
    for link, target in {
        **inward,
        "out": "../outside",
        "loop": "loop",
        "nowhere": "missing",
        "top": ".",
    }.items():
        (old / link).symlink_to(target)
    before = tree(old), tree(outside.parent)
    report = es.clean(tmp_path / "alias", new, values=MAIL)
    assert (tree(old), tree(outside.parent)) == before
    assert {(new / link).resolve() for link in inward} == {new / "app/notes.db"}
    assert [os.readlink(new / link) for link in ("chain", "loop", "nowhere")] == [
        "relative",
        "loop",
        "missing",
    ]
    assert (new / "out").resolve() == outside.parent
    assert (report.exit_code, {f.file for f in report.results[0].findings}) == (1, {"out/other.db"})
    assert "Links out of SOURCE are kept, and where they lead needs a clean of its own: out" in report.notes


@with_links
def test_a_store_with_a_linked_part_is_left_unchanged(tmp_path, old):
    (tmp_path / "log").write_bytes(b"")
    (old / "app/notes.db-wal").symlink_to(tmp_path / "log")
    report = es.clean(old, tmp_path / "new")
    assert (report.exit_code, report.stores[0].notes) == (3, ["a part of it is a link: app/notes.db-wal"])
    assert tree(tmp_path / "new") == tree(old)


@with_fifos
def test_hard_links_and_special_files_are_named(tmp_path, old, monkeypatch):
    os.link(old / "app/notes.db", old / "twin.db")
    os.link(old / "app/notes.db", tmp_path / "snapshot.db")
    os.mkfifo(old / "pipe")
    monkeypatch.chdir(old)  # a socket's path has to be short
    with socket.socket(socket.AF_UNIX) as own:
        own.bind("socket")
    before = (tmp_path / "snapshot.db").read_bytes()
    report = es.clean(old, tmp_path / "new", values=[MAIL, KEPT])
    assert [result.verdict for result in report.results] == ["absent", "PRESENT"]
    assert ((tmp_path / "snapshot.db").read_bytes(), sorted(os.listdir(tmp_path / "new"))) == (
        before,
        ["app", "twin.db"],
    )
    assert "Pipes, sockets and devices are not copied: pipe and 1 more" in report.notes
    assert any(note.startswith("Hard links") and "app/notes.db and 1 more" in note for note in report.notes)


def test_a_copy_that_lacks_bytes_is_noticed(tmp_path, old):
    (old / "plain").write_text("all of this")
    code = "whole = pieces_of\ndef pieces_of(*a, **k): return (p.replace(b'all', b'ALL') for p in whole(*a))"
    status, report = run_patched(tmp_path, code, old, tmp_path / "new")
    assert (status, "plain: the copy differs" in report["results"][0]["problems"][0]) == (3, True)


@pytest.mark.parametrize("suffix", ["-journal", "-wal", "-shm"])
@pytest.mark.parametrize("is_database", [False, True])
def test_a_file_that_only_has_the_name_of_a_databases_log_is_kept(tmp_path, old, suffix, is_database):
    namesake = old / f"app/notes.db{suffix}"
    namesake.write_bytes(
        (old / "app/notes.db").read_bytes() if is_database else f"Monday: met {KEPT}".encode()
    )
    report = es.clean(old, tmp_path / "new")
    assert (report.exit_code, namesake.name in report.stores[0].notes[0]) == (3, True)
    assert KEPT.encode() in (tmp_path / "new/app" / namesake.name).read_bytes()
