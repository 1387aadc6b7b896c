"""The results table, against the real libraries. It holds on the current and the September set."""

import functools
import http.server
import os
import threading

import pytest
from support import FIVE, ROOT, need, run_json

import erasure_selfcheck as es

pytestmark = [pytest.mark.libraries, pytest.mark.september]


@functools.cache
def results(name):
    need(name)
    report = es.selfcheck(name, delete="all", purge=True)
    return {(result.scenario, result.delete): result for result in report.results}, report


def residue(result):
    return {(f.kind, f.cause) for f in es.without_stale_copies(result.findings) if f.cause != es.STRAY_MEMORY}


LOG = {("text", "chroma.log"), ("vector", "chroma.log"), ("index", "chroma.fts")}
HISTORY = {("text", "mem0.history"), ("text", "mem0.messages")}
TABLE = {
    "inspeximus": (set(), set()),
    "qdrant-local": (set(), set()),
    "lancedb": (set(), {("text", "lance.fragment"), ("vector", "lance.fragment")}),
    "mem0": (HISTORY, HISTORY),
    "chroma": (LOG, LOG | {("vector", "chroma.hnsw")}),
}


@pytest.mark.parametrize("name", FIVE)
def test_delete_by_id(name):
    for scenario, expected, targets in zip(es.DEFAULT_SCENARIOS, TABLE[name], (1, 8)):
        result = results(name)[0][scenario, "id"]
        assert (result.verdict, residue(result)) == ("PRESENT" if expected else "absent", expected)
        assert (result.targets, result.recovered) == (targets, targets * bool(expected))
        assert result.checked == ["text", "index", "vector"]
        assert result.api_returns == (["history"] if name == "mem0" else [])
        assert result.version == es.BACKENDS[name].version()


@pytest.mark.parametrize("name", FIVE)
def test_every_way_has_a_verdict_and_every_present_a_remedy(name):
    rows, report = results(name)
    lacking = {"inspeximus": {"drop", "overwrite"}, "mem0": {"drop"}}.get(name, set())
    assert {way for _, way in rows} == set(es.WAYS) - lacking
    assert bool(report.notes) == bool(lacking)
    assert {(r.verdict, r.after_purge) for r in rows.values()} <= {("absent", None), ("PRESENT", "absent")}
    assert rows["busy", "subject"].targets > 100
    assert max(map(len, report.render().splitlines())) <= 80


def test_lancedb_is_clean_only_after_optimize():
    rows, report = results("lancedb")
    assert rows["quiet", "id"].after_delete == "PRESENT"
    assert "absent, but only after optimize(cleanup_older_than=0)" in report.render()


def test_a_dropped_chroma_collection_leaves_its_folder():
    rows, report = results("chroma")
    assert ("vector", "chroma.orphan") in residue(rows["busy", "drop"])
    assert "chroma-core/chroma#5520" in report.render("markdown")


def test_mem0_delete_all():
    result = results("mem0")[0]["busy", "subject"]
    assert residue(result) >= HISTORY
    assert ("query" in result.api_returns) == (result.version == "2.0.11")  # it stops at 100


def test_chroma_text_leaves_by_itself_and_the_vector_stays():
    """Never before the threshold, and usually just after it.

    Which freed page Chroma overwrites next varies even for identical records, so a run may be late.
    """
    need("chroma")
    options = {"chroma.sync_threshold": 50}
    for _ in range(4):
        (result,) = es.selfcheck("chroma", scenario="quiet", until_gone=60, options=options).results
        assert result.writes_until_gone["vector"] is None
        if (writes := result.writes_until_gone["text"]) is not None:
            break
    assert writes is not None
    assert 50 <= writes <= 60


def test_the_environment_cannot_redirect_a_probe_and_nothing_is_left(tmp_path):
    need(*FIVE)
    asked = []

    class Mock(http.server.BaseHTTPRequestHandler):
        def handle(self):
            asked.append(self.client_address)

    with http.server.HTTPServer(("127.0.0.1", 0), Mock) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        redirect = {"CHROMA_API_IMPL": "chromadb.api.fastapi.FastAPI", "CHROMA_SERVER_HOST": "127.0.0.1"}
        redirect["CHROMA_SERVER_HTTP_PORT"] = str(server.server_port)
        (tmp_path / ".env").write_text("".join(f"{key}={value}\n" for key, value in redirect.items()))
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TMPDIR": str(tmp_path), **redirect}
        code, report = run_json(*FIVE, "--scenario", "quiet", cwd=tmp_path, env=env)
        server.shutdown()
    assert [row["verdict"] for row in report["results"]] == ["absent"] * 3 + ["PRESENT"] * 2
    assert (code, asked, os.listdir(tmp_path)) == (1, [], [".env"])


def test_a_baseline_of_the_five_holds(tmp_path):
    """Set BASELINE_RUNS=20 to look for flapping."""
    need(*FIVE)
    first = es.selfcheck(*FIVE)
    (tmp_path / "known.json").write_text(first.render("json"))
    for result in first.results:  # stray memory adds lines by chance
        result.findings = [f for f in result.findings if f.cause != es.STRAY_MEMORY]
    assert len(first.render().splitlines()) <= 40
    for _ in range(int(os.environ.get("BASELINE_RUNS", 1))):
        assert es.selfcheck(*FIVE, baseline=tmp_path / "known.json")


@pytest.mark.parametrize(
    "wires, leaks",
    [
        ("store,index", {"conversations.jsonl"}),
        ("store,log", {"index"}),
        ("index,log", {"memory.db"}),
        ("store,index,log", set()),
    ],
)
def test_the_example_application(monkeypatch, wires, leaks):
    need("inspeximus", "lancedb")
    monkeypatch.setenv("WIRES", wires)
    (result,) = es.selfcheck(apps=ROOT / "docs/agent_app.py", scenario="busy").results
    assert (result.verdict, result.recovered) == (("PRESENT", 8) if leaks else ("absent", 0))
    assert {finding.file.split("/")[0] for finding in result.findings} == leaks
