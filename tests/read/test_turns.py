"""Leaving pages unparsed, and taking turns at a file, change nothing that is found."""

import base64
import gzip
import io
import json
import random
import tarfile
import zlib

import pytest
from containers import as_msgpack, as_workbook
from support import MAIL, NAME, binary, database, prose

import erasure_selfcheck as es

PEOPLE = [
    f"{first} {last}" for first in ("Ottilie", "Kasimir", "Leopoldine") for last in ("Brandvold", "Quennell")
]
VALUES = [
    *(es.Value(name, es.NAME) for name in PEOPLE),
    es.Value("user_41", es.ID),
    MAIL,
    NAME,
    "never stored",
]
WAYS = [
    lambda name: (*name.split(), "in two columns"),
    lambda name: ("", "", f"to {name}, thanks"),
    lambda name: ("", "", f"to {name}son, who is another"),
    lambda name: ("", "", base64.b64encode(f"a letter to {name}, encoded".encode()).decode()),
    lambda name: ("", "", zlib.compress(f"a letter to {name}".encode() * 9)),
    lambda name: ("", "", as_msgpack(dict(zip(["first_name", "last_name"], name.split())))),
    lambda name: ("", "", json.dumps(f"C:\\{name}").replace("\\\\", "\\")),
]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(es, "CHUNK", 1 << 17)


def fill(path, rng, with_index):
    fillers = [
        lambda: prose(rng, rng.choice([50, 900, 9000])),
        lambda: binary(rng, 1500),
        lambda: "<a " + "b" * 99,
    ]
    rows = [("Ida", "Holm", rng.choice(fillers)()) for _ in range(500)]
    special = [
        *(rng.choice(WAYS)(name) for name in PEOPLE),
        ("", "", "user_410"),
        ("", "", MAIL),
        ("", "", NAME),
    ]
    for row in special:
        rows.insert(rng.randrange(len(rows)), row)
    with database(path) as db:
        db.executescript("CREATE TABLE t(first_name, last_name, note); BEGIN")
        db.executemany("INSERT INTO t VALUES (?, ?, ?)", rows)
        if with_index:
            db.execute("CREATE VIRTUAL TABLE words USING fts5(note)")
            db.execute(
                "INSERT INTO words SELECT note FROM t WHERE typeof(note) = 'text' AND length(note) < 99"
            )
        db.execute("DELETE FROM t WHERE note = ?", [MAIL])
        db.execute("COMMIT")


def archive(path, rng):
    fill(path.with_name("app.db"), rng, True)
    members = {
        f"notes/{n}.txt": prose(rng, 3000).encode() + (NAME.encode() if n == 70 else b"") for n in range(150)
    }
    members["app.db"] = path.with_name("app.db").read_bytes()
    members["log"] = f"{prose(rng, 400_000)} {PEOPLE[0]} {prose(rng, 200_000)}".encode()
    members["people.xlsx"] = as_workbook([dict(zip(["first name", "last name"], PEOPLE[1].split()))])
    path.with_name("app.db").unlink()
    with gzip.GzipFile(path, "wb", 1, mtime=0) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))


def read_with(kind, folder, share=es.WHOLE):
    (group,), reader = es.Listing({str(folder): ""}).groups(), kind(es.Matcher(VALUES))
    es.read_group(reader, group, share)
    return reader.reading


def verdicts_in(*readings):
    hits = {(needle, place.file, place.table, place.region) for one in readings for needle, place in one.hits}
    return hits, {gap for one in readings for gap in one.gaps}


@pytest.mark.parametrize("seed", range(6))
def test_pages_without_a_lead_need_no_parsing(tmp_path, seed):
    fill(tmp_path / "app.db", random.Random(seed), False)
    found = verdicts_in(read_with(es.Reader, tmp_path))
    assert found == verdicts_in(read_with(es.Searcher, tmp_path))
    assert {needle for needle, *_ in found[0]} >= {7, 8}


@pytest.mark.parametrize("lead", [0, 1, 40, 79])
@pytest.mark.parametrize("filler", [prose(random.Random(0), 1000).encode(), binary(random.Random(0), 1000)])
def test_only_the_pages_near_a_lead_are_chosen(filler, lead):
    pages = [filler + (b" Brandvold " if number == lead else b"") for number in range(80)]
    (chosen,) = es.Probe(es.Matcher(VALUES)).pages_to_parse(pages, es.Place(""))
    assert {max(0, lead - 8), min(79, lead + 8)} <= set(chosen) and len(chosen) < 24


@pytest.mark.parametrize("turns", [2, 3])
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "make", [lambda path, rng: fill(path, rng, True), archive], ids=["database", "archive"]
)
def test_all_turns_together_find_what_one_reader_finds(tmp_path, make, seed, turns):
    make(tmp_path / "data", random.Random(seed))
    readings = [read_with(es.Reader, tmp_path, es.Share(number, turns, turns)) for number in range(turns)]
    assert verdicts_in(*readings) == verdicts_in(read_with(es.Reader, tmp_path))
    assert not es.may_have_missed(readings)
    assert sum(bool(reading.hits) for reading in readings) > 1


def test_a_file_is_read_again_if_the_turns_cut_it_differently(tmp_path, monkeypatch):
    (tmp_path / "log.gz").write_bytes(gzip.compress(prose(random.Random(0), 400_000).encode()))
    (group,), service = es.Listing({str(tmp_path): ""}).groups(), es.ScanService()
    service.matcher, service.counted, scan = es.Matcher(VALUES), set(), es.ScanPass(0, VALUES, [])
    for number in range(2):
        monkeypatch.setattr(es, "CHUNK", es.CHUNK + number)
        scan.compare(task := es.Task(1, [group], (), es.Share(number, 2, 2)), service.read(task))
    assert [(task.groups, task.share) for task in scan.waiting] == [([group], es.WHOLE)]


@pytest.mark.parametrize("damage", ["bytes that no page accounts for", "a broken page"])
def test_what_no_turn_met_is_sought_by_one_reader(tmp_path, monkeypatch, damage):
    monkeypatch.setattr(es, "IN_MEMORY", 1 << 16)
    monkeypatch.setattr(es, "SMALLEST_SHARE", 1 << 16)
    monkeypatch.setattr(es, "cores", lambda: 2)
    fill(path := tmp_path / "app.db", random.Random(0), False)
    data = bytearray(path.read_bytes())
    data[4096] = data[4096] if damage.startswith("bytes") else 0xFF
    data[72:92] = b"in a reserved field "
    path.write_bytes(data)
    report = es.scan(tmp_path, values=["in a reserved field", NAME])
    assert [result.verdict for result in report.results] == ["PRESENT"] * 2


@pytest.mark.libraries
@pytest.mark.parametrize("turns", [2, 3, 4])
def test_one_turn_reads_all_of_a_parquet_file(tmp_path, turns):
    """Whoever saw only its raw bytes would take user_410 for user_41."""
    arrow, out = pytest.importorskip("pyarrow"), io.BytesIO()
    table = arrow.table({"user": ["user_410", MAIL]})
    pytest.importorskip("pyarrow.parquet").write_table(table, out, compression="none")
    (tmp_path / "data").write_bytes(gzip.compress(out.getvalue(), mtime=0))
    readings = [read_with(es.Reader, tmp_path, es.Share(number, turns, turns)) for number in range(turns)]
    assert {VALUES[needle] for reading in readings for needle, _ in reading.hits} == {MAIL}
