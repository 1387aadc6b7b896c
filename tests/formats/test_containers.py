"""Compression, archives and opaque formats, whole and damaged."""

import base64
import bz2
import gzip
import io
import json
import lzma
import random
import struct
import tarfile
import urllib.parse
import zipfile
import zlib

import pytest
from fuzz import mutate, samples
from support import MAIL, NAME, assert_only_finds, binary, prose, read, tarred, verdict, verdict_on, zipped

import erasure_selfcheck as es


def streamed_zip(data, method=zipfile.ZIP_DEFLATED):
    """Written to a pipe, a zip has its sizes after each member."""

    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(out := Pipe(), "w", method) as archive:
        archive.writestr("member", data)
    return out.getvalue()


def small_window(data):
    packer = zlib.compressobj(wbits=10)
    return packer.compress(data) + packer.flush()


LAYERS = {
    "gzip": gzip.compress,
    "gzip in two": lambda data: gzip.compress(data[:-20]) + gzip.compress(data[-20:]),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
    "zlib": zlib.compress,
    "zlib, small window": small_window,
    "zip": zipped,
    "zip stored": lambda data: zipped(data, zipfile.ZIP_STORED),
    "zip bz2": lambda data: zipped(data, zipfile.ZIP_BZIP2),
    "zip lzma": lambda data: zipped(data, zipfile.ZIP_LZMA),
    "zip streamed": streamed_zip,
    "tar": tarred,
    "tar gnu": lambda data: tarred(data, "long/" * 40 + "name", tarfile.GNU_FORMAT),
    "base64": base64.b64encode,
}
TEXT = f"{prose(random.Random(0), 3000)} {MAIL[:12]} {MAIL[9:]} {MAIL} the end".encode()


@pytest.mark.parametrize("seed", range(80))
def test_any_nesting(tmp_path, seed):
    rng, data = random.Random(seed), TEXT
    for name in [list(LAYERS)[seed % len(LAYERS)], *rng.choices(list(LAYERS), k=seed // 20)]:
        data = LAYERS[name](data)
    (tmp_path / "data").write_bytes(data)
    assert_only_finds(tmp_path, MAIL)


@pytest.mark.parametrize("name", ["gzip", "bz2", "xz", "zlib", "zip"])
@pytest.mark.parametrize("back", [0, 1, 2, 3, 40, 9000])
def test_a_stream_that_starts_at_a_chunk_border(tmp_path, name, back):
    noise = binary(random.Random(0), es.CHUNK - back)
    (tmp_path / "data").write_bytes(
        noise + gzip.compress(b"other")[: 99 * (back > 99)] + LAYERS[name](TEXT) + noise
    )
    assert_only_finds(tmp_path, MAIL)


@pytest.mark.parametrize(
    "wrap", [bytes, tarred, base64.b64encode, lambda data: zipped(data, zipfile.ZIP_STORED)]
)
def test_content_larger_than_a_chunk(tmp_path, wrap):
    (tmp_path / "data").write_bytes(
        wrap(gzip.compress(tarred(binary(random.Random(0), 1_200_000) + TEXT), 1))
    )
    assert_only_finds(tmp_path, MAIL)


@pytest.mark.parametrize("text", [MAIL, NAME])
def test_a_tiny_zlib_stream_even_with_a_bad_checksum(tmp_path, text):
    data = zlib.compress(text.encode())
    assert verdict_on(tmp_path, b"\0" + data, text) == "PRESENT"
    assert verdict_on(tmp_path, b"\0" + data[:-4] + bytes(4), text) == "PRESENT"


@pytest.mark.parametrize("name", [name for name in LAYERS if name != "base64"])
def test_a_cut_off_file_is_no_verdict(tmp_path, name):
    data = LAYERS[name](TEXT)
    for size in (600, 2000) if "tar" in name else (len(data) // 3, len(data) - 6):
        assert verdict_on(tmp_path, data[:size], NAME) == "inconclusive"


def test_what_precedes_the_damage_is_searched(tmp_path):
    data = gzip.compress(TEXT)
    assert verdict_on(tmp_path, data[:-8], MAIL) == "PRESENT"
    assert verdict_on(tmp_path, data[:-8] + bytes(8), MAIL) == "PRESENT"


def test_a_tar_cut_between_members_or_with_a_bad_header(tmp_path):
    data = tarred(bytes(512))
    assert verdict_on(tmp_path, data[:1024], MAIL) == "inconclusive"
    assert verdict_on(tmp_path, data[:1024] + b"x" * 1024, MAIL) == "inconclusive"
    assert verdict_on(tmp_path, data + tarred(gzip.compress(TEXT)), MAIL) == "PRESENT"


@pytest.mark.parametrize("at, byte", [(0, 0), (6, 1), (8, 9)], ids=["header", "encrypted", "deflate64"])
def test_a_zip_member_that_cannot_be_read(tmp_path, at, byte):
    data = bytearray(zipped(TEXT))
    data[at] = byte
    assert verdict_on(tmp_path, bytes(data), MAIL) == "inconclusive"


@pytest.mark.parametrize("wrap", [zipped, tarred])
def test_members_are_named_and_their_names_searched(tmp_path, wrap):
    long = "folder/" * 20 + "notes.txt"
    (tmp_path / "b").write_bytes(gzip.compress(wrap(TEXT, name=long)))
    assert [place.file for place in read(tmp_path, MAIL).places(0)] == [f"b!{long}"]
    assert verdict_on(tmp_path, wrap(b"", name="Dora_Velikan.pdf"), "Dora Velikan") == "PRESENT"


def test_limits(tmp_path, monkeypatch):
    data = TEXT
    for _ in range(es.MAX_DEPTH):
        data = zlib.compress(data)
    assert verdict_on(tmp_path, data, MAIL) == "PRESENT"
    assert verdict_on(tmp_path, zlib.compress(data), NAME) == "inconclusive"
    monkeypatch.setattr(es, "EXPANSION_FLOOR", 1 << 20)
    bomb = gzip.compress(gzip.compress(b"ab " * (4 << 20)))
    assert verdict_on(tmp_path, bomb, MAIL) == "inconclusive"
    assert verdict_on(tmp_path, bz2.compress(bytes(4 << 20) + TEXT), MAIL) == "PRESENT"


@pytest.mark.parametrize(
    "name, data",
    [
        ("a", b"\0" * 8 + b"DUCK"),
        ("a", b"REDIS0011"),
        ("a", b"%PDF-1.7"),
        ("a", b"Salted__12345678"),
        ("a", gzip.compress(b"7z\xbc\xaf'\x1c")),
        ("a", b'blob:\4"M\x18\x64\x40'),
        ("a", b"blob:PAR1\x15\0\x15"),
        ("a", b"blob:(\xb5/\xfd\x20\x10\xff"),
        ("a", b"blocks\x57\xfb\x80\x8b\x24\x75\x47\xdb"),
        ("a", b"pages\2\0\2\0LANC"),
        ("a", b"PAR1\x15 cut off"),
        ("a.lance", b"cut off"),
        ("a", tarred(bytes(es.CHUNK) + b"cut off", "a.lance")),
        ("a", tarred(bytes(es.CHUNK) + b"\2\0\2\0LANC")),
        ("a", tarred(b"18", "data/PG_VERSION")),
        ("a.db", random.Random(0).randbytes(8192)),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
@pytest.mark.parametrize("libraries", [True, False])
def test_an_opaque_format_is_no_verdict(tmp_path, name, data, libraries):
    assert verdict_on(tmp_path, data, MAIL, name, libraries=libraries) == "inconclusive"


def test_floats_and_misleading_names_are_not_opaque(tmp_path):
    (tmp_path / "notes.gz").write_text("plain text")
    (tmp_path / "noise").write_bytes(binary(random.Random(0), 20 << 20))
    assert verdict(tmp_path, MAIL) == "absent"


@pytest.mark.parametrize("kind", ["sqlite", "wal", "fts5", "archive", "lance", "terms", "rdb", "pdf", "hnsw"])
def test_damage_never_raises(tmp_path, kind):
    rng, matcher = random.Random(kind), es.Matcher(["never written anywhere"])
    files = samples(kind)
    for _ in range(60):
        victim = rng.choice(sorted(files))
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(mutate(rng, data) if name == victim else data)
        assert not es.read_folder(tmp_path, matcher, False).hits


def test_ordinary_files_that_only_look_damaged(tmp_path):
    rng = random.Random(0)
    pixels, packed = zlib.compress(TEXT * 9 + rng.randbytes(99)), gzip.compress(prose(rng, 30_000).encode())
    (tmp_path / "png").write_bytes(b"\x89PNG....IDAT" + pixels[:300] + b"crc.sizeIDAT" + pixels[300:])
    (tmp_path / "lines").write_bytes(b'{"state": "%s"}\n' % base64.b64encode(packed) * 300)
    for level in range(1, 10):  # a line may start with any character of base64
        wrapped = base64.encodebytes(gzip.compress(TEXT * level, level, mtime=0))
        (tmp_path / f"mail{level}").write_bytes(wrapped.replace(b"\n", b"\\n"))
    (tmp_path / "words").write_text("ORC\tis a file format")
    assert verdict(tmp_path, NAME) == "absent"


@pytest.mark.parametrize(
    "escaped",
    [
        lambda packed: json.dumps(base64.encodebytes(packed).decode()),
        lambda packed: json.dumps(base64.encodebytes(packed).decode().replace("\n", "\r\n")),
        lambda packed: "state=" + urllib.parse.quote_plus(base64.b64encode(packed)),
    ],
)
def test_escapes_in_base64_neither_look_like_damage_nor_hide_it(tmp_path, escaped):
    for level in range(1, 10):
        packed = gzip.compress(TEXT * level, level, mtime=0)
        assert verdict_on(tmp_path, f"{escaped(packed)}\n".encode() * 3, NAME) == "absent"
        assert verdict_on(tmp_path, escaped(packed[:-300]).encode(), NAME) == "inconclusive"


def test_scraps_of_process_memory_in_a_chroma_index_are_no_gap(tmp_path):
    (tmp_path / "header.bin").touch()
    data = bytes(100) + gzip.compress(TEXT)[:200] + NAME.encode()
    assert verdict_on(tmp_path, data, "someone else", "data_level0.bin") == "absent"
    assert verdict(tmp_path, NAME) == "PRESENT"
    for start in (b"", bytes(100)):
        assert verdict_on(tmp_path, start + gzip.compress(TEXT), MAIL, "data_level0.bin") == "PRESENT"


@pytest.mark.parametrize("member", [b"12345678DUCK", b"PAR1\x15"])
def test_an_opaque_member_of_unknown_or_64_bit_size(tmp_path, member):
    assert verdict_on(tmp_path, streamed_zip(member, zipfile.ZIP_STORED), MAIL) == "inconclusive"
    with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
        for name, data in (("first", b"plain"), ("second", member)):
            with archive.open(name, "w", force_zip64=True) as file:
                file.write(data)
    assert verdict_on(tmp_path, out.getvalue(), MAIL) == "inconclusive"
    assert {spot.file for spot in read(tmp_path, MAIL).gaps} == {"data!second"}


def test_a_long_zlib_stream_that_starts_uncompressed(tmp_path):
    data = zlib.compress(binary(random.Random(0), 300_000) + TEXT)
    assert verdict_on(tmp_path, b"\0" + data, MAIL) == "PRESENT"


def test_lance_without_a_library(tmp_path):
    data = samples("lance")["t/data/a.lance"]
    assert MAIL.encode() not in data
    assert verdict_on(tmp_path, data, MAIL, libraries=False) == "PRESENT"  # by FSST
    assert verdict_on(tmp_path, NAME.encode() + data, NAME, libraries=False) == "PRESENT"
    plain = gzip.compress(TEXT) + b"encodings"
    footer = (len(plain) - 9).to_bytes(8, "little") + bytes(24) + b"\0\0\3\0LANC"
    (tmp_path / "data").write_bytes(plain + footer)
    assert_only_finds(tmp_path, MAIL, libraries=False)
    assert verdict_on(tmp_path, plain + b"lz4" + footer, NAME, libraries=False) == "inconclusive"


@pytest.mark.parametrize("changes, expected", [(1, "PRESENT"), (99, "inconclusive")])
def test_a_scratch_store_that_changes_is_read_again(tmp_path, monkeypatch, changes, expected):
    examine, writes = es.examine, iter(range(changes))

    def examine_then_write(*arguments):
        examine(*arguments)
        if (number := next(writes, None)) is not None:
            (tmp_path / "data").write_text("x" * (number + 9) + MAIL * (changes == 1))

    monkeypatch.setattr(es, "examine", examine_then_write)
    assert verdict_on(tmp_path, "", MAIL) == expected


def test_a_share_follows_a_stream_past_its_end_and_literal_admits_compression(tmp_path):
    noise = binary(random.Random(0), 3000)
    (tmp_path / "data").write_bytes(noise + gzip.compress(noise[::-1] + TEXT))
    (group,), reader = es.Listing({str(tmp_path): ""}).groups(), es.Reader(es.Matcher([MAIL]))
    es.read_group(reader, group, es.Share(0, 2))
    assert (len(reader.reading.hits), reader.reading.gaps) == (1, set())
    (tmp_path / "data").write_bytes(gzip.compress(TEXT))
    assert es.read_folder(tmp_path, es.matcher_for([MAIL], literal=True), False).gaps


def test_only_a_real_chroma_index_is_spared_the_search_for_streams(tmp_path):
    assert verdict_on(tmp_path, b"junk" + gzip.compress(TEXT), MAIL, "length.bin") == "PRESENT"
    (tmp_path / "length.bin").rename(tmp_path / "model.bin")
    assert verdict_on(tmp_path, b"", MAIL, "header.bin") == "PRESENT"


@pytest.mark.parametrize(
    "name, data, expected",
    [
        ("data", b"ARROW1\0\0" + gzip.compress(TEXT) + b"ARROW1", "PRESENT"),
        ("data", b"ARROW1\0\0 whole ARROW1", "absent"),
        ("data", b"ARROW1\0\0 cut off", "inconclusive"),
        ("_deletions/0-1.arrow", b"junk" + gzip.compress(TEXT), "PRESENT"),
        ("_deletions/0-1.arrow", b"ARROW1\0\0" + TEXT, "PRESENT"),
        ("_deletions/0-1.arrow", b"ARROW1\0\0(\xb5/\xfd  row numbers ARROW1", "absent"),
    ],
    ids=range(6),
)
def test_arrow_files_and_lance_deletion_lists(tmp_path, name, data, expected):
    (tmp_path / "_deletions").mkdir()
    assert verdict_on(tmp_path, data, MAIL, name) == expected


def test_a_lance_footer_that_points_nowhere_does_not_show_that_it_is_plain(tmp_path):
    data = b"pages" + struct.pack("<Q", 1 << 30).ljust(32, b"\0") + b"\0\0\3\0LANC"
    assert verdict_on(tmp_path, data, MAIL, libraries=False) == "inconclusive"


@pytest.mark.libraries
def test_calibration_cannot_vouch_for_a_file_that_its_library_rejects(tmp_path):
    pytest.importorskip("pyarrow")
    (tmp_path / "data").write_bytes(b"PAR1\x15 damaged")
    assert "" in {spot.format for spot in read(tmp_path, MAIL).gaps}


def test_a_stored_zip_member_whose_size_is_in_the_zip64_field(tmp_path):
    extra = struct.pack("<HHQQ", 1, 16, 5, 5)
    header = struct.pack("<4sH12xIIHH", b"PK\3\4", 45, 0xFFFFFFFF, 0xFFFFFFFF, 5, len(extra))
    (tmp_path / "data").write_bytes(header + b"first" + extra + b"plain" + zipped(TEXT, name="second"))
    assert [place.file for place in read(tmp_path, MAIL).places(0)] == ["data!second"]


def test_a_git_bundle(tmp_path):
    data = (
        b"# v2 git bundle\n"
        + b"3f9a" * 10
        + b" HEAD\n\nPACK\0\0\0\2\0\0\0\3\x9f\2"
        + zlib.compress(b"a delta")
    )
    assert verdict_on(tmp_path, data, MAIL) == "inconclusive"


@pytest.mark.parametrize("at", [30, 300, 512 + 40], ids=["name", "owner", "padding"])
def test_the_bytes_between_the_members_of_a_tar(tmp_path, at):
    data = bytearray(tarred(b"member", format=tarfile.USTAR_FORMAT))
    data[at : at + len(MAIL)] = MAIL.encode()
    data[148:156] = b"%06o\0 " % (sum(data[:148]) + 256 + sum(data[156:512]))
    (tmp_path / "data").write_bytes(data)
    assert_only_finds(tmp_path, MAIL)


def test_small_files_are_searched_together_with_the_same_results(tmp_path):
    rng, odd = random.Random(0), "chronic velikosis"
    for number in range(300):
        (tmp_path / f"{number:03}").write_text(json.dumps(prose(rng, 900)))
    files = {"007": MAIL, "008": "ends in dora.velikan482@ex", "009": "ample.org", "150": json.dumps(NAME)}
    files |= {"299": base64.b64encode(small_window(odd.encode() * 9 + TEXT[:900])).decode(), "a.br": "packed"}
    files["298"] = base64.b64encode(b"another file that is all base64").decode()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    results, singly = es.scan(tmp_path, values=[MAIL, NAME, odd]).results, read(tmp_path, MAIL, NAME, odd)
    assert [[finding.file for finding in result.findings] for result in results] == [
        ["007"],
        ["150"],
        ["299"],
    ]
    assert {spot.file for spot in singly.gaps} == {"008", "a.br"}
    (tmp_path / "007").unlink()
    assert [problem[:4] for problem in es.scan(tmp_path, values=MAIL).results[0].problems] == ["008:", "a.br"]


def test_tables_of_integers_are_no_format(tmp_path):
    rng = random.Random(0)
    numbers = [0, 0, 0, 1, 93, 559_903, 256, 0x5D00, 0x5D000000, 1 << 20, 0x01020304, 0x0A0B0C0D, 2**32 - 1]
    data = b"".join(struct.pack("<I", number) for number in rng.choices(numbers, k=100_000))
    planted = b"".join(b"]\0\0\1\0\1\2" + bytes(7) + rng.randbytes(60) for _ in range(300))
    assert verdict_on(tmp_path, data + planted, MAIL) == "absent"


@pytest.mark.parametrize("whole", [True, False], ids=["whole", "cut off"])
def test_the_small_members_of_a_tar_are_searched_together(tmp_path, whole):
    texts = {f"{number}.txt": b"a note" for number in range(150)}
    texts |= {"70.txt": MAIL.encode(), "149.txt": MAIL.encode(), "Dora_Velikan.txt": b"a note", "last": b"."}
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, text in texts.items():
            (info := tarfile.TarInfo(name)).size = len(text)
            archive.addfile(info, io.BytesIO(text))
    (tmp_path / "b").write_bytes(out.getvalue()[: None if whole else 151 * 1024 + 100])
    reading = read(tmp_path, MAIL, "Dora Velikan", NAME)
    assert {place.file for place in reading.places(0)} == {"b!70.txt", "b!149.txt"}
    assert "b!Dora_Velikan.txt" in {place.file for place in reading.places(1)}
    assert verdict(tmp_path, NAME) == ("absent" if whole else "inconclusive")


def test_a_short_stream_amid_other_data_is_searched_up_to_its_damage(tmp_path):
    packer = zlib.compressobj(wbits=31)
    data = packer.compress(MAIL.encode()) + packer.flush(zlib.Z_FULL_FLUSH)
    assert verdict_on(tmp_path, b"\0" + data + b"\xff" * 200, MAIL) == "PRESENT"


def test_a_small_text_is_read_with_a_file_named_like_its_log(tmp_path):
    (tmp_path / "trading").write_text("a note")
    (tmp_path / "trading-journal").write_text(MAIL)
    assert es.scan(tmp_path, values=MAIL).results[0].verdict == "PRESENT"


def test_literal_gives_no_verdict_on_an_encrypted_database(tmp_path):
    (tmp_path / "a.db").write_bytes(random.Random(0).randbytes(8192))
    assert es.read_folder(tmp_path, es.matcher_for([MAIL], literal=True), False).gaps


def test_an_opaque_file_is_opaque_under_the_name_of_a_chroma_index(tmp_path):
    (tmp_path / "header.bin").touch()
    assert verdict_on(tmp_path, b"Salted__12345678", MAIL, "data_level0.bin") == "inconclusive"


def test_a_small_text_that_is_nested_past_the_limit_is_no_verdict(tmp_path):
    data = MAIL.encode()
    for _ in range(es.MAX_DEPTH + 2):
        data = zlib.compress(data)
    (tmp_path / "note").write_bytes(b"state: " + base64.b64encode(data))
    assert es.scan(tmp_path, values=MAIL).results[0].verdict == "inconclusive"
