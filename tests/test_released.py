"""What a release offered, and what was stored with it, keeps working. tests/stored has both."""

import inspect
import json
import re
import shutil

import pytest
from support import ROOT, run, run_json

import erasure_selfcheck as es

STORED = ROOT / "tests/stored"
RELEASED = json.loads((STORED / "interface-0.1.0.json").read_text())


@pytest.fixture(scope="module")
def report():
    how = {"options": {"sqlite.fts": "on"}, "purge": True, "until_gone": 1}
    return es.selfcheck("sqlite", baseline=STORED / "baseline-1.json", **how)


def keys_in(value, prefix=""):
    if isinstance(value, list):
        for item in value:
            yield from keys_in(item, prefix)
    elif isinstance(value, dict):
        for key, item in value.items():
            path = prefix + ("*" if prefix == "causes." else key)
            yield from (path, *keys_in(item, path + "."))


def test_public_names_and_their_arguments():
    assert set(RELEASED["all"]) <= set(es.__all__) <= set(vars(es))
    for name, released in RELEASED["arguments"].items():
        now = [
            [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
            for p in inspect.signature(getattr(es, name)).parameters.values()
        ]
        positional = [parameter for parameter in released if "POSITIONAL" in parameter[1]]
        assert now[: len(positional)] == positional
        assert all(parameter in now for parameter in released)
        assert all(default for *_, default in (p for p in now if p not in released))


def test_attributes(report):
    assert set(RELEASED["attributes"]["Report"]) <= set(dir(report))
    assert set(RELEASED["attributes"]["Result"]) <= set(dir(report.results[0]))
    assert set(RELEASED["attributes"]["Finding"]) <= set(dir(report.results[0].findings[0]))
    assert set(RELEASED["attributes"]["verify"]) <= set(dir(es.verify(STORED / "receipts-1.jsonl")))


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command):
    assert set(RELEASED["flags"][command]) <= set(re.findall("--[a-z-]+", run(*command.split(), "-h").stdout))


def test_backends_options_and_cause_ids():
    assert set(RELEASED["causes"]) <= set(es.CAUSES)
    for name, options in RELEASED["backends"].items():
        assert set(options) <= set(es.BACKENDS[name].settings)


def test_json_keys(report):
    shown = json.loads(report.render("json"))
    assert set(RELEASED["json"]) <= set(keys_in(shown))
    assert (shown["schema"], report.exit_code) == (1, 0)


def test_a_baseline_with_unread_files_and_a_receipt_log_that_goes_on(tmp_path):
    log = shutil.copy(STORED / "receipts-1-unread.jsonl", tmp_path)
    words = ("--app", STORED / "app_with_unread_files.py", "--baseline", STORED / "baseline-1-unread.json")
    code, shown = run_json(*words, "--receipt", log)
    assert code == 0
    for row in shown["results"]:
        assert (row["baseline"]["new"], row["baseline"]["gone"], len(row["baseline"]["known"])) == ([], [], 6)
    assert es.verify(log)[::2] == (2, None)
    with open(log) as lines:
        assert set(RELEASED["receipt"]) <= set(json.loads(list(lines)[-1]))
