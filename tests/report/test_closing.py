"""How a self-check starts and ends: the baseline's verdict, the outcome and the next command."""

import json
import os
import shlex

import pytest
from support import ROOT, need, run

import erasure_selfcheck as es

LEAKY = {"scenario": "quiet", "options": {"sqlite.fts": "on"}}


def next_words(text):
    return shlex.split(text.replace(os.sep, "/").splitlines()[-1])[2:]


def test_the_next_commands_lead_from_residue_to_a_real_store():
    first = es.selfcheck("sqlite", **LEAKY).render()
    assert "Outcome: 1 of 1 backend PRESENT." in first
    second = run(*next_words(first)).stdout
    assert "after the remedy: absent" in second
    assert next_words(second) == ["scan", "--help"]


@pytest.mark.parametrize("format", ["text", "markdown", "junit"])
def test_our_words_are_defined_where_they_appear(format):
    report = es.Report("selfcheck", [])
    report.results = [es.TrialResult("app", scenario=s, delete="id", verdict="PRESENT") for s in es.SCENARIOS]
    words = " ".join(report.render(format).split())
    assert all(f"{scenario}: a " in words for scenario in es.SCENARIOS)
    assert "this tool's test of itself" in words


def test_markdown_has_a_reproduction_for_each_cause():
    findings = [
        es.Finding("text", "history.db", "", cause=cause) for cause in ("mem0.history", "mem0.messages")
    ]
    result = es.TrialResult("mem0", scenario="quiet", delete="id", verdict="PRESENT", findings=findings)
    text = es.Report("selfcheck", [result]).render("markdown")
    assert all(f"```python\n{es.reproduction('mem0', f.cause)}```" in text for f in findings)


def test_a_baseline_that_measured_nothing_warns_and_can_be_saved_anew(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = json.loads((ROOT / "tests/stored/baseline-1.json").read_text())
    stored["results"] = [{**row, "verdict": "not-installed"} for row in stored["results"]]
    (tmp_path / "ci").mkdir()
    (tmp_path / "ci/known.json").write_text(json.dumps(stored))
    failed = es.selfcheck("sqlite", baseline=tmp_path / "ci/known.json", **LEAKY)
    assert failed.render().startswith("Baseline FAILED: 1 new finding\n  warning: nothing that")
    assert json.loads(failed.render("json"))["notes"] == [es.NOTHING_MEASURED]
    assert failed.command.endswith(f"--baseline ci{os.sep}known.json")
    run(*next_words(failed.render()))
    passed = run(*next_words(failed.command))
    assert (passed.returncode, "warning" in passed.stdout) == (0, False)
    assert "PRESENT" in passed.stdout.partition("  sqlite ")[2].partition("(known)\n\n")[0]


def test_a_digit_in_a_name_is_shown_and_not_compared():
    old, new = ([es.Finding("text", f"mem0/log{number}", "")] for number in (1, 2))
    result = es.TrialResult(verdict="PRESENT", findings=new)
    assert es.sort_residue(result, es.residue_keys(old, [], []))["known"] == ["text in mem0/log2"]


@pytest.mark.libraries
def test_a_backend_that_the_baselines_release_lacked_fails_only_when_named(tmp_path, monkeypatch):
    need("redis")
    monkeypatch.setattr(es, "is_installed", lambda backend: backend.name in ("sqlite", "redis"))
    stored = ROOT / "tests/stored/baseline-1.json"
    report = es.selfcheck(baseline=stored, **LEAKY)
    assert (report.exit_code, "  redis         PRESENT" in report.render()) == (0, True)
    assert "<failure" not in report.render("junit")
    assert es.selfcheck("sqlite", "redis", baseline=stored, **LEAKY).exit_code == 1
    (tmp_path / "later").write_text(stored.read_text().replace('"0.1.0"', '"0.2.0"'))
    assert es.selfcheck(baseline=tmp_path / "later", **LEAKY).exit_code == 1
