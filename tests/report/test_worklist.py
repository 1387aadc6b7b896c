"""A scan for people, as an operator reads it and files it."""

import gzip
import json
import os
import re
from xml.etree import ElementTree

import pytest
from support import MAIL, database, run, run_json, tarred, words_of

import erasure_selfcheck as es

SEVEN_ZIP = b"7z\xbc\xaf\x27\x1c\0\4" + bytes(40)
DEEP = "a folder with spaces/" + "and a very long name " * 4 + "in it/app log.txt"
FIRST = "Anouk Bertil Cosima Dagfinn Eluned Fyodor Gwenda Hakon Isaura Jorunn".split()
LAST = "Quenneville Ravndal Szczepan Tollefsen Umarova".split()
PEOPLE = [
    {"ticket": f"T-{100 + n}", "name": f"{first} {last}", "email": f"box{n * 7919:06}@{last.lower()}.example"}
    for n, (first, last) in enumerate((first, last) for first in FIRST for last in LAST)
]


def write_requests(path, people):
    path.write_text("ticket,name,email\n" + "".join(",".join(person.values()) + "\n" for person in people))


def write_database(path, people, deleted):
    with database(path) as db:
        db.execute("CREATE TABLE notes(text)")
        db.executemany(
            "INSERT INTO notes VALUES (?)", [[f"{p['name']} wrote from {p['email']}."] for p in people]
        )
        db.execute("DELETE FROM notes WHERE rowid <= ?", [deleted])


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Fifty people in 30 databases, 49 logs and a backup, beside 300 files that cannot be read."""
    top = tmp_path_factory.mktemp("crowded")
    data = top / "data"
    for folder in ("logs", "uploads/2025", DEEP.rpartition("/")[0]):
        (data / folder).mkdir(parents=True)
    for number in range(30):
        write_database(data / f"tenant{number:02}.db", PEOPLE[number:-1], deleted=5)
    for number, person in enumerate(PEOPLE[:-1]):
        (data / f"logs/{number}.log").write_text(f"login of {person['email']} ok\n")
    for number in range(300):
        (data / f"uploads/2025/{number}.7z").write_bytes(SEVEN_ZIP)
    (data / "uploads/photo.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    (data / DEEP).write_text(f"{PEOPLE[0]['name']} called\n")
    (data / "backup.tar.gz").write_bytes(gzip.compress(tarred((data / "tenant00.db").read_bytes())))
    write_requests(top / "erased.csv", PEOPLE)
    return es.scan(data, requests=top / "erased.csv", label="ticket")


def test_one_verdict_for_each_person_in_order(crowded):
    assert [result.name for result in crowded.results] == [person["ticket"] for person in PEOPLE]
    assert [result.verdict for result in crowded.results] == ["PRESENT"] * 49 + ["inconclusive"]
    assert {f.column for f in crowded.results[9].findings if f.file.startswith("logs/")} == {"email"}


def test_fifty_people_fit_on_a_page_with_each_thing_once(crowded):
    text = crowded.render()
    words = " ".join(text.split()).replace('"', "'")  # cmd's quotes as those of sh
    assert len(text.splitlines()) <= 120
    assert all(person["ticket"] in text for person in PEOPLE)
    assert DEEP in text
    assert re.search(r"app log.txt::whole': 1 file; T-100 \(name only\)", words)
    assert "may be a namesake's" in words
    assert "--accept 'uploads/2025/*.7z=checked by hand': 300 files" in words
    assert "--accept 'backup.tar.gz=a backup that will expire'" in words
    assert "Outcome: 49 of 50 people PRESENT, 1 inconclusive." in words
    assert " clean " in text.splitlines()[-1]


def test_unread_files_are_listed_once_and_not_for_each_person(crowded):
    report = json.loads(crowded.render("json"))
    assert len(report["unread"]) == 300
    assert max(len(result["problems"]) for result in report["results"]) <= 4
    assert report["scope"]["files"] == {"read": 81, "unread": 300, "images": 1}


@pytest.mark.parametrize("format", ["text", "json", "markdown", "junit"])
def test_every_format_has_the_scope_and_no_value(crowded, format):
    text = crowded.render(format)
    (path,) = crowded.scope["paths"]
    folder = json.dumps(path) if format == "json" else path
    assert all(part in text for part in (crowded.scope["time"], folder, "T-149", "image"))
    assert not [word for word in FIRST + LAST if word.lower() in text.lower()]


@pytest.fixture
def small(tmp_path, monkeypatch):
    """The first person was deleted and left bytes, the second is live, the third was never there."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my data").mkdir()
    write_database(tmp_path / "my data/memory.db", PEOPLE[:40:6][:2] + PEOPLE[20:], deleted=1)
    write_requests(tmp_path / "erased.csv", PEOPLE[:18:6])
    return tmp_path


def test_a_live_row_is_told_from_what_clean_removes(small):
    words = " ".join(es.scan("my data", requests="erased.csv").render().split())
    assert "clean removes this: memory.db (sqlite): leftover bytes; T-100 why: " in words
    assert re.search(r"--remove memory.db:notes: 1 row \(2\); T-106 ", words)
    assert "T-112 absent" in words


def test_another_spelling_is_named(small):
    report = es.scan("my data", values=" ".join(reversed(PEOPLE[6]["name"].split())))
    assert f"; {report.results[0].findings[-1].spelling}; value 1" in " ".join(report.render().split())


@pytest.mark.parametrize(
    "cwd, words, dest",
    [
        (".", ["my data/", "--requests", "erased.csv", "--label", "ticket"], "my data"),
        (".", ["my data/memory.db", "--value", PEOPLE[0]["email"]], "my data.clean"),
        (".", ["erased.csv", "my data", "--values", "-"], "my data"),
        ("my data", [".", "--value", PEOPLE[0]["email"], "--control", PEOPLE[6]["name"]], "data.clean2"),
    ],
)
def test_the_last_line_is_a_clean_command_that_runs_as_it_stands(small, cwd, words, dest):
    for taken in ("data.clean", "data.clean1"):
        (small / taken).mkdir()
    lines = run("scan", *words, cwd=cwd, input=PEOPLE[0]["email"]).stdout.splitlines()
    assert run(*words_of(lines[-1])[2:], cwd=cwd).returncode == ("--requests" in words)
    assert PEOPLE[0]["email"].encode() not in (small / dest / "memory.db").read_bytes()


def test_a_receipt_with_exclusions_is_not_complete_and_says_what_was_left_out(small):
    write_requests(small / "erased.csv", PEOPLE[12:13])
    (small / "my data/uploads").mkdir()
    words = ["scan", small / "my data", "--requests", "erased.csv", "--control", PEOPLE[6]["name"]]
    home = {**os.environ, "HOME": str(small), "USERPROFILE": str(small)}
    assert run_json(*words, "--receipt", "log", env=home)[0] == 0
    (small / "my data/uploads/a.7z").write_bytes(SEVEN_ZIP)
    done = run(*words, "--receipt", "log", "--exclude", "uploads/", "--format", "markdown", env=home)
    whole, partial = map(json.loads, (small / "log").read_text().splitlines())
    assert (done.returncode, whole["complete"], partial["complete"]) == (0, True, False)
    scope = {
        "paths": [f"~{os.sep}my data"],
        "excluded": ["uploads"],
        "left_out": ["uploads"],
        "control_found": True,
    }
    assert scope.items() <= partial["report"]["scope"].items()
    assert done.stdout.endswith("Outcome: 0 of 1 person PRESENT, 1 absent; left out: `uploads`.\n")
    assert str(small) not in done.stdout + (small / "log").read_text()


LABELS = ["a | b `c` <img src=x>", "[x](y) *z* @team #1 &amp;", "Straße 7/ü", "=1+1\tx\x1b[2J", "]]> \\|"]


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    (folder / "notes").write_text(MAIL)
    return es.scan(folder, requests=[{"ref": label, "mail": MAIL} for label in LABELS], label="ref")


def test_a_label_stays_text(labelled):
    shown = list(map(es.printable, LABELS))
    assert [row["name"] for row in json.loads(labelled.render("json"))["results"]] == LABELS
    cases = ElementTree.fromstring(labelled.render("junit")).findall("testcase")
    assert [case.get("name") for case in cases[1:]] == shown
    assert all(label in labelled.render() for label in shown)


@pytest.mark.libraries
def test_a_markdown_renderer_shows_each_label_as_it_was_typed(labelled):
    from markdown_it import MarkdownIt

    html = MarkdownIt("commonmark").enable("table").render(labelled.render("markdown"))
    page = ElementTree.fromstring(f"<body>{html}</body>")
    assert ["".join(row[0].itertext()) for row in page.findall(".//tbody/tr")] == list(
        map(es.printable, LABELS)
    )
    assert not [tag for tag in ("img", "a", "em") if page.findall(f".//{tag}")]


def test_a_label_that_holds_a_value_is_not_printed(small):
    report = es.scan("my data", requests=[{"ref": f"re: {MAIL}", "mail": MAIL}], label="ref")
    assert (report.results[0].name, "a label that holds a value" in report.render()) == ("request 1", True)


@pytest.mark.libraries
def test_nobody_is_absent_beside_a_deleted_vector(tmp_path):
    import lancedb

    rows = [{"id": n, "text": f"note {n}", "vector": [n, 1.0, 2.0, 3.0]} for n in range(40)]
    table = lancedb.connect(tmp_path / "data").create_table("t", rows)
    assert es.scan(tmp_path / "data", requests=PEOPLE[:1]).ok
    table.delete("id = 3")
    report = es.scan(tmp_path / "data", requests=PEOPLE[:1], values=MAIL)
    assert ([result.verdict for result in report.results], report.exit_code) == (
        ["inconclusive", "absent"],
        3,
    )
    assert "deleted vectors" in report.render()
    assert " clean " in report.render().splitlines()[-1]
