"""Each store that is broken on purpose gets its right verdict."""

import math
import os

import pytest
from support import app, run, run_json

import erasure_selfcheck as es

VERDICTS = {
    "absent": "Clean TextOnly OpaqueButSeen NoApi CleanAfterCompact Async PrintsJunk KeepsIdleThread",
    "PRESENT": "DeletesNothing DeletesAllButOne KeepsLog KeepsVector KeepsBackup KeepsNames EmbedsAndKeeps "
    "HostedDeletesNothing ApiKeepsCache LeaksOnClose NeverFlushes LogsAtExit LogsFromThread",
    "inconclusive": "Encrypts EncryptsText EncryptsOneTarget EncryptsTextOnCompact HidesVector Hosted "
    "HidesOneVector EmbedsAllAlike EmbedsTooPlainly "
    "KeepsOpaqueBackup OpaqueAndUnseen OpaqueAfterCompact ApiNeverHadTargets",
    "control-failed": "DeletesEverything DeletesEverythingButLogs LosesControlOnDisk",
    "compaction-failed": "CompactionRaises CompactionRefuses",
    "error": "Killed Exits CompactionCrashes CloseRaises",
}
EXPECTED = {name: verdict for verdict, names in VERDICTS.items() for name in names.split()}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    class Results(dict):
        def __missing__(self, key):
            report = es.selfcheck(apps=app(tmp_path_factory.mktemp("apps"), key[0]))
            assert report.instrument == "ok"
            self.update({(result.name, result.scenario): result for result in report.results})
            return self.get(key)

    return Results()


@pytest.mark.parametrize("name", EXPECTED)
def test_verdict(results, name):
    for result in (results[name, "quiet"], results[name, "busy"]):
        assert result.verdict == EXPECTED[name]
        assert result.problems or result.verdict in ("absent", "PRESENT")


def test_findings_name_file_and_kind_and_claim_no_cause(results):
    def found(name):
        return [(f.kind, f.file, f.cause) for f in results[name, "busy"].findings]

    assert found("KeepsLog") == [("text", "log", None)]
    assert found("KeepsVector") == [("vector", "vectors", None)]
    assert found("CompactionRaises") == [("text", "log", None)]
    assert found("KeepsNames") == [("text", "Remember [marker] for the next visit", None)]


def test_counts_and_surfaces(results):
    assert (results["KeepsLog", "busy"].recovered, results["KeepsLog", "busy"].targets) == (8, 8)
    assert results["DeletesAllButOne", "busy"].recovered == 1
    assert results["DeletesNothing", "quiet"].api_returns == ["query"]
    assert results["KeepsLog", "quiet"].api_returns == []


def test_after_delete_stands_beside_the_verdict(results):
    assert results["CleanAfterCompact", "quiet"].after_delete == "PRESENT"
    assert results["LeaksOnClose", "quiet"].after_delete == "absent"


def test_what_was_not_checked_is_said(results):
    assert results["Clean", "quiet"].checked == ["text", "index", "vector"]
    assert results["TextOnly", "quiet"].checked == ["text", "index"]
    assert "vectors were not checked" in results["TextOnly", "quiet"].notes[0]
    assert "API was not asked" in results["NoApi", "quiet"].notes[0]


def test_errors_name_step_and_cause(results):
    how = "exited with 9" if os.name == "nt" else "was killed by signal 9"
    assert results["Killed", "quiet"].problems == [f"delete: the process {how}"]
    assert results["Exits", "quiet"].problems == ["delete: SystemExit: 0"]
    assert results["CompactionRaises", "quiet"].problems == ["compact: OSError: disk full"]


def test_a_crash_or_a_hang_costs_its_own_row_only(tmp_path):
    apps = [app(tmp_path, name) for name in ("Hangs", "KilledWhenQuiet")]
    report = es.selfcheck("sqlite", apps=apps, timeout=2)
    assert [r.verdict for r in report.results] == ["absent", "absent", "error", "error", "error", "absent"]
    assert report.results[2].problems == ["delete: timed out after 2 s"]


@pytest.mark.parametrize("source", ["import no_such_module", "x = (", "class Store: pass", ""])
def test_an_app_that_cannot_load_is_an_error(tmp_path, source):
    (tmp_path / "bad.py").write_text(source)
    report = es.selfcheck(apps=tmp_path / "bad.py")
    assert [(r.verdict, r.problems[0][:7]) for r in report.results] == [("error", "import:")] * 2


@pytest.mark.parametrize(
    "names, flags, code",
    [
        ("Clean", [], 0),
        ("CleanAfterCompact", [], 0),
        ("KeepsLog", [], 1),
        ("KeepsLog Encrypts", [], 1),
        ("Clean Encrypts", [], 3),
        ("CompactionRaises", [], 3),
        ("KeepsLog", ["--allow-present"], 0),
        ("KeepsLog Killed", ["--allow-present"], 3),
        ("Clean", ["--delete", "drop"], 3),  # nothing was measured
    ],
)
def test_exit_code(tmp_path, names, flags, code):
    apps = [word for name in names.split() for word in ("--app", app(tmp_path, name))]
    assert es.main([*map(str, apps), "--scenario", "quiet", *flags]) == code


def test_a_broken_instrument_outranks_every_verdict():
    assert es.Report("scan", [es.ScanResult("value 1", "absent")], ["a fault"]).exit_code == 3


def test_junk_stays_out_of_the_report(tmp_path):
    done = run("--app", app(tmp_path, "PrintsJunk"))
    assert (done.returncode, done.stderr) == (0, "")
    assert "JUNK" not in done.stdout


def found_everywhere(self, data, found, *_):
    found.update(dict.fromkeys(self.texts, es.EXACT))
    return ()


@pytest.mark.parametrize(
    "owner, method, fault",
    [
        (es.Matcher, "search", lambda *_: ()),
        (es.Matcher, "search", found_everywhere),
        (es.VectorMatcher, "in_binary", lambda *_: None),
        (es.Postings, "starts_of", lambda *_: ()),
        (es.DatabaseReader, "read", lambda _: None),
        (es, "plant", lambda *_: 1 / 0),
        (es.Reader, "mark_opaque", lambda self, _, place: self.gap(place, "opaque", "no") or place),
    ],
)
def test_a_broken_instrument_voids_every_row(monkeypatch, owner, method, fault):
    monkeypatch.setattr(owner, method, fault)
    report = es.selfcheck("sqlite", scenario="quiet")
    assert (report.instrument, report.exit_code) == ("BROKEN", 3)
    assert {result.verdict for result in report.results} == {"inconclusive"}


@pytest.mark.parametrize("dimensions", [8, 32, 384, 1536])
def test_vectors_are_exact_unit_vectors(dimensions):
    vector = es.RecordMaker(dimensions).record().vector
    assert len(vector) == dimensions
    assert math.fsum(x * x for x in vector) == 1
    assert all((x * 1024).is_integer() for x in vector)


def test_until_gone_counts_writes(tmp_path):
    apps = [app(tmp_path, name) for name in ("RotatesLog", "KeepsLog", "Encrypts", "OpaqueAndUnseen")]
    rotates, keeps, *blind = es.selfcheck(apps=apps, scenario="quiet", until_gone=9).results
    assert rotates.writes_until_gone == {"text": 5, "vector": 0}
    assert keeps.writes_until_gone == {"text": None, "vector": 0}
    assert [(r.writes_until_gone, "no answer" in r.notes[-1]) for r in blind] == [(None, True)] * 2


def test_the_sqlite_index_needs_its_remedy():
    code, report = run_json("sqlite", "--set", "sqlite.fts=on", "--purge", "--delete", "all")
    left = [row for row in report["results"] if row["delete"] != "drop" and row["verdict"] == "PRESENT"]
    assert code == 1
    assert len(left) >= 5  # a mass delete may set off a merge
    assert {(row["findings"][0]["cause"], row["after_purge"]) for row in left} == {("sqlite.fts", "absent")}


def test_without_secure_delete_only_vacuum_clears():
    report = es.selfcheck("sqlite", delete="all", options={"sqlite.secure_delete": False})
    assert [result.verdict for result in report.results] == ["absent"] * 8
    assert report.results[0].after_delete_findings[0].cause == "sqlite.free-space"
    assert "absent, but only after VACUUM" in report.render()


def test_a_built_in_whose_vector_is_never_seen_is_no_verdict(monkeypatch):
    monkeypatch.setattr(es, "vector_fault", lambda _: "it is never searched for")
    assert es.selfcheck("sqlite", scenario="quiet").results[0].verdict == "inconclusive"


def test_a_variable_shows_where_a_step_raised(tmp_path):
    path = tmp_path / "raises.py"
    path.write_text("class Store:\n    __init__ = delete = lambda *_: None\n    write = lambda *_: 1 / 0\n")
    for setting, shown in (("1", True), ("", False)):
        done = run("--app", path, "--scenario", "quiet", env={**os.environ, es.TRACEBACKS: setting})
        assert (done.returncode, "line 3, in <lambda>" in done.stderr) == (3, shown)


def test_a_busy_delete_by_subject_goes_past_one_page(tmp_path):
    quiet, busy = es.selfcheck(apps=app(tmp_path, "DeletesOnePage"), delete="subject").results
    assert (quiet.verdict, busy.verdict, busy.recovered) == ("absent", "PRESENT", es.HEAVY_SUBJECT - 100)


def test_a_backend_that_nobody_named_still_counts_if_it_cannot_be_imported(tmp_path, monkeypatch):
    (tmp_path / "inspeximus.py").write_text("raise ImportError('half installed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(es, "BACKENDS", {name: es.BACKENDS[name] for name in ("sqlite", "inspeximus")})
    report = es.selfcheck(scenario="quiet")
    assert ([result.verdict for result in report.results], report.exit_code) == (["absent", "error"], 3)


def test_an_application_has_no_remedy(tmp_path):
    (result,) = es.selfcheck(apps=app(tmp_path, "KeepsLog"), scenario="quiet", purge=True).results
    assert (result.verdict, result.after_purge, "no remedy" in result.notes[-1]) == ("PRESENT", None, True)


@pytest.mark.parametrize("how", [{"scenario": "old"}, {"delete": "truncate"}, {"timeout": 0}])
def test_a_plan_that_cannot_be_run_is_refused(how):
    with pytest.raises(es.UsageError):
        es.selfcheck("sqlite", **how)
