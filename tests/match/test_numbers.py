"""An id or a phone number is often stored as a number, and not as text."""

import pickle
import random

import pytest
from support import database, verdict, verdict_on

import erasure_selfcheck as es

# (as the request gives it, as the application stored it)
NUMBERS = [
    ("4915112345678", 4915112345678),
    ("482139771", 482139771),
    ("415-555-0132", 4155550132),
    ("207-946-0958", 2079460958),
    ("020 7946 0958", 2079460958),
    ("+49 151 12345679", 15112345679),
    ("+49 151 12345679", 4915112345679),
    ("+49 (0)151 12345679", 4915112345679),
    ("0049 151 12345679", 4915112345679),
]


def neighbours(number):
    rng = random.Random(number)
    return [number + rng.randrange(1000, 10**5) for _ in range(50)]


def fill(folder, definition, number, table="people"):
    with database(folder / "app.db") as db:
        db.execute(f"CREATE TABLE {table}({definition})")
        rows = [(n, "wrote to us on Monday") for n in {number, *neighbours(number)}]
        db.executemany(f"INSERT INTO {table} VALUES (?, ?)", rows)


@pytest.mark.parametrize("kind", ["INTEGER", "INTEGER PRIMARY KEY", "REAL"])
@pytest.mark.parametrize("value, number", NUMBERS)
def test_in_sqlite(tmp_path, kind, value, number):
    fill(tmp_path, f"number {kind}, note", number)
    assert (verdict(tmp_path, value), verdict(tmp_path, str(number + 1))) == ("PRESENT", "absent")


def as_msgpack(number):
    tag, size = (b"\xce", 4) if number < 2**32 else (b"\xcf", 8)
    return b"\x81\xa5phone" + tag + number.to_bytes(size, "big")


@pytest.mark.parametrize("pack", [pickle.dumps, as_msgpack])
@pytest.mark.parametrize("value, number", NUMBERS)
def test_in_an_object_that_was_saved_whole(tmp_path, pack, value, number):
    assert verdict_on(tmp_path, pack(number), value) == "PRESENT"
    assert verdict(tmp_path, str(number + 1)) == "absent"


@pytest.mark.libraries
@pytest.mark.parametrize(
    "kind, value, number",
    [(kind, *row) for row in NUMBERS for kind in ["int64", "float64", *["int32"] * (row[1] < 2**31)]],
)
def test_in_parquet(tmp_path, kind, value, number):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rng = random.Random(1)
    others = [rng.randrange(number // 2, number + 10**7) for _ in range(99)]
    column = arrow.array([*others[:50], number, *others[50:], number + 2]).cast(kind)  # the largest is listed
    parquet.write_table(arrow.table({"number": column}), tmp_path / "export.parquet")
    assert (verdict(tmp_path, value), verdict(tmp_path, str(number + 1))) == ("PRESENT", "absent")


@pytest.mark.parametrize(
    "table, definition, expected",
    [
        ("orders", "customer_id INTEGER, note", "PRESENT"),
        ("orders", '"userId" INTEGER PRIMARY KEY, note', "PRESENT"),
        ("customers", "id INTEGER NOT NULL, note TEXT, PRIMARY KEY (id)", "PRESENT"),
        ("customers", "id INTEGER PRIMARY KEY, note", "PRESENT"),
        ("embeddings", "id INTEGER PRIMARY KEY, note", "absent"),  # a counter passes every short number
    ],
)
@pytest.mark.parametrize("number", [482139, 48213977])
def test_a_short_id_in_a_column_for_people(tmp_path, table, definition, expected, number):
    fill(tmp_path, definition, number, table)
    there, other = es.scan(tmp_path, requests=[{"customer id": n} for n in (number, number + 1)]).results
    assert (there.verdict, other.verdict) == (expected, "absent")
    assert [(f.table, f.live) for f in there.findings] == [(table, True)] * (expected == "PRESENT")
    assert number not in [finding.row for finding in there.findings]


@pytest.mark.parametrize("number", [1187654321098765432, 48.1371079, -33.86785])
def test_a_long_id_or_a_coordinate_in_sqlite(tmp_path, number):
    with database(tmp_path / "app.db") as db:
        db.execute("CREATE TABLE visits(note, number)")
        db.execute("INSERT INTO visits VALUES ('here', ?)", [number])
    assert [verdict(tmp_path, str(sought)) for sought in (number, number + 1)] == ["PRESENT", "absent"]


@pytest.mark.parametrize("number", [11876543210987654321, 89490200001234567890123, 52.5200081])
def test_a_long_id_or_a_coordinate_in_a_pickle(tmp_path, number):
    assert verdict_on(tmp_path, pickle.dumps({"number": number}), str(number)) == "PRESENT"
    assert verdict(tmp_path, str(number + 1)) == "absent"


@pytest.mark.libraries
@pytest.mark.parametrize("compression", ["none", "snappy"])
@pytest.mark.parametrize(
    "value, gone, stays, expected",
    [
        ("user_41", "user_41", "user_410", "PRESENT"),
        ("Dora Maria Velikan", "Dora Velikan", "Ida Holm", "inconclusive"),
        ("Dora Velikan", "Ida Holm", "Dora Velikanova-Berg", "absent"),
    ],
)
def test_what_only_a_parquet_dictionary_has(tmp_path, compression, value, gone, stays, expected):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    column = arrow.DictionaryArray.from_arrays([1, 1], [gone, stays])
    others = {
        "nested": [{"tags": ["a", "b"]}, None],
        "map": arrow.array([[("k", 1)], []], arrow.map_("string", "int8")),
    }
    parquet.write_table(arrow.table({"user": column, **others}), tmp_path / "t", compression=compression)
    assert verdict(tmp_path, es.Value(value, es.kind_by_shape(value))) == expected
