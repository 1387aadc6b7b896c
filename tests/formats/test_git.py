"""Repositories that git itself wrote."""

import os
import random
import shutil
import subprocess

import pytest
from small_stores import cleaned
from support import MAIL, NAME, prose, verdict, zipped

import erasure_selfcheck as es

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


def git(folder, *words, **how):
    who = ["-c", "user.name=agent", "-c", "user.email=agent@example.org"]
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull}
    command = ["git", *who, "-C", folder, *words]
    return subprocess.run(command, check=True, capture_output=True, env=env, **how).stdout


def repository(folder, versions, name="human.md", hash="sha1"):
    folder.mkdir()
    git(folder, "init", f"--object-format={hash}")
    for data in versions:
        (folder / name).write_bytes(data)
        git(folder, "add", "-A")
        git(folder, "commit", "-m", "Update memory")
    return folder


def notes(*lines):
    """Each is shorter than the last and the first, so it is packed as a delta that has part of its line."""
    rng = random.Random(1)
    head, tail = prose(rng, 3000), prose(rng, 3000)
    return [f"{head}\n{line}\n{tail}".encode() for line in ("x" * 50, *lines, MAIL[:12] + "y" * 80)]


@pytest.mark.parametrize("hash", ["sha1", "sha256"])
@pytest.mark.parametrize("by_offset", ["true", "false"])
def test_a_value_that_only_a_delta_and_its_base_spell(tmp_path, hash, by_offset):
    folder = repository(tmp_path / "memory", notes(MAIL), hash=hash)
    git(folder, "-c", f"repack.useDeltaBaseOffset={by_offset}", "gc")
    assert b"chain length" in git(folder, "verify-pack", "-v", next(folder.rglob("*.idx")))
    assert (verdict(folder, MAIL), verdict(folder, NAME)) == ("PRESENT", "absent")


@pytest.mark.parametrize("packed", [False, True])
def test_the_cure_is_to_rewrite_history(tmp_path, packed):
    folder = repository(tmp_path / "memory", notes(MAIL))
    if packed:
        git(folder, "gc")
    report = es.scan(folder, requests=[{"email": MAIL}])
    assert [finding.cause for finding in report.results[0].findings] == ["git.history"]
    assert "filter-repo" in report.render()
    git(folder, "reset", "--soft", "HEAD~2")
    git(folder, "commit", "-m", "Update memory")
    git(folder, "reflog", "expire", "--expire=now", "--all")
    git(folder, "gc", "--prune=now")
    git(cleaned(folder, requests=[{"email": MAIL}]), "fsck")


def test_names_archives_and_bundles(tmp_path):
    folder = repository(tmp_path / "memory", [zipped(NAME * 3), b"gone"], "ilse_vogt.zip")
    (tmp_path / "backup").mkdir()
    git(folder, "bundle", "create", tmp_path / "backup/all.bundle", "--all")
    found = [verdict(tmp_path / "backup", value) for value in (NAME, "Ilse Vogt", MAIL)]
    assert found == ["PRESENT", "PRESENT", "absent"]


def test_a_pack_that_is_thin_damaged_or_cut_off_has_no_verdict(tmp_path):
    folder, alone = repository(tmp_path / "memory", notes(MAIL)), tmp_path / "alone"
    alone.mkdir()
    whole = git(folder, "pack-objects", "--revs", "--stdout", input=b"HEAD\n")
    thin = git(folder, "pack-objects", "--revs", "--stdout", "--thin", input=b"HEAD\n^HEAD~\n")
    for pack in (thin, whole[:-60], whole[:700] + b"?" + whole[701:]):
        (alone / "pack").write_bytes(pack)
        assert verdict(alone, NAME) == "inconclusive"
