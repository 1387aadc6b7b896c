"""The copy grants nobody more than SOURCE did."""

import os
import stat
import struct
import sys

import pytest
from cleaning import notes, run_patched
from support import with_modes

import erasure_selfcheck as es

ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


@pytest.fixture
def old(tmp_path):
    return notes(tmp_path / "old/notes.db").parent


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def acl_for(user):
    entries = [(1, 7, -1), (2, 7, user), (4, 0, -1), (16, 7, -1), (32, 0, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


@pytest.mark.skipif(sys.platform != "linux", reason="POSIX ACLs")
def test_acls_are_those_of_source_and_not_of_the_folder_above(tmp_path, old):
    (old / "shared").touch()
    os.setxattr(old / "shared", ACL, acl_for(4343))
    os.setxattr(tmp_path, DEFAULT_ACL, acl_for(4242))
    assert es.clean(old, new := tmp_path / "new").exit_code == 0
    assert not {ACL, DEFAULT_ACL} & {*os.listxattr(new), *os.listxattr(new / "notes.db")}
    assert os.getxattr(new / "shared", ACL) == acl_for(4343)
    assert run_patched(tmp_path, "os.setxattr = lambda *_, **__: None", old, tmp_path / "without")[0] == 0
    assert mode(tmp_path / "without/shared") == 0o700


@pytest.mark.parametrize("had, gets", [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600), (0o6755, 0o755)])
@with_modes
def test_an_owner_and_a_group_that_cannot_be_kept(tmp_path, had, gets):
    class Foreign(type(tmp_path)):
        def stat(self):
            return os.stat_result((stat.S_IFREG | had, 0, 0, 1, 4321, 8765, 0, 0, 0, 0))

    (tmp_path / "file").touch()
    assert es.safe_mode(Foreign(tmp_path / "file"), tmp_path / "file") == gets


@with_modes
def test_a_copy_outside_the_folder_that_sheltered_source(tmp_path):
    old = notes(tmp_path / "home/old/notes.db").parent
    old.chmod(0o755), old.parent.chmod(0o700)
    for dest, wanted in {"home/new": 0o755, "new": 0o700}.items():
        assert es.clean(old, tmp_path / dest).written
        assert mode(tmp_path / dest) == wanted


@with_modes
def test_a_new_file_is_as_private_as_its_store_and_not_as_its_neighbours(tmp_path, old):
    (old / "notes.db").chmod(0o600)
    for name in "az":
        (old / name).touch(0o644)
    code = '@after(Remedies, "clean")\ndef _(self, unit): (self.job.top / "notes.db-journal").touch(0o666)'
    assert run_patched(tmp_path, code, old, tmp_path / "new", umask=0)[0] == 0
    assert mode(tmp_path / "new/notes.db-journal") == 0o600


UNREADABLE = """
access, listdir = os.access, os.listdir
is_lost = lambda path: str(path).endswith("lost+found") and "copy" not in Path(path).parts
os.access = lambda path, *how: not is_lost(path) and access(path, *how)
def refusing(path):
    if is_lost(path): raise PermissionError(13, "Permission denied")
    return listdir(path)
os.listdir = refusing
"""


def test_a_folder_that_cannot_be_read_has_to_be_excluded(tmp_path, old):
    """Refused in code, since root can read anything."""
    (old / "lost+found").mkdir()
    (old / "lost+found/12").touch()
    status, report = run_patched(tmp_path, UNREADABLE, old, "--swap")
    assert (status, "--exclude" in report["results"][0]["problems"][0]) == (3, True)
    status, report = run_patched(tmp_path, UNREADABLE, old, "--swap", "--exclude", "lost+found")
    assert (status, os.listdir(old / "lost+found"), "lost+found" in report["notes"][0]) == (0, [], True)
