"""Redis's snapshot and log, as a throwaway server writes them."""

import json

import pytest
from support import NAME, census, need, snapshot

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


@pytest.fixture
def server(tmp_path, monkeypatch):
    need("redis")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    server = es.Redis(tmp_path / "data", {})
    yield server
    server.close()


def found(server):
    (result,) = es.scan(server.directory, values=NAME).results
    return result.verdict, {finding.cause for finding in result.findings}


def test_the_self_check():
    need("redis")
    for result in es.selfcheck("redis", scenario="all", purge=True).results:
        assert {finding.cause for finding in result.findings} == {"redis.aof", "redis.rdb"}
        assert (result.verdict, result.after_purge) == ("PRESENT", "absent")


def test_without_a_server_program_it_is_not_installed(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    (result,) = es.selfcheck("redis", scenario="quiet").results
    assert result.verdict == "not-installed" and "redis-server" in result.problems[0]


def test_a_deleted_key_stays_until_both_files_are_rewritten(server):
    turns = [*NAME.split(), NAME]  # so that compression breaks the whole name up
    server.command("SET", "chat:1", "someone else")
    server.command("SET", "chat:2", json.dumps([{"content": turn} for turn in turns], ensure_ascii=False))
    server.purge()
    server.command("DEL", "chat:2")
    assert NAME.encode() not in (server.directory / "dump.rdb").read_bytes()
    assert found(server) == ("PRESENT", {"redis.aof", "redis.rdb"})
    assert census(server.directory) == {"redis.aof": 1}
    server.command("SAVE")
    assert found(server) == ("PRESENT", {"redis.aof"})
    server.purge()
    assert found(server) == ("absent", set())


def test_clean_leaves_its_files_to_the_server(server, tmp_path):
    server.command("SET", "chat", NAME)
    server.command("SAVE")
    report = es.clean(server.directory, tmp_path / "new")
    assert report.exit_code == 3 and "BGREWRITEAOF" in report.stores[0].notes[0]
    assert sorted(snapshot(tmp_path / "new").values()) == sorted(snapshot(server.directory).values())


@pytest.mark.parametrize("padding", [0, es.CHUNK - 9, es.CHUNK - 30])
def test_deletes_are_counted_in_a_log_of_one_file(server, tmp_path, padding):
    """Up to Redis 6, the commands follow a snapshot in the same file."""
    server.command("HSET", "memory:1", "vector", es.float32([n / 7 for n in range(32)]))
    server.purge()
    server.command("unlink", "memory:1")
    base, commands = (
        next(server.directory.glob(f"*/*.{end}")).read_bytes() for end in ("base.rdb", "incr.aof")
    )
    (tmp_path / "six").mkdir()
    log = base + commands
    gap = b"#" * (padding - log.lower().index(b"unlink")) * bool(padding)  # to the border of a chunk
    (tmp_path / "six/appendonly.aof").write_bytes(base + gap + commands)
    assert census(tmp_path / "six") == {"redis.aof": 1}
    assert es.scan(tmp_path / "six", requests=[{"name": NAME}]).results[0].verdict == "inconclusive"
