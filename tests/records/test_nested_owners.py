"""A record under somebody else's id goes only by its RECORD, however deep in it that id is."""

import json

import pytest
from people import HER, HER_NAME, build, kept, named, removed, scanned, write

import erasure_selfcheck as es

REQUEST = {**HER, "user id": "cus_4100"}
SHAPES = {
    "a field": lambda id: {"user_id": id},
    "an object": lambda id: {"metadata": {"user_id": id}},
    "JSON text": lambda id: {"metadata": json.dumps({"scope": {"user_id": id}})},
}


def in_json_lines(data, notes):
    write(data, "notes.jsonl", "".join(json.dumps(note) + "\n" for note in notes))
    return "notes.jsonl", "1", "2"


def in_json(data, notes):
    write(data, "notes.json", json.dumps(notes))
    return "notes.json", "0", "1"


def in_sqlite(data, notes):
    cells = [[json.dumps(cell) if isinstance(cell, dict) else cell for cell in n.values()] for n in notes]
    rows = ", ".join("('{}', '{}')".format(*row) for row in cells)
    build(data, f"CREATE TABLE notes({', '.join(notes[0])}); INSERT INTO notes VALUES {rows}")
    return "app.db:notes", "1", "2"


def in_lance(data, notes):
    pytest.importorskip("lancedb").connect(data).create_table("notes", notes)
    return "notes.lance", "0", "1"


def test_a_neighbours_row_in_a_csv_file_stays(tmp_path):
    rows = "".join(f"{HER_NAME} takes the parcels,{id}\n" for id in ("cus_4100", "cus_4105"))
    write(tmp_path, "notes.csv", "text,user_id\n" + rows)
    findings = scanned(tmp_path, REQUEST)[0].findings
    assert named(one for one in findings if one.removal == es.BY_RECORD) == {"notes.csv": {"3"}}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "store", [in_json_lines, in_json, in_sqlite, pytest.param(in_lance, marks=pytest.mark.libraries)]
)
def test_a_neighbours_note_about_her_stays(tmp_path, store, shape):
    data = tmp_path / "data"
    notes = [
        {"text": f"{HER_NAME} takes the parcels", **SHAPES[shape](id)} for id in ("cus_4100", "cus_4105")
    ]
    place, hers, his = store(data, notes)
    findings = scanned(data, REQUEST)[0].findings
    assert named(one for one in findings if one.removal == es.BY_RECORD) == {place: {his}}

    _, report = removed(data, place, people=[REQUEST], dry_run=True)
    assert [entry["records"] for entry in report.removed if not entry.get("kept")] == [[hers]]
    assert "the request lacks" in kept(report)[place]
