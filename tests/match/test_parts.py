"""A cut-off part is not an all-clear. A part that goes on as other text is somebody else."""

import json
import textwrap

import pytest
from support import database, verdict, verdict_on

PERSON, POST, HOME = "Ottilie Brandvold", "ottilie.brandvold@example.org", "Ulmenweg 129, 50667 Cologne"
BEFORE, AFTER = "The parcel came late and was wet, so send another to", "and call before you set off please."


def as_rows(folder, chunks):
    with database(folder / "chunks.db") as db:
        db.execute("CREATE TABLE chunks(id, text, page)")
        db.executemany("INSERT INTO chunks VALUES (?, ?, 1)", enumerate(chunks))


def as_lines(folder, chunks):
    (folder / "chunks.jsonl").write_text("".join(json.dumps({"text": chunk}) + "\n" for chunk in chunks))


@pytest.mark.parametrize("store", [as_rows, as_lines])
@pytest.mark.parametrize(
    "value, head, tail",
    [
        (PERSON, "Ottilie", "Brandvold"),
        (PERSON, "Ottilie Bra", "ndvold"),
        (POST, "ottilie.bran", "dvold@example.org"),
        (HOME, "Ulmenweg", "129, 50667 Cologne"),
        (HOME, "Ulmenweg 129,", "50667 Cologne"),
        (HOME, "Ulmenweg 129, 50667", "Cologne"),
        ("+44 20 7946 0958", "+44 20", "7946 0958"),
        ("+44 20 7946 0958", "+44 20 7946", "0958"),
    ],
)
def test_a_value_that_a_splitter_cut(tmp_path, store, value, head, tail):
    store(tmp_path, [f"{BEFORE} {head}", f"{tail} {AFTER}"])
    assert verdict(tmp_path, value) != "absent"


@pytest.mark.parametrize("store", [as_rows, as_lines])
@pytest.mark.parametrize(
    "value", [PERSON, HOME, "Maria Lopez", "Ann Lee", "Jan van der Berg", "12 Elm Rd, York"]
)
def test_a_cut_at_any_space(tmp_path, store, value):
    for at in (at for at, char in enumerate(value) if char == " "):
        (folder := tmp_path / str(at)).mkdir()
        store(folder, [f"{BEFORE} {value[:at]}", f"{value[at + 1 :]} {AFTER}"])
        assert verdict(folder, value) != "absent", value[:at]


@pytest.mark.parametrize("store", [as_rows, as_lines])
def test_a_long_text_against_its_chunks(tmp_path, store):
    whole = f"{BEFORE} {PERSON} at {HOME}, who has asthma, {AFTER} Her neighbour keeps the spare key."
    store(tmp_path, textwrap.wrap(whole, 70)[1:2])
    assert verdict(tmp_path, whole) == "inconclusive"


@pytest.mark.parametrize(
    "value, stored",
    [
        (POST, b"mail to ottilie.brandvold@ex" + bytes(40)),
        (POST, bytes(40) + b"lie.brandvold@example.org is hers"),
        (HOME, b'{"preview": "lives at Ulmenweg 129, 506..."}'),
        (PERSON, b"met Ottilie Brandv"),
        (PERSON, b"met Ottilie Brandvol" + bytes(9)),
        (PERSON, b'{"preview": "met Ottilie Brand"}'),
        ("hugo@example.org", b"mail to hugo@exampl" + bytes(9)),
        ("ottiliebrandvold77", b'{"preview": "user ottiliebrand"}'),
        (HOME, b"lives at Ulmenweg 129, 5066\1\2"),
        (HOME, b'{"to": "Ulmenweg 129, 50668 Cologne"}'),
        (PERSON, b'{"a": "Ottilie", "b": "Brandvold"}'),
        (PERSON, b"$5\r\nfirst\r\n$7\r\nOttilie\r\n$4\r\nlast\r\n$9\r\nBrandvold\r\n*2\r\n"),
    ],
)
def test_a_part_that_ends_with_its_field(tmp_path, value, stored):
    assert verdict_on(tmp_path, stored, value) == "inconclusive"


@pytest.mark.parametrize(
    "value, stored",
    [
        (PERSON, '{"name": "Ottilie Brandt"}'),
        (PERSON, '{"first": "Ottilie"}'),
        (PERSON, '{"text": "thanks, Ottilie"}\n{"text": "we met Hugo Brandvold"}'),
        (PERSON, '[{"first": "Ottilie", "last": "Marsh"}, {"first": "Hugo", "last": "Brandvold"}]'),
        (PERSON, '{"name": "Tilie Brandvold"}'),
        (POST, '{"to": "hugo.brandvold@example.org"}'),
        (POST, '{"domain": "@example.org"}'),
        (HOME, '{"to": "Ulmenweg 129, 80331 Munich"}'),
        (HOME, '{"to": "Ahornweg 129, 50667 Cologne"}'),
    ],
)
def test_a_part_of_somebody_else(tmp_path, value, stored):
    assert verdict_on(tmp_path, stored, value) == "absent"
