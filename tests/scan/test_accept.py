"""--accept: places whose findings the user answers for."""

import json
import struct
from xml.etree import ElementTree

import pytest
from support import MAIL, NAME, database, run, run_json, tarred

import erasure_selfcheck as es

PEOPLE = [{"email": MAIL}, {"name": NAME}, {"email": "never.stored@example.org"}]
SEVEN_ZIP = b"7z\xbc\xaf\x27\x1c\0\4" + bytes(40)


@pytest.fixture
def data(tmp_path):
    """The first person is in a backup and an invoice, and the second in a note too."""
    (tmp_path / "data/backups").mkdir(parents=True)
    (tmp_path / "data/backups/may.tar").write_bytes(tarred(f"{MAIL} and {NAME}".encode()))
    with database(tmp_path / "data/app.db") as db:
        db.executescript("CREATE TABLE invoices(text); CREATE TABLE notes(text)")
        db.execute("INSERT INTO invoices VALUES (?)", [f"billed to {MAIL}"])
        db.execute("INSERT INTO notes VALUES (?)", [f"{NAME} called"])
    return tmp_path / "data"


def verdicts(data, accept, **how):
    return [result.verdict for result in es.scan(data, requests=PEOPLE, accept=accept, **how).results]


def test_only_somebody_who_is_nowhere_else_is_accepted(data):
    assert verdicts(data, "backups=expires") == ["PRESENT", "PRESENT", "absent"]
    kept = {"backups/*": "expires", "app.db:invoices": "tax law"}
    assert verdicts(data, kept) == ["accepted", "PRESENT", "absent"]
    assert verdicts(data, kept, control="not.there@example.org")[::2] == ["control-failed"] * 2


def test_an_unread_file_withholds_a_verdict_unless_it_is_accepted(data):
    (data / "date=2026.7z").write_bytes(SEVEN_ZIP)
    kept = ["backups=expires", "app.db=a = b"]
    assert verdicts(data, kept) == ["inconclusive"] * 3
    assert verdicts(data, [*kept, "date[=]2026.7z:table=checked"]) == ["inconclusive"] * 3
    assert verdicts(data, [*kept, "date[=]2026.7z=checked"]) == ["accepted", "accepted", "absent"]


def test_a_finding_is_split_where_only_some_of_its_records_are_accepted():
    acceptor = es.Acceptor(es.checked_acceptances("app.db:notes:2=a namesake"))
    parts = acceptor.marked(es.Finding("text", "app.db", "", "notes", records=("1", "2", "3")))
    assert [(part.records, part.accepted) for part in parts] == [(("1", "3"), ""), (("2",), "a namesake")]


def test_every_format_and_the_receipt_give_the_reason_and_no_value(data, tmp_path):
    accept = ["backups=expires after 30 days", f"app.db=invoice of {MAIL}", "bakcups=a typo"]
    report = es.scan(data, values=MAIL, accept=accept)
    assert (report.exit_code, report.results[0].verdict) == (0, "accepted")
    for text in (" ".join(report.render(format).split()) for format in es.RENDERERS):
        assert "expires after 30 days" in text
        assert "velikan" not in text
    assert "bakcups: a typo; it matches nothing" in report.render()
    assert ElementTree.fromstring(report.render("junit")).get("errors") == "0"
    words = [word for place in accept for word in ("--accept", place)]
    assert run_json("scan", data, "--value", MAIL, *words, "--receipt", tmp_path / "log")[0] == 0
    receipt = json.loads((tmp_path / "log").read_text())
    assert receipt["complete"] is False
    assert [place["used"] for place in receipt["report"]["scope"]["accepted"]] == [True, True, False]


def test_clean_accepts_too(data, tmp_path):
    report = es.clean(data, tmp_path / "new", values=MAIL, accept={"backups": "expires", "app.db": "tax law"})
    assert (report.exit_code, report.results[0].verdict) == (0, "accepted")


@pytest.mark.parametrize("text", ["backups", "backups= ", "=why", f"/{MAIL}=why"])
def test_a_place_needs_a_reason_and_lies_inside(data, text):
    done = run("scan", data, "--accept", text)
    assert (done.returncode, "--accept takes" in done.stderr, MAIL in done.stderr) == (2, True, False)


def test_a_picture_withholds_a_verdict_from_a_person_and_not_from_a_value(tmp_path):
    size = struct.pack(">II", 640, 480)
    (tmp_path / "id.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + size + b"\x08\2" + bytes(7))
    results = es.scan(tmp_path, requests=PEOPLE[:1], values=MAIL).results
    assert [result.verdict for result in results] == ["inconclusive", "absent"]
    assert es.scan(tmp_path, requests=PEOPLE[:1], accept="*.png=product photos").ok
