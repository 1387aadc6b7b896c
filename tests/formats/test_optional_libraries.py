"""Formats that need a library, with it and without, and numpy as an accelerator."""

import gzip
import itertools
import json
import pickle
import random
import tempfile
import tracemalloc

import pytest
from support import MAIL, NAME, assert_only_finds, binary, prose, read, tarred, verdict, verdict_on

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries

numpy, pyarrow = map(es.optional_module, ("numpy", "pyarrow"))


def texts(count):
    """Lookalikes make a compressor replace parts of the value by references."""
    rng = random.Random(0)
    rows = [f"{prose(rng, 60)} {MAIL[rng.randrange(20) :][:9]} {number}" for number in range(count)]
    rows[count // 2] = f"write to {MAIL} today"
    return rows


def lance(folder, rows, schema=None, **how):
    pytest.importorskip("lance").write_dataset(pyarrow.table({"text": rows}, schema), folder, **how)


def lance_2_0(folder):
    schema = pyarrow.schema([pyarrow.field("text", "string", metadata={"lance-encoding:compression": "lz4"})])
    lance(folder, texts(2000), schema=schema, data_storage_version="2.0")


def parquet(folder):
    table = pyarrow.table({"text": texts(2000), "number": range(2000)})
    pytest.importorskip("pyarrow.parquet").write_table(table, folder / "data", compression="zstd")


def arrow(folder, start, compression="lz4"):
    table = pyarrow.table({"text": pyarrow.array(texts(2000)).dictionary_encode(), "number": range(2000)})
    options = pyarrow.ipc.IpcWriteOptions(compression=compression)
    with start(str(folder / "data"), table.schema, options=options) as out:
        out.write_table(table)


def zstd(folder):
    data = pytest.importorskip("zstandard").compress(tarred(" ".join(texts(2000)).encode()))
    (folder / "data").write_bytes(data)


FORMATS = {
    "lance zstd": (lambda folder: lance(folder, ["x " * 30_000, " ".join(texts(900))]), "pylance"),
    "lance 2.0": (lance_2_0, "pylance"),
    "parquet": (parquet, "pyarrow"),
    "arrow": (lambda folder: arrow(folder, pyarrow.ipc.new_file), "pyarrow"),
    "arrow stream": (lambda folder: arrow(folder, pyarrow.ipc.new_stream), "pyarrow"),
    "zstd": (zstd, "zstandard"),
}


@pytest.mark.parametrize("backup", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_read_with_a_library_and_no_verdict_without(tmp_path, monkeypatch, name, backup):
    write, package = FORMATS[name]
    write(tmp_path)
    for path in [path for path in tmp_path.rglob("*") if path.is_file() and backup]:
        path.with_name(f"{path.stem}.tgz").write_bytes(gzip.compress(tarred(path.read_bytes(), path.name)))
        path.unlink()
    assert_only_finds(tmp_path, MAIL)
    monkeypatch.setattr(es, "optional_module", lambda *_: None)
    assert any(f"pip install {package}" in spot.reason for spot in read(tmp_path, NAME).gaps)


@pytest.mark.parametrize("name", FORMATS)
def test_cut_off_it_is_no_verdict(tmp_path, name):
    FORMATS[name][0](tmp_path)
    largest = max((path for path in tmp_path.rglob("*") if path.is_file()), key=lambda p: p.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-300])
    assert es.scan(tmp_path, values=NAME).results[0].verdict == "inconclusive"


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_pyarrow_alone_reads_arrow_and_an_uncompressed_one_needs_nothing(tmp_path, monkeypatch, compression):
    arrow(tmp_path, pyarrow.ipc.new_file, compression)
    monkeypatch.setattr(
        es, "optional_module", lambda name, *_: compression and {"pyarrow": pyarrow}.get(name)
    )
    assert_only_finds(tmp_path, MAIL)


def frames_of(data):
    """Every kind of header and block that the libraries at hand can write."""
    zstandard = pytest.importorskip("zstandard")
    for size, checksum in itertools.product([False, True], repeat=2):
        yield zstandard.ZstdCompressor(write_content_size=size, write_checksum=checksum).compress(data)
    yield pyarrow.compress(data, "lz4", asbytes=True)


@pytest.mark.parametrize("size", [0, 900, 400_000])
def test_a_frame_ends_where_the_next_thing_starts(tmp_path, monkeypatch, size):
    monkeypatch.setattr(es, "optional_module", lambda name, *_: {"pyarrow": pyarrow}.get(name))
    data = bytes(size) + binary(random.Random(0), size) + f"{MAIL[:20]} or {MAIL}".encode()
    for frame in frames_of(data):
        (tmp_path / "data").write_bytes(b"head" + frame + gzip.compress(NAME.encode() * 3))
        reading = read(tmp_path, MAIL, NAME)
        assert ({needle for needle, _ in reading.hits}, reading.gaps) == ({0, 1}, set())
        assert verdict_on(tmp_path, frame[:-1], NAME) == "inconclusive"


def test_damaged_frames_leak_no_memory(tmp_path):
    (tmp_path / "data").write_bytes(pyarrow.compress(MAIL.encode(), "lz4", asbytes=True)[:-9])
    tracemalloc.start()
    try:
        assert {verdict(tmp_path, NAME) for _ in range(40)} == {"inconclusive"}
        assert tracemalloc.get_traced_memory()[0] < 10 * es.CHUNK
    finally:
        tracemalloc.stop()


def test_fsst_needs_no_library(tmp_path):
    lance(tmp_path, texts(30_000))
    assert not any(MAIL.encode() in path.read_bytes() for path in tmp_path.glob("data/*"))
    assert verdict(tmp_path, MAIL, libraries=False) == "PRESENT"
    assert verdict(tmp_path, NAME, libraries=False) == "inconclusive"


@pytest.mark.parametrize("length", [9, 17, 24, 40])
def test_numpy_changes_no_result(tmp_path, length):
    rng = random.Random(length)
    values = ["".join(rng.choices("ghijklmnopqrstuvwxyzč", k=length)) for _ in range(120)]
    forms = [
        str.encode,
        lambda value: json.dumps(value).encode(),
        lambda value: value.encode("utf-16"),
        lambda value: gzip.compress(value.encode() * 3),
        lambda value: es.zlib.compress(value.encode() * 3),
        lambda value: value.translate({c: c + 0xFEE0 for c in range(97, 123)}).encode(),
    ]
    planted = [rng.choice(forms)(value) for value in values[::2]]
    (tmp_path / "data").write_bytes(
        b"".join(p + b"\1" + binary(rng, rng.randrange(30_000)) + b"\1" for p in planted)
    )
    readings = [vars(es.read_folder(tmp_path, es.Matcher(values, one), True)) for one in (None, numpy)]
    assert readings[0] == readings[1]
    assert {needle for needle, _ in readings[0]["hits"]} == set(range(0, 120, 2))


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
def test_gzip_in_a_lance_blob_column(tmp_path, version):
    library, packed = pytest.importorskip("lance"), [gzip.compress(text.encode() * 3) for text in texts(9)]
    if version == "2.2":
        lance(
            tmp_path,
            library.blob_array(packed),
            pyarrow.schema([library.blob_field("text")]),
            data_storage_version=version,
        )
    else:
        field = pyarrow.field("text", "large_binary", metadata={"lance-encoding:blob": "true"})
        lance(tmp_path, packed, pyarrow.schema([field]), data_storage_version=version)
    assert_only_finds(tmp_path, MAIL)


@pytest.mark.parametrize("compression", ["snappy", "zstd", "lz4", "brotli", "gzip", "none"])
@pytest.mark.parametrize("rows", [[0, 1], [None], []], ids=["other rows", "only null", "no rows"])
def test_a_value_that_is_left_in_a_parquet_dictionary(tmp_path, compression, rows):
    column = pyarrow.DictionaryArray.from_arrays(pyarrow.array(rows, "int32"), texts(200))
    write = pytest.importorskip("pyarrow.parquet").write_table
    write(pyarrow.table({"text": column}), tmp_path / "data", compression=compression, store_schema=False)
    kept = (tmp_path / "data").stat().st_size > 2000
    assert kept or not rows
    assert (verdict(tmp_path, MAIL), verdict(tmp_path, NAME)) == ("PRESENT" if kept else "absent", "absent")


@pytest.mark.parametrize(
    "kind, expected",
    [
        *itertools.product(
            ["SQ8", "IDMap2,SQ4", "IVF1,SQ8", "HNSW8,SQ8", "PCA8,Flat", "LSH"], ["inconclusive"]
        ),
        *itertools.product(["Flat", "IDMap2,Flat", "IVF1,Flat", "HNSW8"], ["absent"]),
    ],
)
def test_a_quantised_faiss_index_hides_vectors_but_no_text(tmp_path, kind, expected):
    faiss = pytest.importorskip("faiss")
    never_stored, *stored = numpy.random.default_rng(0).standard_normal((50, 32), "float32").tolist()
    index, rows = faiss.index_factory(32, kind), numpy.array(stored, "float32")
    index.train(rows)
    index.add_with_ids(rows, numpy.arange(49)) if "IDMap" in kind else index.add(rows)
    for data in (raw := faiss.serialize_index(index).tobytes(), pickle.dumps({"index": raw})):
        assert verdict_on(tmp_path, data, never_stored) == expected
        assert verdict(tmp_path, MAIL) == "absent"


@pytest.mark.parametrize("size", [9, 9 << 20])
def test_a_lance_file_in_an_archive_gets_no_named_copy(tmp_path, monkeypatch, size):
    lance(tmp_path / "table", [MAIL.encode(), binary(random.Random(0), size)])
    (scratch := tmp_path / "scratch").mkdir()
    (data,), library, seen = tmp_path.glob("table/data/*"), pytest.importorskip("lance.file"), []
    (tmp_path / "table/backup").write_bytes(tarred(data.read_bytes(), data.name))
    data.unlink()
    opener = library.LanceFileReader
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(
        library, "LanceFileReader", lambda path: seen.append([*scratch.iterdir()]) or opener(path)
    )
    assert (verdict(tmp_path / "table", NAME), seen) == ("absent", [[]])


@pytest.mark.parametrize("format", ["parquet", "lance"])
def test_a_first_and_a_last_name_in_two_columns(tmp_path, format):
    first, last = ([f"{start}{n:x}" for n in range(3000)] for start in ("Fi", "La"))
    first[1500], last[1500], first[7], last[8], last[9] = "Corwin", "Aldersey", "Ulla", "Brandvold", None
    table = pyarrow.table({"first": first, "note": texts(3000), "last": last})
    if format == "lance":
        pytest.importorskip("lance").write_dataset(table, tmp_path)
    else:
        pytest.importorskip("pyarrow.parquet").write_table(table, tmp_path / "data")
    assert (verdict(tmp_path, "Corwin Aldersey"), verdict(tmp_path, "Ulla Brandvold")) == (
        "PRESENT",
        "absent",
    )


@pytest.mark.parametrize("unused, expected", [("user_410", "PRESENT"), ("user_4101", "absent")])
def test_a_longer_id_in_a_row_hides_nothing_in_the_dictionary(tmp_path, unused, expected):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    column = arrow.DictionaryArray.from_arrays([1, 1], [unused, "user_4100"])
    parquet.write_table(arrow.table({"user": column}), tmp_path / "export.parquet")
    assert es.scan(tmp_path, requests=[{"user id": "user_410"}]).results[0].verdict == expected
