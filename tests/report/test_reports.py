"""Formats, baselines and receipts."""

import copy
import getpass
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support import MAIL, app, run, run_json

import erasure_selfcheck as es

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apps")
    return es.selfcheck(
        "sqlite", apps=[app(folder, name) for name in ("KeepsLog", "CloseRaises")], scenario="busy"
    )


def test_json_has_the_keys_of_the_contract(mixed):
    report = json.loads(mixed.render("json"))
    assert (report["schema"], report["instrument"]) == (1, "ok")
    assert {"python", "os", "sqlite", "secure_delete"} <= report["environment"].keys()
    expected = {"name": "KeepsLog", "version": None, "scenario": "busy", "delete": "id", "verdict": "PRESENT"}
    expected |= {"after_delete": "PRESENT", "targets": 8, "recovered": 8, "api_returns": []}
    assert expected.items() <= report["results"][1].items()
    assert {"kind", "file", "where", "cause"} <= report["results"][1]["findings"][0].keys()


@pytest.mark.parametrize("format", ["text", "json", "markdown", "junit"])
def test_no_path_user_or_control_character(mixed, format):
    text = mixed.render(format)
    assert "cannot flush .../rows" in " ".join(text.split())
    assert not re.search(rf"\x1b|/tmp|\b{getpass.getuser()}\b", text)
    assert "legal compliance" in text


def test_text_says_that_a_finding_is_unexplained(mixed):
    assert re.search(r"(?m)^  KeepsLog +PRESENT", mixed.render())
    assert "unexplained" in mixed.render()


def test_junit(mixed):
    suite = ElementTree.fromstring(mixed.render("junit"))
    assert [suite.get(name) for name in ("tests", "failures", "errors")] == ["4", "1", "1"]
    assert "text in log" in suite.find("testcase[@name='KeepsLog busy']/failure").text
    assert "<b>" in suite.find("testcase[@name='CloseRaises busy']/error").text


def test_markdown_keeps_error_text_as_text(mixed):
    text = mixed.render("markdown")
    assert "| `KeepsLog` |  | busy | PRESENT | **PRESENT** |" in text
    assert "erasure_selfcheck.py sqlite --app KeepsLog.py --app CloseRaises.py --scenario busy" in text
    assert all(word in text for word in ("**Expected:**", "**Actual:**", "secure_delete"))
    assert "<b>" not in text


# ---- Baselines


def baseline_of(folder, *backends, **how):
    (folder / "baseline.json").write_text(es.selfcheck(*backends, **how).render("json"))
    return folder / "baseline.json"


@pytest.mark.parametrize(
    "then, now, code, state",
    [
        ("log", "log", 0, {"known": ["text in log"]}),
        ("log", "", 0, {"gone": ["text in log"]}),
        ("", "log", 1, {"new": ["text in log"]}),
        ("log", "log vector", 1, {"known": ["text in log"], "new": ["vector in log"]}),
        ("log", "log api", 1, {"known": ["text in log"], "new": ["the API returns it (query)"]}),
    ],
)
def test_only_new_residue_fails(tmp_path, monkeypatch, then, now, code, state):
    how = {"apps": app(tmp_path, "Switched"), "scenario": "quiet"}
    monkeypatch.setenv("FAULTS", then)
    baseline = baseline_of(tmp_path, **how)
    monkeypatch.setenv("FAULTS", now)
    report = es.selfcheck(baseline=baseline, **how)
    assert report.exit_code == code
    assert report.results[0].baseline == {"known": [], "new": [], "gone": [], **state}
    shown = [f"  {name}: {state[name][0]} (Switched, quiet)" for name in ("new", "gone") if name in state]
    shown += ["  known: 1 finding in Switched"] * ("known" in state)
    first = "Baseline FAILED: 1 new finding" if code else "Baseline passed: no new residue"
    assert report.render().partition("\n\n")[0].splitlines() == [first, *shown]
    assert report.render("markdown").startswith(f"## {first}\n")
    assert report.command.endswith(" --scenario quiet --baseline baseline.json")
    assert ("<failure" in report.render("junit")) == bool(code)


def test_random_names_do_not_flap(tmp_path):
    apps = app(tmp_path, "RandomNames")
    assert es.selfcheck(apps=apps, baseline=baseline_of(tmp_path, apps=apps)).ok


def test_known_residue_does_not_excuse_new_blindness(tmp_path):
    path = app(tmp_path, "KeepsLog")
    baseline = baseline_of(tmp_path, apps=path)
    path.write_text(path.read_text() + "class Store(KeepsOpaqueBackup, KeepsLog): pass")
    assert es.selfcheck(apps=path, baseline=baseline).exit_code == 1


def test_a_row_that_was_due_and_is_missing_is_no_verdict(tmp_path):
    baseline = baseline_of(tmp_path, "sqlite")
    report = json.loads(baseline.read_text())
    report["results"].append({**report["results"][0], "name": "Clean", "delete": "drop"})
    baseline.write_text(json.dumps(report))
    assert es.selfcheck("sqlite", scenario="quiet", baseline=baseline).ok
    again = es.selfcheck("sqlite", apps=app(tmp_path, "Clean"), delete="drop", baseline=baseline)
    assert (again.exit_code, again.results[-1].name, again.results[-1].verdict) == (
        3,
        "Clean",
        "inconclusive",
    )


def test_a_backend_that_the_baseline_has_must_be_installed(tmp_path, monkeypatch):
    baseline = baseline_of(tmp_path, "sqlite")
    baseline.write_text(baseline.read_text().replace('"name": "sqlite"', '"name": "chroma"'))
    monkeypatch.setattr(es, "is_installed", lambda backend: backend is es.SQLite)
    monkeypatch.setenv("PATH", "")
    assert es.selfcheck().ok
    assert es.selfcheck(baseline=baseline).exit_code == 3


@pytest.mark.parametrize("text", ["", "[]", '{"schema": 2}', '{"schema": 1, "instrument": "BROKEN"}', None])
def test_what_is_not_a_selfcheck_report_is_no_baseline(tmp_path, text):
    (tmp_path / "b").write_text(es.scan(tmp_path, values=MAIL).render("json") if text is None else text)
    with pytest.raises(es.UsageError, match="not of scan" if text is None else "--baseline"):
        es.selfcheck("sqlite", baseline=tmp_path / "b")


def test_files_of_format_1_still_open(tmp_path):
    assert es.selfcheck("sqlite", options={"sqlite.fts": "on"}, baseline=STORED / "baseline-1.json").ok
    log = shutil.copy(STORED / "receipts-1.jsonl", tmp_path)
    run("sqlite", "--receipt", log)
    assert es.verify(log)[::2] == (3, None)


# ---- Receipts


@pytest.fixture
def log(tmp_path, mixed):
    for number in range(4):
        report = copy.copy(mixed)
        report.notes = [str(number)]
        es.append_receipt(tmp_path / "log", report)
    return tmp_path / "log"


def test_a_receipt_is_the_report_and_holds_no_value(tmp_path):
    (tmp_path / "store").mkdir()
    reports = []
    for text in (MAIL, "erased"):
        (tmp_path / "store/notes").write_text(text)
        reports.append(
            run_json("scan", tmp_path / "store", "--value", MAIL, "--receipt", tmp_path / "log")[1]
        )
    lines = (tmp_path / "log").read_bytes().splitlines()
    entries = list(map(json.loads, lines))
    assert [(e["report"], e["complete"]) for e in entries] == list(zip(reports, [False, True]))
    assert [e["prev"] for e in entries] == [None, es.digest(lines[0])]
    assert not any(word.encode() in b"".join(lines) for word in (MAIL, es.digest(MAIL.encode())))
    done = run("verify", tmp_path / "log")
    assert (done.returncode, es.digest(lines[1]) in done.stdout, "self-attestation" in done.stdout) == (
        0,
        1,
        1,
    )


@pytest.mark.parametrize(
    "change, fault",
    [
        (lambda a, b, c, d: [a, b.replace(b"PRESENT", b"absent"), c, d], "line 2 was changed"),
        (lambda a, b, c, d: [a, b, c, d.replace(b"false", b"true")], "line 4 was changed"),
        (lambda a, b, c, d: [a, b[:99], c, d], "line 2 was changed"),
        (lambda a, b, c, d: [a, b"junk", b, c, d], "line 2 was changed"),
        (lambda a, b, c, d: [a, b, d], "line 3 was removed or moved"),
        (lambda a, b, c, d: [b, c, d], "line 1 was removed or moved"),
        (lambda a, b, c, d: [a, c, b, d], "line 2 was removed or moved"),
        (lambda a, b, c, d: [], "empty"),
    ],
)
def test_verify_names_the_first_broken_line(log, capsys, change, fault):
    log.write_bytes(b"".join(line + b"\n" for line in change(*log.read_bytes().splitlines())))
    assert es.main(["verify", str(log)]) == 1
    assert fault in capsys.readouterr().out


def test_a_cut_off_tail_shows_only_against_a_kept_head(log):
    head = es.verify(log).head
    assert es.verify(log, head).fault is None
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-1]))
    assert es.verify(log).fault is None
    assert "kept head" in es.verify(log, head).fault


@pytest.mark.parametrize("cut", [5, 300, -1])
def test_an_interrupted_append_spoils_nothing(log, mixed, cut):
    *whole, last = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(earlier := b"".join(whole) + last[:cut])
    es.append_receipt(log, mixed)
    assert log.read_bytes().startswith(earlier)
    chain = es.verify(log)
    assert (chain.fault, chain.receipts, chain.interrupted) == ((None, 5, ()) if cut < 0 else (None, 4, (4,)))


def test_simultaneous_appends(log, mixed):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: es.append_receipt(log, mixed), range(40)))
    assert es.verify(log)[::2] == (44, None)


def test_another_file_is_not_appended_to(tmp_path):
    (tmp_path / "notes").write_text("my notes")
    assert run("sqlite", "--receipt", tmp_path / "notes").returncode == 2
    assert (tmp_path / "notes").read_text() == "my notes"
    assert es.main(["verify", str(tmp_path / "notes")]) == 2


def test_a_stale_copy_counts_for_a_baseline_only_without_its_live_row():
    live, stale = (es.Finding("text", "m.db", "", "t", state) for state in (True, False))
    assert es.residue_keys([live, stale], [], []).keys() == {"text in m.db (t)"}
    assert es.residue_keys([stale], [], []).keys() == {"text in m.db (leftover bytes)"}


@pytest.mark.parametrize(
    "verdict, fields, complete",
    [
        ("absent", {}, True),
        ("PRESENT", {"allow_present": True}, False),
        ("absent", {"instrument": "BROKEN"}, False),
    ],
)
def test_a_receipt_is_complete_only_if_all_is_absent(tmp_path, verdict, fields, complete):
    report = es.Report("selfcheck", [es.TrialResult("store", scenario="quiet", verdict=verdict)])
    vars(report).update(fields)
    es.append_receipt(tmp_path / "log", report)
    assert json.loads((tmp_path / "log").read_text())["complete"] is complete


@pytest.mark.parametrize("at, fault", [(1, "line 2 was changed"), (2, "line 3 was changed, or its append")])
def test_a_cut_off_line_that_no_receipt_vouches_for(tmp_path, mixed, at, fault):
    for _ in range(2):
        es.append_receipt(tmp_path / "log", mixed)
    lines = (tmp_path / "log").read_bytes().splitlines()
    lines.insert(at, lines[0][:40])
    assert es.follow_chain(lines, None).fault.startswith(fault)
