"""What looks encrypted or compressed is a gap. Keys, hashes, vectors and pictures are not that gap."""

import base64
import gzip
import io
import json
import os
import pickle
import random
import struct
import textwrap
import uuid
import wave
import zlib

import pytest
from support import MAIL, binary, database, prose, read, tarred, zipped

import erasure_selfcheck as es

STRANGER = "nobody.at.all@example.net"
RNG = random.Random(0)
noise = RNG.randbytes


@pytest.fixture(autouse=True)
def seeded():
    RNG.seed(0)


def b64(data):
    return base64.b64encode(data).decode()


def deflated(text, window=-15):
    packer = zlib.compressobj(wbits=window)
    return packer.compress(text.encode()) + packer.flush()


def png(width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    pixels = zlib.compress(b"".join(b"\0" + noise(width) for _ in range(height)))
    header = struct.pack(">IIB4x", width, height, 8)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def jpeg(width, height):
    frame = b"\xff\xc0\0\x0b\x08" + struct.pack(">HH", height, width) + b"\1\1\x11\0"
    scan = b"\xff\xda\0\x08\1\1\0\0?\0" + noise(9000).replace(b"\xff", b"\xff\0")
    return b"\xff\xd8\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0" + frame + scan + b"\xff\xd9"


def sound():
    with wave.open(out := io.BytesIO(), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(noise(9000))
    return out.getvalue()


def codes(folder, data=None, name="data"):
    if data is not None:
        (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return {gap.code for gap in read(folder, STRANGER).gaps}


def table(folder, columns, rows, *statements):
    with database(folder / "app.db") as db:
        db.executescript(f"CREATE TABLE t(id INTEGER PRIMARY KEY, {columns}); BEGIN")
        for row in rows:
            db.execute(f"INSERT INTO t VALUES (NULL{', ?' * len(row)})", row)
        db.executescript(";".join(statements))
    return (folder / "app.db").read_bytes()


WRAPPERS = {
    "a file": lambda data, _: data,
    "amid text": lambda data, _: prose(RNG, 5000).encode() + data + b"the end",
    "a pickle": lambda data, _: pickle.dumps({"id": 7, "body": data}),
    "a BLOB": lambda data, folder: table(folder, "name, body", [("a", b"before"), ("b", data)]),
    "base64 in a cell": lambda data, folder: table(folder, "kind, body", [("raw", b64(data))]),
    "base64 in JSON": lambda data, _: json.dumps({"id": 7, "body": f"data:;base64,{b64(data)}"}),
    "base64 with escapes": lambda data, _: json.dumps([base64.encodebytes(data).decode()]).replace(
        "/", r"\/"
    ),
    "base64 with a prefix": lambda data, _: f"sent v1_{base64.urlsafe_b64encode(data).decode()} at noon",
    "wrapped base64": lambda data, _: base64.encodebytes(data).replace(b"\n", b"\r\n"),
    "hex": lambda data, _: f"body=x{data.hex()}\n",
    "printed bytes": lambda data, _: f"DEBUG body: {data!r}\n",
    "tar": lambda data, _: tarred(data),
    "base64 in a tar": lambda data, _: tarred(json.dumps({"body": b64(data)}).encode()),
    "zip": lambda data, _: zipped(data),
    "gzip in base64": lambda data, _: json.dumps([b64(gzip.compress(data))]),
}
CONTENTS = {
    "ciphertext": (noise(3000), {es.UNKNOWN_BYTES}),
    "raw deflate": (deflated(prose(RNG, 30_000)), {es.UNKNOWN_BYTES}),
    "the later part of an archive": (gzip.compress(prose(RNG, 50_000).encode())[2000:], {es.UNKNOWN_BYTES}),
    "gzip": (gzip.compress(prose(RNG, 30_000).encode()), set()),
    "zlib": (deflated(prose(RNG, 30_000), 15), set()),
    "an icon": (png(64, 64), set()),
    "a small JPEG": (jpeg(96, 96), set()),
    "a font": (b"wOF2\0\1\0\0" + struct.pack(">I", 9012) + noise(9000), set()),
    "floats": (struct.pack("<2000f", *(RNG.gauss(0, 0.05) for _ in range(2000))), set()),
    "doubles": (struct.pack("<2000d", *(RNG.gauss(0, 0.05) for _ in range(2000))), set()),
    "int8 vectors": (struct.pack("8000b", *(int(RNG.gauss(0, 42)) % 256 - 128 for _ in range(8000))), set()),
    "UUIDs": (b"".join(uuid.UUID(bytes=noise(16), version=4).bytes for _ in range(500)), set()),
    "a PNG": (png(300, 60), {es.PICTURE}),
    "a JPEG": (jpeg(640, 480), {es.PICTURE}),
    "sound": (sound(), {es.PICTURE}),
    "video": (b"\0\0\0\x18ftypmp42" + bytes(12) + noise(9000), {es.PICTURE}),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_contents_count_the_same_wherever_they_lie(tmp_path, wrapper):
    seen = {}
    for number, (name, (data, _)) in enumerate(CONTENTS.items()):
        (folder := tmp_path / str(number) / "data").mkdir(parents=True)
        seen[name] = codes(folder, WRAPPERS[wrapper](data, folder.parent))
    assert seen == {name: expected for name, (_, expected) in CONTENTS.items()}


@pytest.mark.libraries
def test_numpy_sees_the_same_windows():
    numpy = pytest.importorskip("numpy")
    for data, _ in CONTENTS.values():
        padded = binary(RNG, 30_720) + data
        assert es.has_random_window(padded, numpy) == es.has_random_window(padded)


def test_a_folder_s_name_explains_nothing(tmp_path):
    (tmp_path / "vector_index").mkdir()
    assert codes(tmp_path, noise(3000), "vector_index/vectors.bin") == {es.UNKNOWN_BYTES}


def test_a_picture_explains_only_its_own_bytes(tmp_path):
    for picture in (png(64, 64), jpeg(64, 64)):
        assert codes(tmp_path, picture + noise(3000)) == {es.UNKNOWN_BYTES}


def test_a_scan_in_a_cell_is_a_picture_and_the_preview_of_a_document_is_none(tmp_path):
    assert not codes(tmp_path, zipped(jpeg(256, 192), name="docProps/thumbnail.jpeg"))
    assert codes(tmp_path, zipped(jpeg(256, 192), name="word/media/image1.jpeg")) == {es.PICTURE}
    (tmp_path / "data").unlink()
    table(tmp_path, "body", [(b"II*\0\x08\0\0\0" + bytes(20_000),)])
    assert codes(tmp_path) == {es.PICTURE}


def test_a_picture_that_is_cut_off_hides_no_stream(tmp_path):
    (tmp_path / "data").write_bytes(png(64, 64)[:500] + gzip.compress(f"to {MAIL}".encode()))
    assert read(tmp_path, MAIL).hits


def test_a_picture_in_base64_that_is_longer_than_a_chunk(tmp_path):
    text = json.dumps({"photo": b64(png(1200, 1000))}).replace("/", r"\/")
    assert codes(tmp_path, text) == {es.PICTURE}


@pytest.mark.parametrize(
    "ending, expected", [(b"", set()), (b"text " * 9000 + noise(3000), {es.UNKNOWN_BYTES})]
)
def test_a_stream_that_crosses_into_the_next_share(tmp_path, ending, expected):
    (tmp_path / "data").write_bytes(
        b"text " * 100 + gzip.compress(os.urandom(200_000).hex(" ").encode()) + ending
    )
    (group,), reader = es.Listing({str(tmp_path): ""}).groups(), es.Reader(es.Matcher([STRANGER]))
    for number in range(2):
        es.read_group(reader, group, es.Share(number, 2))
    assert {gap.code for gap in reader.reading.gaps} == expected


@pytest.mark.parametrize(
    "name, data, expected",
    [
        ("note", noise(150), True),
        ("note.txt", b64(noise(150)), True),
        ("a.json", json.dumps({"ciphertext": b64(noise(60)), "n": prose(RNG, 900)}), True),
        ("secrets.key", noise(100_000), True),
        ("seed", noise(32), False),
        ("seed", noise(64), False),
        ("signing.key", noise(100), False),
        ("id_rsa", "-----BEGIN OPENSSH PRIVATE KEY-----\n" + textwrap.fill(b64(noise(2400)), 64), False),
        ("a.der", b"0\x82\x09\x24\2\1\0" + noise(2337), False),
        ("sums", "".join(f"{noise(32).hex()}\n" for _ in range(500)), False),
        ("sent", "".join(f"{b64(noise(64))}\n" for _ in range(500)), False),
        ("a.json", json.dumps({"accessToken": b64(noise(1500)), "signature": b64(noise(3000))}), False),
        ("a.log", f"GET / Authorization: Bearer {b64(noise(900))}\n" * 3, False),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)  # fmt: skip
def test_small_ciphertexts_and_keys(tmp_path, name, data, expected):
    assert bool(codes(tmp_path, data, name)) == expected
    assert (
        bool(codes(tmp_path, tarred(data if isinstance(data, bytes) else data.encode(), name), name))
        == expected
    )


def sealed():
    return noise(RNG.randrange(50, 300))


ENCRYPTED_COLUMNS = {
    "one short value": ("body", lambda: noise(50), 1),
    "bytes": ("body", sealed, 20),
    "of one size": ("phone", lambda: noise(60), 20),
    "of a key's size, and named": ("encrypted_mail", lambda: noise(64), 20),
    "with a header": ("body", lambda: b"\1\0\0\0key-2024" + sealed(), 500),
    "base64": ("body", lambda: b64(sealed()), 5),
    "hex": ("body", lambda: f"{noise(12).hex()}:{sealed().hex()}", 5),
    "an envelope": ("body", lambda: json.dumps({"p": b64(sealed()), "h": {"iv": b64(noise(12))}}), 5),
    "only some rows": ("body", lambda: sealed() if RNG.random() < 0.02 else prose(RNG, 200), 5000),
    "raw deflate": ("body", lambda: deflated(prose(RNG, 400)), 20),
    "a name that ends like a key's": ("hockey", sealed, 5),
}
HARMLESS_COLUMNS = {
    "SHA-256": ("a", lambda: noise(32), 2000),
    "SHA-512": ("a", lambda: noise(64), 2000),
    "binary vectors": ("a", lambda: noise(192), 500),
    "long binary vectors": ("vectors", lambda: noise(20_000), 3),
    "tokens": ("refresh_token", lambda: b64(sealed() * 4), 100),
    "signatures": ("a", lambda: b"0\x44\2\x20" + noise(RNG.randrange(66, 69)), 100),
    "keys with a prefix": ("a", lambda: "sk-" + base64.urlsafe_b64encode(noise(51)).decode(), 100),
    "links": ("picture", lambda: "https://example.org/a/" + base64.urlsafe_b64encode(sealed()).decode(), 100),
    "paths": ("a", lambda: f"/srv/Uploads/{uuid.UUID(bytes=noise(16))}/Report_{RNG.random()}", 100),
    "short floats": ("a", lambda: struct.pack("16f", *(RNG.gauss(0, 1) for _ in range(16))), 500),
    "small gzip": ("a", lambda: gzip.compress(prose(RNG, 400).encode()), 100),
    "zlib after a length": ("a", lambda: bytes(4) + deflated(prose(RNG, 400), 15), 100),
    "Chinese": ("a", lambda: "".join(chr(RNG.randrange(0x4E00, 0x9000)) for _ in range(14)), 100),
}


@pytest.mark.parametrize("kind", ENCRYPTED_COLUMNS)
@pytest.mark.parametrize("beside", [lambda: None, lambda: noise(64)], ids=["alone", "beside hashes"])
def test_an_encrypted_column(tmp_path, kind, beside):
    name, make, rows = ENCRYPTED_COLUMNS[kind]
    table(tmp_path, f"digest, note, {name}", [(beside(), prose(RNG, 200), make()) for _ in range(rows)])
    assert {(gap.code, gap.table) for gap in read(tmp_path, STRANGER).gaps} == {(es.UNKNOWN_BYTES, "t")}


@pytest.mark.parametrize("kind", HARMLESS_COLUMNS)
def test_a_column_that_only_looks_so(tmp_path, kind):
    name, make, rows = HARMLESS_COLUMNS[kind]
    index = [f"CREATE INDEX i ON t({name})"]
    table(tmp_path, name, [(make(),) for _ in range(rows)], *index, f"DELETE FROM t WHERE id > {rows // 2}")
    assert es.UNKNOWN_BYTES not in codes(tmp_path)


@pytest.mark.libraries
@pytest.mark.parametrize("format", ["parquet", "lance"])
@pytest.mark.parametrize("body, expected", [(sealed, {es.UNKNOWN_BYTES}), (lambda: b"plain " * 20, set())])
def test_a_column_beside_binary_vectors(tmp_path, format, body, expected):
    arrow = pytest.importorskip("pyarrow")
    bits = arrow.array([list(noise(100)) for _ in range(200)], arrow.list_(arrow.uint8(), 100))
    rows = arrow.table({"a": bits, "body": [body() for _ in range(200)]})
    if format == "lance":
        pytest.importorskip("lance").write_dataset(rows, tmp_path / "t.lance")
    else:
        pytest.importorskip("pyarrow.parquet").write_table(rows, tmp_path / "t")
    assert codes(tmp_path) == expected


@pytest.mark.libraries
@pytest.mark.parametrize("codec, start", [("lz4_raw", b""), ("lz4_raw", b"\x2c\1\0\0"), ("snappy", b"")])
@pytest.mark.parametrize("size", [300, 30_000])
def test_raw_blocks_as_a_file_and_as_a_column(tmp_path, codec, start, size):
    text = json.dumps({"text": prose(RNG, size)}).encode()
    block = start + pytest.importorskip("pyarrow").compress(text, codec, asbytes=True)
    (folder := tmp_path / "data").mkdir()
    for data in (block, table(tmp_path, "body", [(block,)])):
        assert codes(folder, data) == {es.UNKNOWN_BYTES}


def test_ciphertext_in_freed_space_is_a_gap_until_it_is_vacuumed(tmp_path):
    table(tmp_path, "body", [(sealed(),) for _ in range(100)], "DELETE FROM t")
    assert ["`clean` removes" in gap.reason for gap in read(tmp_path, STRANGER).gaps] == [True]
    with database(tmp_path / "app.db") as db:
        db.execute("VACUUM")
    assert not codes(tmp_path)


@pytest.mark.parametrize(
    "line", [repr, "DEBUG body: {!r}".format, lambda data: json.dumps({"log": f"got {data!r}"})]
)
def test_a_compressed_body_that_python_printed_is_read(tmp_path, line):
    for seed in range(20):  # which quotes and escapes it has varies
        text = f"{prose(random.Random(seed), 300)} {MAIL}".encode()
        lines = [line(gzip.compress(b"another body"))] * (seed % 3) + [
            line((gzip, zlib)[seed % 2].compress(text))
        ]
        (tmp_path / "log").write_text("\n".join([*lines, "the end"]))
        assert read(tmp_path, MAIL).hits and not codes(tmp_path)


def test_only_a_person_may_be_in_a_picture(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "upload").write_bytes(png(400, 100))
    (requests := tmp_path / "erased.csv").write_text(f"email\n{STRANGER}\n")
    assert es.scan(data, values=STRANGER).exit_code == 0
    assert [result.verdict for result in es.scan(data, requests=requests).results] == ["inconclusive"]
