"""Snapshots and logs that a real Redis server wrote."""

import json
import random
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import suppress

import pytest
from support import MAIL, NAME, assert_only_finds, prose, read, verdict, verdict_on

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries

rng = random.Random(0)
VECTOR = [rng.gauss(0, 1) for _ in range(64)]
KINDS = """string key list long_list set big_set zset big_zset hash big_hash ttl big_ttl stream function
    array""".split()
PEOPLE = {kind: f"{rng.getrandbits(64):x}.{kind}@example.org" for kind in KINDS}
NUMBERS = {
    "string": 4155550,
    "list": 5155551,
    "hash": 415555013,
    "zset": 14155550132,
    "set": 7155550,
    "array": 8155559,
}


def said(kind):
    """Earlier scraps make LZF replace parts of the value by references."""
    value = PEOPLE[kind]
    return f"{value[:9]} {'so ' * 30}{value[7:22]} {value}"[-60 if kind in ("set", "zset", "hash") else 0 :]


def commands():
    many = [f"member {n}" for n in range(600)]
    yield "SET", "string", json.dumps({"content": said("string")}), "EX", 9999
    yield "SET", said("key"), prose(rng, 90_000)
    yield "SET", "vector", bytes(900) + struct.pack("<64f", *VECTOR)
    yield "SET", "number", NUMBERS["string"]
    yield "RPUSH", "list", said("list"), NUMBERS["list"]
    yield "RPUSH", "long_list", *many * 9, said("long_list"), "x" * 20_000
    yield "SADD", "set", said("set")
    yield "SADD", "numbers", 1, NUMBERS["set"]
    yield "SADD", "big_set", *many, said("big_set")
    yield "ZADD", "zset", NUMBERS["zset"], said("zset")
    yield "ZADD", "big_zset", "inf", said("big_zset")
    yield "HSET", "hash", "text", said("hash"), "phone", NUMBERS["hash"]
    yield "HSET", "big_hash", "text", said("big_hash")
    yield "HSET", "ttl", "text", PEOPLE["ttl"]
    yield "HSET", "big_ttl", "text", said("big_ttl")
    yield from (("HEXPIRE", key, 9999, "FIELDS", 1, "text") for key in ("ttl", "big_ttl"))
    yield "XADD", "stream", "1-1", "text", said("stream")
    yield "XADD", "stream", "IDMP", "producer", "once", "*", "text", "more"
    yield "XGROUP", "CREATE", "stream", "group", 0
    yield "XREADGROUP", "GROUP", "group", "consumer", "STREAMS", "stream", ">"
    yield "XNACK", "stream", "group", "FAIL", "IDS", 1, "1-1"
    yield (
        "FUNCTION",
        "LOAD",
        f"#!lua name=f\nredis.register_function('f', function() return '{said('function')}' end)",
    )
    yield "ARSET", "array", 5, said("array"), NUMBERS["array"], 1.5, "abc"
    yield "ARINSERT", "inserted", "one"
    yield "HSET", "user", "id", "user_410", "vector", struct.pack("<64f", *VECTOR)[:40]
    yield "SELECT", 3
    yield "SET", "other", 12


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A folder with a snapshot, and a log whose base is one."""
    folder = tmp_path_factory.mktemp("redis")
    program = shutil.which("redis-server") or pytest.skip("redis-server is not installed")
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX) as link:
        options = f"--port 0 --unixsocket {short}/s --appendonly yes --maxmemory-policy allkeys-lfu".split()
        with subprocess.Popen([program, *options, "--dir", folder, "--save", ""]) as server:
            try:
                while link.connect_ex(f"{short}/s") and server.poll() is None:
                    time.sleep(0.02)
                replies = link.makefile("rb")

                def ask(*words):
                    parts = [word if isinstance(word, bytes) else str(word).encode() for word in words]
                    link.sendall(b"*%d\r\n" % len(parts))
                    link.sendall(b"".join(b"$%d\r\n%s\r\n" % (len(part), part) for part in parts))
                    return es.redis_reply(replies)

                with suppress(ValueError):  # still loading
                    ask("PING")
                for words in [*commands(), ["SAVE"], ["BGREWRITEAOF"]]:
                    ask(*words)
                while b"aof_rewrite_in_progress:1" in ask("INFO", "persistence"):
                    time.sleep(0.02)
                ask("SET", "later", MAIL)
                ask("SELECT", 0)
                ask("RESTORE", "copy", 0, ask("DUMP", "string"))
                ask("VADD", "vectors", "VALUES", 64, *VECTOR, "element")
                ask("HSET", "later user", "vector", struct.pack("<64f", *VECTOR)[:40], "id", "user_410")
            finally:
                server.terminate()
    return folder


@pytest.mark.parametrize("pattern", ["dump.rdb", "*/*.base.rdb"])
def test_every_type_of_value_is_read(tmp_path, written, pattern):
    (data,) = [path.read_bytes() for path in written.glob(pattern)]
    assert sum(value.encode() not in data for value in PEOPLE.values()) >= 8
    (tmp_path / "data").write_bytes(data)
    needles = [*PEOPLE.values(), *map(str, NUMBERS.values()), VECTOR]
    reading = read(tmp_path, *needles, NAME)
    assert {needle for needle, _ in reading.hits} == set(range(len(needles)))
    assert verdict(tmp_path, NAME) == "absent"


def test_the_commands_after_a_preamble_are_read(tmp_path, written):
    (base,), (log,) = written.glob("*/*.base.rdb"), written.glob("*/*.incr.aof")
    commands, _, _ = log.read_bytes().partition(b"RESTORE")
    (tmp_path / "appendonly.aof").write_bytes(base.read_bytes() + commands)
    assert_only_finds(tmp_path, MAIL)
    assert_only_finds(tmp_path, PEOPLE["string"])


def test_a_restored_key_and_a_vector_in_numbers_are_read_in_the_log(tmp_path, written):
    (log,) = written.glob("*/*.incr.aof")
    assert verdict_on(tmp_path, log.read_bytes(), NAME) == "absent"
    assert (verdict(tmp_path, PEOPLE["string"]), verdict(tmp_path, VECTOR)) == ("PRESENT", "PRESENT")


@pytest.mark.parametrize("pattern", ["dump.rdb", "*/*.incr.aof"])
def test_a_value_ends_where_its_field_does(tmp_path, written, pattern):
    shutil.copy(*written.glob(pattern), tmp_path)
    reading = read(tmp_path, es.Value("user_41", es.ID), es.Value("user_410", es.ID))
    assert ({needle for needle, _ in reading.hits}, reading.gaps) == ({1}, set())


def test_a_hash_of_valkey_whose_fields_expire(tmp_path):
    """As Valkey 9.1 saves it: after each field and its value comes a time, or -1."""
    fields = b"\1f\1vZ\xca\5\xcb\xa2\1\0\0" + b"\1g\x1b" + MAIL.encode() + b"\xff" * 8
    (tmp_path / "dump.rdb").write_bytes(b"VALKEY080\xfe\0\x16\1h\2" + fields + b"\xff" + bytes(8))
    assert_only_finds(tmp_path, MAIL)


def test_cut_off_anywhere_it_is_no_verdict(tmp_path, written):
    data = (written / "dump.rdb").read_bytes()
    for size in [9, len(data) - 9, *random.Random(0).sample(range(9, len(data) - 9), 12)]:
        assert verdict_on(tmp_path, data[:size], NAME) == "inconclusive"


@pytest.mark.parametrize(
    "record, expected",
    [
        (b"\x07\1k\x81\x45\xe2\x52\x38\xdf\x91\x2c\3\5\2{}\0", "absent"),
        (b"\x07\1k\x81\xbd\xe7\x2c\x7a\xd0\x00\x00\0\2\1\5\2..\0", "inconclusive"),
        (b"\xf7\x81\xbd\xe7\x2c\x7a\xd0\x00\x00\0\2\2\5\2..\0", "absent"),
        (b"\x63\1k\1v", "inconclusive"),
        (b"\0\1k\xc3\4\x09\0a\x20\5", "inconclusive"),
        (b"\0\1k\x80\x7f\xff\xff\xff", "inconclusive"),
    ],
    ids=["JSON", "another module", "a module's settings", "unknown type", "bad reference", "huge string"],
)
def test_what_is_not_understood_is_no_verdict(tmp_path, record, expected):
    data = b"REDIS0012\xfe\0" + record + b"\0\1k\x1b" + MAIL.encode() + b"\xff" + bytes(8)
    assert verdict_on(tmp_path, data, NAME) == expected
    assert verdict(tmp_path, MAIL) == "PRESENT"
