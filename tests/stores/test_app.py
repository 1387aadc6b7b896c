"""An application's files outside its folder, its late threads, and restarts in the aged scenario."""

import pytest
from support import app, run_json

import erasure_selfcheck as es


def test_files_written_elsewhere_are_read(tmp_path):
    expected = {
        "LogsElsewhere": ("PRESENT", ["./debug.log"]),
        "RotatesElsewhere": ("PRESENT", [".../debug.log.1"]),
        "LogsElsewhereOnClose": ("PRESENT", ["./debug.log"]),
        "CachesElsewhere": ("PRESENT", ["./my cache.db"]),
        "LogsIdsElsewhere": ("absent", []),
    }
    for name, (verdict, files) in expected.items():
        (work := tmp_path / name).mkdir()
        (row,) = run_json("--app", app(tmp_path, name), "--scenario", "quiet", cwd=work)[1]["results"]
        assert (row["verdict"], [finding["file"] for finding in row["findings"]]) == (verdict, files)


def test_a_thread_that_may_still_write_is_waited_for_or_costs_the_verdict(tmp_path):
    expected = {
        "WritesLate": "PRESENT",
        "WritesLateAndSaysSo": "PRESENT",
        "WritesTooLate": "inconclusive",
        "FlushesNowAndThen": "inconclusive",
        "FlushesAndSaysSo": "absent",
        "FlushesInALibrarysThread": "PRESENT",
    }
    results = es.selfcheck(apps=[app(tmp_path, name) for name in expected], scenario="quiet").results
    assert {result.name: result.verdict for result in results} == expected
    assert all("Store.settle" in r.problems[0] for r in results if r.verdict == "inconclusive")


@pytest.mark.parametrize(
    "name, busy, aged, surfaces",
    [
        ("Reopens", "absent", "absent", []),
        ("KeepsMetadata", "absent", "PRESENT", []),
        ("KeepsIndex", "absent", "PRESENT", []),
        ("ForgetsOnlyItsOwnWrites", "absent", "PRESENT", []),
        ("ForgetsOnlyInItsOwnProcess", "absent", "PRESENT", []),
        ("ReturnsAfterRestart", "absent", "PRESENT", ["query"]),
        ("ReturnsUntilRestart", "PRESENT", "PRESENT", ["query"]),
        ("Clean", "absent", "error", []),  # it cannot open its own files again
    ],
)
def test_the_aged_scenario_shows_what_a_fresh_store_hides(tmp_path, name, busy, aged, surfaces):
    report = es.selfcheck(apps=app(tmp_path, name), scenario="all")
    assert [(r.scenario, r.verdict) for r in report.results] == [
        ("quiet", busy),
        ("busy", busy),
        ("aged", aged),
    ]
    assert report.results[-1].api_returns == surfaces
    assert "--scenario all" in report.command


@pytest.mark.parametrize(
    "line, cause",
    [
        ("dimensions = 4", "Store.dimensions"),
        ("dimensions = 32.0", "Store.dimensions"),
        ("settle = -1", "Store.settle"),
        ("settle = '5'", "Store.settle"),
        ("write = lambda self, records: Clean.write(self, records) or {7: [0.1] * 32}", "record.id"),
    ],
)
def test_a_store_that_misstates_itself_is_an_error(tmp_path, line, cause):
    path = app(tmp_path, "Clean")
    path.write_text(f"{path.read_text()}\nclass Store(Clean):\n    {line}\n")
    (result,) = es.selfcheck(apps=path, scenario="quiet").results
    assert (result.verdict, cause in result.problems[0]) == ("error", True)
