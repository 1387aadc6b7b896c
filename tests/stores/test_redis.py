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
    server.close()
    report = es.clean(server.directory, tmp_path / "new")
    assert report.exit_code == 3 and "BGREWRITEAOF" in report.stores[0].notes[0]
    assert sorted(snapshot(tmp_path / "new").values()) == sorted(snapshot(server.directory).values())


def test_deletes_are_counted_in_a_log_of_one_file(server, tmp_path):
    """Up to Redis 6, the commands follow a snapshot in the same file."""
    server.command("HSET", "memory:1", "vector", es.float32([n / 7 for n in range(32)]))
    server.purge()
    server.command("unlink", "memory:1")
    parts = (next(server.directory.glob(f"*/*.{end}")).read_bytes() for end in ("base.rdb", "incr.aof"))
    (tmp_path / "six").mkdir()
    (tmp_path / "six/appendonly.aof").write_bytes(b"".join(parts))
    assert census(tmp_path / "six") == {"redis.aof": 1}
    assert es.scan(tmp_path / "six", requests=[{"name": NAME}]).results[0].verdict == "inconclusive"


ADDING = """SET new 1 EX 900, HSET hash a 1, HSET hash b 2, RPUSH list a b, ZADD ranks 1 a, XADD stream * a 1,
    INCR counter, VADD set VALUES 2 1 2 a, VADD set VALUES 2 2 1 b, VADD set FP32 AAAABBBB c"""
CHANGING = """VREM set a, LPOP list, XTRIM stream MAXLEN 0, XADD stream MAXLEN 9 * a 1,
    ZREMRANGEBYSCORE ranks 0 9, SET new 2, HSET hash c 3 a 4, VADD set VALUES 2 3 1 a, SET in_the_base 2"""


def test_every_command_that_does_not_only_add_is_counted(server):
    def changes_after(command):
        server.command(*command.split())
        (log,) = server.directory.glob("*/*.incr.aof")
        return sum(count.number for count in es.RedisFile(log).census())

    server.command("SET", "in_the_base", "1")
    server.purge()
    assert set(map(changes_after, ADDING.split(","))) == {0}
    assert list(map(changes_after, CHANGING.split(","))) == list(range(1, 10))
