"""What a baseline excuses, and what it does not."""

import json
from dataclasses import replace

import pytest

import erasure_selfcheck as es

STRAY = es.Finding("text", "*/length.bin", "unused index space", cause=es.STRAY_MEMORY)


@pytest.mark.parametrize("old, new", [(None, ["stray process memory"]), ({}, [])])
def test_residue_by_chance_is_new_only_in_a_row_that_was_clean(old, new):
    assert es.sort_residue(es.TrialResult(verdict="PRESENT", findings=[STRAY]), old)["new"] == new


def test_residue_whose_place_varies_is_compared_by_its_store():
    heap, log = (es.Finding("text", "any", "", cause=f"postgres.{part}") for part in ("heap", "wal"))
    known = es.residue_keys([heap], [], [])
    result = es.TrialResult(verdict="PRESENT", findings=[log, replace(log, kind="vector")])
    assert es.sort_residue(result, known)["new"] == ["vector in postgres"]


@pytest.mark.parametrize("change", [{"schema": 2}, {"instrument": "BROKEN"}, {"scope": {}}])
def test_a_report_that_cannot_be_trusted_is_no_baseline(change):
    report = json.loads(es.selfcheck("sqlite", scenario="quiet").render("json"))
    assert es.baseline_in(report).measured == {("sqlite", "quiet", "id")}
    with pytest.raises(es.UsageError):
        es.baseline_in({**report, **change})


@pytest.mark.parametrize(
    "release, counted", [("0.1.0", []), ("0.2.0", ["redis"]), ("0.3.0", ["redis", "qdrant-server"])]
)
def test_a_backend_that_is_newer_than_the_baseline_does_not_count(release, counted):
    results = [es.TrialResult(name, "PRESENT") for name in ("chroma", "redis", "qdrant-server")]
    plan = es.Plan(["quiet"], ["id"], {}, 1, False, None, None)
    es.compare(
        results, es.Baseline(release, {}, set()), [es.BackendSession("chroma", None, plan, None, False)], plan
    )
    assert [result.name for result in results if result.required] == ["chroma", *counted]
