"""An id such as 42 counts under a key such as user_id, wherever records have keys."""

import gzip
import pickle

import pytest
from containers import as_msgpack, as_workbook
from support import database, zipped

import erasure_selfcheck as es

PEOPLE = [{"name": "Dora Velikan", "user id": "42"}, {"name": "Ida Holm", "user id": "43"}]


def rows_with(kind):
    """43 is only a count, or the start of another id."""
    return [{"visits": kind(43), "user_id": kind(id), "note": "has asthma"} for id in (42, 430)]


def in_bytes(name, encode):
    return lambda folder, rows: (folder / name).write_bytes(encode(rows))


def in_packed_sqlite(folder, rows):
    with database(folder / "app.db") as db:
        db.execute("CREATE TABLE notes(visits, user_id, note)")
        db.executemany("INSERT INTO notes VALUES (:visits, :user_id, :note)", rows)
    (folder / "app.db").write_bytes(gzip.compress((folder / "app.db").read_bytes()))


def in_parquet(folder, rows):
    table = pytest.importorskip("pyarrow").Table.from_pylist(rows)
    pytest.importorskip("pyarrow.parquet").write_table(table, folder / "notes.parquet")


def in_lance(folder, rows):
    pytest.importorskip("lancedb").connect(folder).create_table("notes", rows)


STORES = {
    "pickle": in_bytes("notes.pkl", pickle.dumps),
    "SQLite in gzip": in_packed_sqlite,
    "Parquet": in_parquet,
    "Lance": in_lance,
}
WITH_LIBRARIES = [pytest.param(name, marks=pytest.mark.libraries) for name in ("Parquet", "Lance")]


def results_in(folder):
    return es.scan(folder, requests=PEOPLE).results


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("store", ["pickle", "SQLite in gzip", *WITH_LIBRARIES])
def test_in_parsed_records(tmp_path, store, kind):
    STORES[store](tmp_path, rows_with(kind))
    assert [result.verdict for result in results_in(tmp_path)] == ["PRESENT", "absent"]


@pytest.mark.parametrize("encode", [as_msgpack, as_workbook])
def test_in_msgpack_and_a_workbook(tmp_path, encode):
    (tmp_path / "notes").write_bytes(encode(rows_with(str)))
    assert [result.verdict for result in results_in(tmp_path)] == ["PRESENT", "absent"]


@pytest.mark.parametrize(
    "table, line",
    [
        ('note,visits,user_id\n"two\nlines",43,430\nasthma,43,42\n', "4"),
        ('\ufeff"User ID";visits\r\n430;43\r\n42.0;43\r\n', "3"),
        ("note;user_id\nja, gut, danke, bis bald;42\n", "2"),
        ("sep=;\nvisits;user_id\n43;42\n", "3"),
    ],
)
def test_in_a_csv_file_its_row_is_named_and_removed(tmp_path, table, line):
    (data := tmp_path / "data").mkdir()
    (data / "notes.csv").write_bytes(table.encode())
    hers, his = results_in(data)
    assert ([finding.records for finding in hers.findings], his.verdict) == ([(line,)], "absent")
    es.clean(data, tmp_path / "copy", requests=PEOPLE, remove="notes.csv").check()
    assert (tmp_path / "copy/notes.csv").read_bytes() == b"".join(table.encode().splitlines(True)[:-1])


@pytest.mark.parametrize(
    "name, data",
    [
        ("export.zip", zipped(b"user_id,note\n42,asthma\n", name="notes.csv")),
        ("notes.txt", b"user_id,note\n42,asthma\n"),
        ("notes.csv", "user_id,note\n42,asthma\n".encode("utf-16")),
        ("notes.csv", b'user_id,note\n42,"asthma\n'),
    ],
    ids=["in an archive", "under another name", "in UTF-16", "with a lone quote"],
)
def test_a_table_that_is_not_parsed_gives_no_verdict(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert results_in(tmp_path)[0].problems == [
        f"{name}{'!notes.csv' if 'zip' in name else ''}: {es.ID_IN_A_TABLE} (column user id)"
    ]
