"""Damage the formats that the script parses itself, and look for bugs, hangs and bloat.

    python tests/fuzz.py KIND SECONDS

KIND is sqlite, wal, fts5, archive, media, lance, terms, rdb, pdf, qdrant, hnsw or postgres (with its
programs).
The seed of each fault is printed. The test suite runs a few rounds of the same.
"""

import base64
import bz2
import gzip
import itertools
import lzma
import pickle
import random
import signal
import struct
import sys
import tempfile
import time
import zlib
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from shards import small_shard
from support import MAIL, database, prose, tarred, zipped

import erasure_selfcheck as es


def sqlite_files(rng, script, *pragmas):
    with tempfile.TemporaryDirectory() as folder, database(f"{folder}/m.db", "page_size=512", *pragmas) as db:
        db.executescript(script)
        rows = [[f"{prose(rng, rng.choice([20, 90, 1500]))} {MAIL}"] for _ in range(25)]
        db.executemany("INSERT INTO t VALUES (?)", rows)
        db.execute("DELETE FROM t WHERE rowid % 3 = 0")
        return {path.name: path.read_bytes() for path in Path(folder).iterdir() if "shm" not in path.name}


def field(number, data):
    size = len(data)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + data


def lance_files():
    """The skeleton of a table: one page of FSST codes, and a manifest with one deleted row."""
    symbols = [b"org", b"example.", b"ikan482@", b"dora.vel"]
    table = b"\4\0\0\0TSSF" + b"".join(s.ljust(8) for s in symbols) + bytes(map(len, symbols))
    codes = b"\xff \3\2\1\0\xff " * 9
    column = field(2, field(1, b"\0") + field(2, bytes([len(codes)])) + field(4, table))
    footer = struct.pack("<QQQQQIIHH", len(codes), len(column), 0, len(codes + column), 0, 0, 1, 2, 2)
    manifest = field(2, field(2, field(1, b"a.lance")) + field(3, b"\x20\1"))
    return {
        "t/data/a.lance": codes + column + footer + b"LANC",
        "t/_versions/1.manifest": struct.pack("<I", len(manifest)) + manifest + bytes(10) + b"\2\0LANC",
    }


def terms_file(key):
    """The words of a Lance full-text index: one, as a chain of nodes with one edge each."""
    fst = b"\3".ljust(16, b"\0") + b"\0\x10" + key[-1:] + b"\x80"
    fst += b"".join(bytes([byte, 0xC0]) for byte in key[-2::-1])
    fst += struct.pack("<QQI", 1, len(fst) - 1, 0)
    return struct.pack("<Q", len(fst)).ljust(64, b"H") + fst + lance_files()["t/data/a.lance"]


def snapshot_file():
    """A string in LZF, a list, a set of integers, a stream and a module's value."""
    text = bytes([len(MAIL)]) + MAIL.encode()
    lzf = b"\xc3" + bytes([len(MAIL) + 4, len(MAIL) + 40, len(MAIL) - 1]) + MAIL.encode() + b"\xe0\x1f\3"
    values = [b"\0\1a" + lzf, b"\x12\1b\1\2" + text, b"\x0b\1c\x0c\4\0\0\0\1\0\0\0abcd"]
    values += [b"\x0f\1d\1\1k" + text + bytes(4), b"\xf7\1\2\2\5" + text + b"\0"]
    return b"REDIS0012\xfa\1v\xc0\7\xfe\0" + b"".join(values) + b"\xff" + bytes(8)


def pdf_file():
    text = zlib.compress(b"BT /F 9 Tf (%s) Tj ET" % MAIL.encode())
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Contents 4 0 R/Resources<</Font<</F<</Subtype/Type1/BaseFont/Courier>>>>>>>>",
        b"<</Filter/FlateDecode/Length %d>>stream\n%s\nendstream" % (len(text), text),
    ]
    body, index = b"%PDF-1.4\n", b"xref\n0 5\n0000000000 65535 f \n"
    for item in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%s\nendobj\n" % item
    return body + index + b"trailer\n<</Size 5/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(body)


def media_files(rng):
    """The starts of pictures, fonts and keys, a raw LZ4 block, and printed bytes."""
    starts = [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(13) + b"IEND\xaeB`\x82",
        b"\xff\xd8\xff\xe0\0\x08JFIF\0\1\xff\xc0\0\x08\x08\1\0\1\0\1\xff\xda",
        b"GIF89a\1\1\1\1\0\0\0",
        b"RIFF\x16\0\0\0WEBPVP8L",
        b"BM" + struct.pack("<I4xIIii", 54, 54, 40, 640, 480),
        b"wOF2\0\1\0\0\0\0\0\x40",
        b"0\x82\0\x40\2\1\0",
        b"\x50hello\5\0\x10 \2\0",
        repr(gzip.compress(prose(rng, 300).encode(), mtime=0)).encode(),
    ]
    return {str(number): start + rng.randbytes(40) for number, start in enumerate(starts)}


def samples(kind):
    """File name -> bytes of a small, valid store."""
    rng = random.Random(0)
    plain = "CREATE TABLE t(x); CREATE INDEX i ON t(x)"
    if kind == "archive":
        text = f"{prose(rng, 900)} {MAIL}".encode()
        packed = [pack(text) for pack in (gzip.compress, bz2.compress, lzma.compress, zlib.compress, zipped)]
        packed.append(tarred(zipped(packed[0], 0), "n" * 120)[:3584])
        packed.append(b'\4"M\x18`@\x82' + struct.pack("<I", len(text) | 1 << 31) + text + bytes(4))  # LZ4
        packed.append(b"(\xb5/\xfd\0X" + (len(text) << 3 | 1).to_bytes(3, "little") + text)  # zstd
        packed += [pickle.dumps(packed[0], protocol) for protocol in (0, 2)]
        mail = b"--a\nContent-Type: a/b; name=a.gz\nContent-Transfer-Encoding: base64\n\n%s--a--\n"
        return dict(zip("abcdefghijk", [*packed, mail % base64.encodebytes(packed[0])]))
    if kind == "media":
        return media_files(rng)
    if kind == "qdrant":
        return small_shard()
    if kind == "postgres":
        from postgres_server import small_cluster

        return small_cluster(MAIL)
    if kind == "terms":
        return {"part_0_tokens.lance": terms_file(b"user")}
    if kind in ("rdb", "pdf"):
        return {"data": snapshot_file() if kind == "rdb" else pdf_file()}
    if kind == "hnsw":
        header = struct.pack("<IQQQQ", 1, 0, 8, 4, 40) + bytes(64)
        return {"s/header.bin": header, "s/data_level0.bin": (b"\0\0\1\0" + MAIL.encode().ljust(36)) * 4}
    if kind == "wal":
        journal = sqlite_files(rng, plain, "journal_mode=PERSIST")
        return {"j" + name: data for name, data in journal.items()} | sqlite_files(
            rng, plain, "journal_mode=WAL"
        )
    if kind == "fts5":
        fts = "CREATE VIRTUAL TABLE t USING fts5(x, tokenize=trigram);"
        return sqlite_files(rng, fts + "INSERT INTO t(t, rank) VALUES ('pgsz', 200)")
    return lance_files() if kind == "lance" else sqlite_files(rng, plain)


def mutate(rng, original):
    data = bytearray(original)
    for _ in range(rng.choice([1, 2, 8, 40])):
        page = rng.randrange(len(data)) // 512 * 512
        at = rng.choice(
            [rng.randrange(len(data)), page + rng.randrange(24), max(0, len(data) - rng.randrange(48))]
        )
        small = struct.pack(">I", rng.randrange(60))
        patch = rng.choice([rng.randbytes(1), b"\0" * 4, b"\xff" * rng.randrange(1, 10), small, small[2:]])
        data[at : at + len(patch)] = patch
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def hang(*_):
    raise KeyboardInterrupt("a hang")  # not an Exception, which the reader would record as a gap


def fuzz(kind, seconds, folder):
    files, matcher = samples(kind), es.Matcher([MAIL, "the user said", "users"])
    deadline, faults = time.monotonic() + seconds, 0
    signal.signal(signal.SIGALRM, hang)
    for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
        rng = random.Random(seed)
        victim = rng.choice(sorted(files))
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(mutate(rng, data) if name == victim else data)
        signal.alarm(10)
        try:
            gaps, counter = es.read_folder(folder, matcher, kind == "pdf").gaps, es.Reader(matcher)
            for entry in es.Listing({str(folder): ""}).files:
                list(es.census_of(counter, entry, set()))
            bugs = [gap.reason for gap in gaps | counter.reading.gaps if gap.code == es.INTERNAL]
            assert not bugs, bugs
        except (Exception, KeyboardInterrupt) as error:
            faults += 1
            print(f"seed {seed}: {error!r}", flush=True)
        signal.alarm(0)
    print(f"{kind}: {seed + 1} inputs, {faults} faults")
    return faults


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        failed = fuzz(sys.argv[1], float(sys.argv[2]), Path(scratch))
    # Of this process alone: ru_maxrss would count the one that started it too.
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
    print(f"{peak} MB peak")
    sys.exit(bool(failed or peak > 200))
