"""Every row of the table of formats, with a sample of its own."""

import base64
import bz2
import gzip
import json
import lzma
import pickle
import random
import struct
import zlib
from email.message import EmailMessage
from typing import NamedTuple

import pytest
from fuzz import samples, sqlite_files
from support import MAIL, binary, database, prose, tarred, zipped

from erasure.formats.base import Format
from erasure.formats.table import FORMATS, formats_of
from erasure.match.matcher import Matcher
from erasure.read.signs import SignFinder, sign_finder
from erasure.stores.explain import read_folder

TEXT = f"{prose(random.Random(0), 3000)} {MAIL[:12]} {MAIL[9:]} {MAIL} the end".encode()
NOISE = random.Random(0).randbytes(6000)
FLOATS = binary(random.Random(0), 6000)
MATCHER = Matcher([MAIL, [random.Random(n).gauss(0, 1) for n in range(16)]])


class Sample(NamedTuple):
    format: str
    data: bytes
    name: str = "data"
    outcome: str = "unread"  # or "found", or "clear"


def small_window(data):
    packer = zlib.compressobj(wbits=10)
    return packer.compress(data) + packer.flush()


def sqlite_file(mode, name):
    return sqlite_files(random.Random(0), "CREATE TABLE t(x)", f"journal_mode={mode}")[name]


# fmt: off
SAMPLES = [
    Sample("PostgreSQL", b"18\n", "PG_VERSION"),
    Sample("Qdrant", NOISE, "payload_storage/page_0.dat"),
    Sample("Qdrant", b"\2\0\0\0\x20{}", "page_0.dat"),
    Sample("Qdrant", NOISE, "payload_index/a-text/vocab.dat"),
    Sample("Qdrant", b"wal\0seed\xff\0\0\0\0\0\0\0 cut off", "wal/open-1"),
    Sample("Qdrant", b'{"config":{"vector_data":{}}}', "snapshot/files/segment.json"),
    Sample("Qdrant", tarred(gzip.compress(TEXT), "snapshot/files/x"), outcome="found"),
    Sample("Qdrant", tarred(gzip.compress(TEXT)), "memories.snapshot", "found"),
    Sample("Qdrant", b'"payload_storage_type":{"type":"mmap"}'),
    Sample("PostgreSQL", struct.pack("<dI", 1234567.0, 8192)[4:]),
    Sample("a temporary file of PostgreSQL", NOISE, "base/pgsql_tmp/pgsql_tmp7.0"),
    Sample("a Lance full-text index", NOISE, "_indices/fts/0.term"),
    Sample("a Lance full-text index", samples("terms")["part_0_tokens.lance"], "part_0_tokens.lance"),
    Sample("Lance", samples("lance")["t/data/a.lance"], outcome="found"),
    Sample("Lance", b"cut off", "a.lance"),
    Sample("Parquet", b"PAR1\x15\4\x15 cut off"),
    Sample("Arrow", b"ARROW1\0\0(\xb5/\xfd  row numbers ARROW1", "_deletions/0-1.arrow", "clear"),
    Sample("Arrow", b"ARROW1\0\0 cut off"),
    Sample("tar", tarred(b"packed", "data.br")),
    Sample("zip", zipped(TEXT), outcome="found"),
    Sample("a mail attachment", b"\nContent-Type: a/b; name=a.br\nContent-Transfer-Encoding: base64\n\nAA"),
    Sample("a pickle", pickle.dumps(gzip.compress(TEXT), 2)[2:], outcome="found"),
    Sample("a pickle or msgpack", pickle.dumps([TEXT], 4), outcome="found"),
    Sample("a workbook", b'<row><c t="s"><v>0</v></c></row>', "xl/worksheets/sheet1.xml"),
    Sample("gzip", gzip.compress(TEXT), outcome="found"),
    Sample("bz2", bz2.compress(TEXT), outcome="found"),
    Sample("xz", lzma.compress(TEXT), outcome="found"),
    Sample("zstd", b"(\xb5/\xfd\x20\x10\xff"),
    Sample("LZ4", b'\4"M\x18\x64\x40'),
    Sample("zlib", small_window(TEXT), outcome="found"),
    Sample("zlib", zlib.compress(TEXT), outcome="found"),
    Sample("lzma", lzma.compress(TEXT, lzma.FORMAT_ALONE), outcome="found"),
    Sample("SQLite", sqlite_file("DELETE", "m.db"), outcome="found"),
    Sample("SQLite log", sqlite_file("WAL", "m.db-wal"), outcome="found"),
    Sample("SQLite log", sqlite_file("PERSIST", "m.db-journal"), "m.db-journal", "found"),
    Sample("a SQLite log inside other data", b"row " + sqlite_file("WAL", "m.db-wal")[:32]),
    Sample("DuckDB", NOISE[:8] + b"DUCK" + struct.pack("<QQ", 64, 0)),
    Sample("Kuzu", b"KUZU" + struct.pack("<Q", 39)),
    Sample("Kuzu", b"row LBUG" + struct.pack("<Q", 43)),
    Sample("Redis", b"REDIS0011\xfa\x09redis-ver"),
    Sample("a key that Redis restored", b"\nRESTORE\r\n$1\r\nk\r\n"),
    Sample("Avro", b"Obj\1\4\x14avro.codec"),
    Sample("HDF5", b"\x89HDF\r\n\x1a\n\0"),
    Sample("PDF", b"%PDF-1.7\n1 0 obj"),
    Sample("WiredTiger", b"\x41\xd8\1\0\1\0\0\0\xd8\x08\x23\xb7" + bytes(500)),
    Sample("pg_dump", b"PGDMP\1\x10\0\4\x08\1"),
    Sample("git pack", b"PACK\0\0\0\2\0\0\0\3"),
    Sample("a quantised FAISS index", b"IxSQ" + struct.pack("<iqqq", 64, 8, 1 << 20, 1 << 20)),
    Sample("LevelDB", b"blocks\x57\xfb\x80\x8b\x24\x75\x47\xdb"),
    Sample("RocksDB", b"blocks\xf7\xcf\xf4\x85\xb7\x41\xe2\x88"),
    Sample("ORC", b"ORC stripes\x82\xf4\3\3ORC\x17"),
    Sample("encrypted Parquet", b"PARE pages\x40\1\0\0PARE"),
    Sample("Brotli or Snappy", NOISE, "notes.br"),
    Sample("an archive", b"7z\xbc\xaf'\x1c\0\4"),
    Sample("an archive", b"Rar!\x1a\7\1\0"),
    Sample("an archive", b"\xff\6\0\0sNaPpY\0"),
    Sample("encrypted data", b"Salted__" + NOISE),
    Sample("encrypted data", base64.urlsafe_b64encode(b"\x80" + struct.pack(">Q", 17 * 10**8) + NOISE[:64])),
    Sample("encrypted data", b"-----BEGIN PGP MESSAGE-----\n\n" + base64.encodebytes(NOISE)),
    Sample("Python's bytes", repr(gzip.compress(TEXT)).encode(), outcome="found"),
    Sample("PNG", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 640, 480)),
    Sample("JPEG", b"\xff\xd8\xff\xe0\0\x10JFIF\0"),
    Sample("GIF", b"GIF89a" + struct.pack("<HH3x", 640, 480)),
    Sample("WebP, WAV or AVI", b"RIFF\x16\0\0\0WEBPVP8X" + bytes(8) + b"\x7f\2\0\xdf\1\0"),
    Sample("a recording", b"OggS\0\2" + bytes(8)),
    Sample("a recording", b"\xff\xfb\x90\0", "call.mp3"),
    Sample("BMP", b"BM" + struct.pack("<I4xIIii", 54, 54, 40, 640, -480), "photo"),
    Sample("a font", b"wOFF\0\1\0\0" + struct.pack(">I", 6012) + NOISE, outcome="clear"),
    Sample("a font", b"\0\1\0\0\0\x0c\0\x80\0\3\0@OS/2" + NOISE, outcome="clear"),
    Sample("a key or certificate", b"0\x82\x17\x73\2\1\0" + NOISE, outcome="clear"),
    Sample("a key or certificate", b"\x99\2\x0d\4time\1" + NOISE, outcome="clear"),
    Sample("a program or a model", b"\x7fELF" + NOISE, outcome="clear"),
    Sample("git's ids", b"\xfftOc\0\0\0\2" + NOISE, outcome="clear"),
    Sample("vectors", b"IBxF" + struct.pack("<iiq", 64, 8, 750) + NOISE, outcome="clear"),
    Sample("vectors", NOISE, "index.usearch", "clear"),
]
# fmt: on
WITHOUT_PLACE = [  # what is known only by its name, or by a start that chance makes too often
    s
    for s in SAMPLES
    if s.format in ("Arrow", "BMP")
    or s.name in ("page_0.dat", "call.mp3")
    or s.data == small_window(TEXT)
    or (s.name != "data" and s.format not in [row.name for row in formats_of(s.data, s.data[-8:])])
]  # fmt: skip
EMBEDDED = [(s, row) for s in SAMPLES for row in FORMATS if row.name == s.format and row.anywhere]
EMBEDDED = [(s, row) for s, row in EMBEDDED if row in dict(sign_finder().find(s.data)).values()]


def in_blob(data, name, folder, delete=False):
    with database(folder / "m.db") as db:
        db.execute("CREATE TABLE t(a, body, z)")
        db.executemany("INSERT INTO t VALUES ('a file: ', ?, 'more')", zip([b"before", data, b"after"]))
        db.execute("DELETE FROM t WHERE ? AND rowid = 2", [delete])
    return (folder / "m.db").read_bytes()


def attached(data, name, _, encoding="base64"):
    mail = EmailMessage()
    mail.set_content("See the file.")
    mail.add_attachment(data, maintype="application", subtype="octet-stream", filename=name, cte=encoding)
    return bytes(mail)


NAMING = {
    "tar": lambda data, name, _: tarred(data, name),
    "zip": lambda data, name, _: zipped(data, name=name),
    "mail": attached,
    "tar in a BLOB": lambda data, name, folder: in_blob(tarred(data, name), name, folder),
}
NAMELESS = {
    "floats": lambda data, *_: FLOATS + b"\0" + data + b"\0" + FLOATS,
    "BLOB": in_blob,
    "base64 in JSON": lambda data, *_: json.dumps(
        ["a" * 99, base64.b64encode(data.ljust(48)).decode()]
    ).encode(),
    "hex": lambda data, *_: b"body: %s" % (bytes(24) + data).hex().encode(),
    "git object": lambda data, *_: zlib.compress(b"blob %d\0%s" % (len(data), data)),
    "long gzip": lambda data, *_: gzip.compress(bytes(600_000) + data, 1),
    **{f"pickle {n}": lambda data, *_, n=n: pickle.dumps({"id": 1, "body": data}, n) for n in (0, 2, 4)},
}
WRAPPERS = NAMING | NAMELESS


def outcome_of(folder, name, data):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    reading = read_folder(folder, MATCHER, False)
    return "found" if reading.hits else "unread" if reading.gaps else "clear"


@pytest.mark.parametrize("row", FORMATS, ids=lambda row: row.name)
def test_every_row_has_a_sample(row):
    own = [sample for sample in SAMPLES if sample.format == row.name]
    fitting = [formats_of(sample.data[:4096], sample.data[-8:], sample.name) for sample in own]
    assert any(row in rows for rows in fitting) or row in [row for _, row in EMBEDDED]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.format)
def test_at_the_start(tmp_path, sample):
    assert outcome_of(tmp_path, sample.name, sample.data) == sample.outcome


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_format_is_the_same_inside_another(tmp_path, wrapper):
    wrong = []
    for number, sample in enumerate(SAMPLES):
        if sample.outcome != "clear" and (wrapper in NAMING or sample not in WITHOUT_PLACE):
            (folder := tmp_path / str(number) / "store").mkdir(parents=True)
            outcome = outcome_of(folder, "data", WRAPPERS[wrapper](sample.data, sample.name, folder.parent))
            # A format that is read out of order is not read in the middle of other data.
            unread = wrapper in NAMELESS and sample.format.endswith(("Lance", "index", "SQLite log"))
            wrong += [(sample.format, outcome)] * (outcome not in (sample.outcome, unread and "unread"))
    assert not wrong


def test_every_signature_counts_anywhere():
    signed = {row.name for row in FORMATS if (row.head or row.tail) and not (row.path or row.explains)}
    assert signed - {row.name for row in FORMATS if row.anywhere} == {
        "Arrow",
        "SQLite log",
        "a pickle or msgpack",
    }


def test_a_text_about_formats_is_none_of_them(tmp_path):
    words = "%PDF-1.4 REDIS0011 DUCK KUZU Salted__ -----BEGIN PGP MESSAGE----- ustar PACK gAAAAAB \0\0PARENT"
    assert outcome_of(tmp_path, "data", f"They start with {words}.".encode()) == "clear"


def test_a_long_number_is_no_format_when_it_is_read_as_hex(tmp_path):
    """Such as the version of a channel in LangGraph's checkpoints."""
    for digits in ("0420", "0404", "0480"):
        assert outcome_of(tmp_path, "data", f'"{2:032}.0.1234{digits}12345678"'.encode()) == "clear"


@pytest.mark.parametrize("size", [1024, 8192, 32768])
@pytest.mark.parametrize("special", [0, 16], ids=["table", "index"])
def test_a_renamed_page_of_postgres(tmp_path, size, special):
    header = struct.pack("<QHHHHHHI", 0x1A2B3C, 0, 0, 24, size - special, size - special, size + 4, 0)
    assert outcome_of(tmp_path, "data", header.ljust(size, b"\0")) == "unread"


def test_an_attachment_in_quoted_printable(tmp_path):
    data = attached(gzip.compress(TEXT), "notes", None, "quoted-printable")
    assert outcome_of(tmp_path, "data", data) == "found"


@pytest.mark.parametrize("accelerator", [None, pytest.param("numpy", marks=pytest.mark.libraries)])
def test_each_magic_is_found_at_any_alignment(accelerator):
    numpy = accelerator and pytest.importorskip(accelerator)
    assert all(row in [row for _, row in EMBEDDED] for row in FORMATS if row.anywhere)
    for sample, row in EMBEDDED:
        for at in (0, 1, 100, 101):
            start = next(start for start, found in sign_finder().find(sample.data) if found is row)
            assert (at + start, row) in sign_finder().find(NOISE[:at] + sample.data + NOISE, numpy)


@pytest.mark.parametrize("accelerator", [None, pytest.param("numpy", marks=pytest.mark.libraries)])
def test_a_new_magic_cannot_hide_an_old_one(accelerator):
    numpy, rng = accelerator and pytest.importorskip(accelerator), random.Random(0)
    magics = sorted({bytes(rng.choices(b"abcdefgh", k=rng.randrange(2, 7))) for _ in range(60)})
    finder = SignFinder([Format(magic.decode(), anywhere={magic: b""}) for magic in magics])
    assert any(finder.tables[1]) and {len(key) for key in finder.keyed} == {2, 3} and finder.on_their_own
    for magic in magics:
        assert (3, magic.decode()) in [
            (at, row.name) for at, row in finder.find(b"..." + magic + NOISE, numpy)
        ]
