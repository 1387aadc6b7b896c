"""ragleap-memory, on the real library."""

from datetime import datetime, timezone

import pytest
from small_stores import as_if_killed, causes, cleaned, outcomes, trials
from support import need

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


@pytest.mark.parametrize("scenario, ways", [("quiet", "all"), ("aged", "id")])
def test_it_is_absent_only_after_compact(scenario, ways):
    assert set(outcomes("ragleap", scenario, ways).values()) == {("absent", None)}
    assert "sqlite.wal" in {f.cause for f in trials("ragleap", scenario, ways)["id"].after_delete_findings}


def test_clean_keeps_superseded_and_expired_entries_and_the_ranking(tmp_path):
    need("ragleap")
    from ragleap_memory import SQLiteStore
    from ragleap_security import Scope

    def state(store):
        scopes = Scope("north"), Scope("south")
        hits = [store.search(s, "tea", k=50, include_superseded=True, include_expired=True) for s in scopes]
        return list(map(store.export, scopes)), hits

    source, scope = tmp_path / "data", Scope("north", subject="u1", agent="a", session="s")
    source.mkdir()
    store = SQLiteStore(source / "agent.memory")
    old, gone = store.add(scope, "likes tea"), store.add(scope, "Ottilie Brandvold hates tea")
    store.supersede(scope, old.id, "likes green tea", metadata={"k": [1]})
    store.add(Scope("south", subject="u2"), "tea tea", expires_at=datetime(2001, 1, 1, tzinfo=timezone.utc))
    store.forget(scope, [gone.id])
    assert causes(source, "Ottilie Brandvold")[0] == {"sqlite.wal", "sqlite.fts"}
    copy = SQLiteStore(cleaned(as_if_killed(source), values=["Ottilie Brandvold"]) / "agent.memory")
    assert state(copy) == state(store)
    assert list(map(len, state(copy)[1])) == [2, 1]
    new = copy.add(scope, "likes coffee")
    assert [hit.entry for hit in copy.search(scope, "coffee")] == [new]
    store.close()
    copy.close()


def test_a_moved_api_is_an_error_with_version_and_step(tmp_path, monkeypatch):
    need("ragleap")
    (tmp_path / "ragleap_security.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    result = es.selfcheck("ragleap").results[0]
    assert (result.verdict, result.version) == ("error", es.Ragleap.version())
    assert result.problems[0].startswith("import: ImportError")
