"""mem0 with its local Qdrant, on the real library. The embedder, the LLM and spaCy are stand-ins."""

import json
import random
import re
import shutil
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from small_stores import causes, cleaned, sql, trials, vector_of
from support import census, need

import erasure_selfcheck as es

pytestmark = [pytest.mark.libraries, pytest.mark.september]

GONE, KEPT, PAST = "Ottilie Brandvold", "Tobiah Quennell", "2001-01-01"


def names_in(text):
    return [("PROPER", name) for name in re.findall(r"[A-Z]\w+ [A-Z]\w+", text)]


@pytest.fixture
def source(tmp_path, monkeypatch):
    need("mem0")
    es.Mem0.load()
    from mem0.memory import main
    from mem0.utils.factory import EmbedderFactory, LlmFactory

    embedder = SimpleNamespace(embed=lambda text, *_, **__: vector_of(text))
    embedder.embed_batch = lambda texts, *_, **__: list(map(vector_of, texts))
    monkeypatch.setattr(EmbedderFactory, "create", lambda *_: embedder)
    monkeypatch.setattr(LlmFactory, "create", lambda *_: SimpleNamespace())
    monkeypatch.setattr(main, "extract_entities", names_in)
    monkeypatch.setattr(main, "extract_entities_batch", lambda texts: list(map(names_in, texts)))
    return tmp_path / "data"


@contextmanager
def running(folder, history="history.db", vectors="qdrant"):
    """One run of the application."""
    from mem0 import Memory

    (folder / history).parent.mkdir(parents=True, exist_ok=True)
    config = {"path": str(folder / vectors), "on_disk": True, "embedding_model_dims": 32}
    store = {"provider": "qdrant", "config": config}
    memory = Memory.from_config({"vector_store": store, "history_db_path": str(folder / history)})
    memory.db.connection.execute("PRAGMA synchronous = OFF")
    yield memory
    memory.vector_store.client.close()
    memory.close()


def add(memory, text, **scope):
    memory.llm.generate_response = lambda **_: json.dumps({"memory": [{"text": text}]})
    return memory.add(text, **scope)["results"][0]["id"]


def state(folder, **places):
    """Every point with its vector, and every row, as mem0's own clients return them."""
    with running(folder, **places) as memory:
        client, rows = memory.vector_store.client, memory.db.connection.execute
        names = [collection.name for collection in client.get_collections().collections]
        found = {name: client.scroll(name, limit=9999, with_vectors=True)[0] for name in names}
        return found | {table: rows(f"SELECT * FROM {table}").fetchall() for table in ("history", "messages")}


def without(before, *texts):
    return {
        part: [x for x in items if not any(t in repr(x) for t in texts)] for part, items in before.items()
    }


def test_aged_shows_the_entity_and_purge_removes_it(source):
    result = trials("mem0", "aged", "id")["id"]
    assert {f.cause for f in result.findings} >= {"mem0.entities", "mem0.history", "mem0.messages"}
    assert (result.after_purge, result.remedy["code"]) == ("absent", "clean(source, dest, users=[...])\n")


def test_delete_all_leaves_history_and_feeds_the_next_prompt(source):
    prompts = []
    with running(source) as memory:
        add(memory, f"{GONE} has asthma", user_id="u1")
        assert census(source) == {}
        memory.delete_all(user_id="u1")
        memory.llm.generate_response = lambda messages, **_: prompts.append(messages) or "{}"
        memory.add("hello again", user_id="u1")
    assert GONE in str(prompts)
    assert causes(source, GONE) == [{"mem0.history", "mem0.messages"}]
    dest = cleaned(source, 1, values=[GONE])
    assert causes(dest, GONE) == [{"mem0.messages"}]
    assert state(dest) == state(source) | {"history": []}
    assert "mem0 messages" in " ".join(es.scan(dest).render().split())


def test_a_deleted_fact_that_names_nobody_may_be_anybodys(source):
    with running(source) as memory:
        memory.delete(add(memory, "has epilepsy", user_id="u1"))
    shutil.rmtree(source / "qdrant")  # as with a vector server
    (person,) = es.scan(source, requests=[{"name": GONE}]).results
    assert (person.verdict, person.problems) == ("inconclusive", [str(es.NAMELESS_LEFT)])
    assert es.scan(cleaned(source, users="u1"), requests=[{"name": GONE}]).results[0].verdict == "absent"


def test_an_id_that_no_store_has_is_pointed_out(source):
    with running(source) as memory:
        memory.delete(add(memory, "has epilepsy", user_id="a&b"))
        memory.add("likes tea", user_id="no-messages", infer=False)
    users = ["a&b", "mistyped", "no-messages"]
    (note,) = es.clean(source, source.with_name("new"), users=users, dry_run=True).notes
    assert note.startswith("No store has the id of --user number 2, so")


def test_an_entity_goes_only_with_its_last_memory(source):
    with running(source) as memory:
        first = add(memory, f"{GONE} met {KEPT}", user_id="u1")
        add(memory, f"{KEPT} likes tea", user_id="u1")
    with running(source) as memory:
        memory.delete(first)
    assert census(source).items() >= {"mem0.entities": 1, "mem0.history": 2}.items()
    assert "mem0.entities" in causes(source, GONE)[0]
    assert es.scan(source, requests=[{"name": "Never Stored"}]).results[0].verdict == "inconclusive"
    dest = cleaned(source, users=[".:u1"], values=[GONE], vectors=[vector_of(GONE)])
    assert state(dest) == without(state(source), GONE) | {"messages": []}
    assert [point.payload["data"] for point in state(dest)["mem0_entities"]] == [KEPT]
    assert es.scan(dest, requests=[{"name": GONE}]).results[0].verdict == "absent"


@pytest.mark.parametrize("how", ["reset", "drop"])
def test_entities_that_outlive_the_whole_collection(source, how):
    with running(source) as memory:
        add(memory, f"{GONE} has asthma", user_id="u1")
    with running(source) as memory:
        memory.reset() if how == "reset" else memory.vector_store.delete_col()
    assert census(source)["mem0.entities"] == 1
    assert state(cleaned(source))["mem0_entities"] == []


def test_entities_stay_if_their_memories_cannot_be_read(source):
    with running(source) as memory:
        add(memory, f"{KEPT} likes tea", user_id="u2")
    shutil.move(source / "qdrant/collection/mem0", source.parent / "elsewhere")
    entities, query = "qdrant/collection/mem0_entities/storage.sqlite", "SELECT * FROM points"
    assert sql(cleaned(source, 3) / entities, query) == sql(source / entities, query) != []


def test_user_reaches_every_scope_and_nobody_else(source):
    ids = ["a%b", "a&b", "a=b", "x&user_id=y", "ann%40example.org", "o'hara_*", "žofia"]
    theirs = [{"user_id": id} for id in ids] + [{"user_id": "a&b", "agent_id": "bot", "run_id": "r=1"}]
    theirs += [{"agent_id": "own"}, {"run_id": "own"}, {"agent_id": "own", "run_id": "r"}]
    theirs += [{"agent_id": "bot", "run_id": "a&b"}]
    others = [{"user_id": id} for id in ("a", "axb", "a%bc", "y", "x", "ann@example.org", "Žofia")]
    others += [{"agent_id": "bot"}, {"agent_id": "own", "user_id": "u"}, {"run_id": "own", "user_id": "u"}]
    with running(source) as memory:
        for n, scope in enumerate(others):
            add(memory, f"{KEPT} fact {n}", **scope)
        for n, scope in enumerate(theirs):
            memory.delete(add(memory, f"{GONE} fact {n}", **scope))
    after = state(cleaned(source, users=[*ids, "run_id=own", " agent_id=own ", "run_id=a&b"], values=[GONE]))
    assert (after, len(after["messages"])) == (without(state(source), GONE), len(others))


@pytest.mark.parametrize("history", ["a/history.db", "z/deep/log"], ids=["before", "after"])
def test_expired_memories_go_where_a_named_user_has_no_others(source, history):
    """The history may come before or after the vectors, in a folder of its own."""
    with running(source, history) as memory:
        add(memory, f"{GONE} has asthma", user_id="erased", expiration_date=PAST)
        add(memory, f"{KEPT} had a cold", user_id="not-named", expiration_date=PAST)
        add(memory, f"{KEPT} had flu", user_id="active", expiration_date=PAST)
        add(memory, f"{KEPT} likes tea", user_id="active", expiration_date="2999-01-01")
        assert memory.get_all(filters={"user_id": "erased"})["results"] == []
    expected = without(state(source, history=history), GONE)
    dest = cleaned(source, users=["erased", "active"], values=[GONE])
    assert (state(dest, history=history), len(expected["mem0"])) == (expected, 3)


def test_with_the_vectors_elsewhere_only_deleted_memories_lose_their_history(source):
    with running(source, vectors="../elsewhere") as memory:
        memory.update(add(memory, f"{KEPT} likes tea", user_id="u2"), f"{KEPT} likes coffee")
        memory.delete(add(memory, f"{GONE} has asthma", user_id="u1"))
    after = state(cleaned(source, users=["u1"], values=[GONE]), vectors="../elsewhere")
    assert (after, len(after["history"])) == (without(state(source, vectors="../elsewhere"), GONE), 2)


def test_an_old_wording_goes_only_with_user(source):
    with running(source) as memory:
        id = add(memory, f"married to {GONE}", user_id="u1")
    with running(source) as memory:
        memory.update(id, f"married to {KEPT}")
    assert causes(source, GONE) == [{"mem0.history", "mem0.messages", "mem0.entities"}]
    first = cleaned(source)
    assert state(first)["history"] == state(source)["history"]
    assert state(cleaned(first, users=[".:u1"], values=[GONE])) == without(state(source), GONE)


@pytest.mark.parametrize("seed", range(2))
def test_random_use_against_a_model(source, seed):
    rng, live, used = random.Random(seed), {}, set()  # id -> (user, name)

    def new_name():
        used.add(name := " ".join("".join(rng.choices("bdkmrstaeiou", k=9)).title() for _ in "ab"))
        return name

    for _ in range(5):
        with running(source) as memory:
            for action in rng.choices(["add", "share", "update", "delete", "drop"], [8, 2, 2, 3, 1], k=12):
                id = rng.choice(list(live)) if live else None
                if action == "add" or not id:
                    user, name = f"u&{rng.randrange(5)}", new_name()
                    live[add(memory, f"knows {name}", user_id=user)] = user, name
                elif action == "share":
                    live[add(memory, f"met {live[id][1]} {rng.random()}", user_id=live[id][0])] = live[id]
                elif action == "update":
                    live[id] = live[id][0], new_name()
                    memory.update(id, f"knows {live[id][1]}")
                elif action == "delete":
                    memory.delete(id)
                    del live[id]
                else:
                    memory.delete_all(user_id=live[id][0])
                    live = {other: row for other, row in live.items() if row[0] != live[id][0]}
    names = {name for _, name in live.values()}
    before, after = state(source), state(dest := cleaned(source))
    assert {point.id for point in after["mem0"]} == live.keys() != set()
    assert after == before | {
        "history": [row for row in before["history"] if row[1] in live],
        "mem0_entities": [point for point in before["mem0_entities"] if point.payload["data"] in names],
    }
    assert {point.payload["data"] for point in after["mem0_entities"]} == names
    cleaned(dest, users=[f".:u&{n}" for n in range(5)], values=sorted(used - names))


def test_version_1_is_too_old(source, tmp_path, monkeypatch):
    (tmp_path / "mem0ai-1.0.1.dist-info").mkdir()
    (tmp_path / "mem0ai-1.0.1.dist-info/METADATA").write_text("Name: mem0ai\nVersion: 1.0.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    (result,) = es.selfcheck("mem0", scenario="quiet").results
    assert result.verdict == "error"
    assert "too old: needs version 2.0" in result.problems[0]


def test_an_entity_stays_with_a_memory_that_words_it_otherwise(source, monkeypatch):
    monkeypatch.setattr(
        "mem0.memory.main.extract_entities_batch", lambda texts: [[("NOUN", "mouse")] for _ in texts]
    )
    with running(source) as memory:
        add(memory, "keeps mice", user_id="u1")
    assert (len(state(source)["mem0_entities"]), census(source)) == (1, {})


@pytest.mark.parametrize(
    "payload",
    [
        {"user_id": "u1", "expiration_date": PAST},
        {"user_id": "u1", "expiration_date": "12/31/2999", "data": "a", "hash": "b", "created_at": "c"},
    ],
    ids=["another program's point", "another form of date"],
)
def test_what_only_looks_like_an_expired_memory_stays(source, payload):
    with running(source) as memory:
        memory.vector_store.insert([vector_of("a")], [{**payload, "note": "hash"}], [str(uuid.uuid4())])
    assert len(state(cleaned(source, users="u1"))["mem0"]) == 1


def test_entities_stay_where_nothing_lists_the_collections(source):
    with running(source) as memory:
        add(memory, f"{KEPT} likes tea", user_id="u2")
    (source / "qdrant/meta.json").unlink()
    entities, query = "qdrant/collection/mem0_entities/storage.sqlite", "SELECT * FROM points"
    assert sql(cleaned(source) / entities, query) == sql(source / entities, query) != []


@pytest.mark.parametrize("provider", ["qdrant", "chroma"])
@pytest.mark.parametrize("collection, others", [("mem0", []), ("notes", [KEPT])])
def test_memories_without_their_history_are_no_all_clear(source, tmp_path, provider, collection, others):
    from mem0 import Memory

    config = {"path": str(source), "collection_name": collection}
    config |= {"on_disk": True, "embedding_model_dims": 32} if provider == "qdrant" else {}
    history = tmp_path / "history.db"
    store = {"provider": provider, "config": config}
    memory = Memory.from_config({"vector_store": store, "history_db_path": str(history)})
    for name in others:
        add(memory, f"{name} likes tea", user_id="kept")
    memory.close()
    (result,) = es.scan(source, values=GONE).results
    assert result.verdict == "inconclusive" and "~/.mem0/history.db" in str(result.problems)
    assert es.scan(source, history, values=GONE).results[0].verdict == "absent"


def test_user_takes_no_run_or_agent_and_nobody_who_was_not_erased(source):
    with running(source) as memory:
        memory.delete(add(memory, f"{GONE} has asthma", user_id="7"))
        for scope in ({"run_id": "7"}, {"agent_id": "7"}):
            memory.delete(add(memory, f"{KEPT} is here", **scope))
        memory.update(add(memory, f"{KEPT} likes tea", user_id="8"), f"{KEPT} likes coffee")
    report = es.clean(source, dest := source.with_name("new"), users=["7", "8"])
    before, after = state(source), state(dest)
    assert (after["messages"], after["history"]) == (before["messages"][1:], before["history"][-2:])
    assert "their user still has memories" in report.stores[0].notes[-1]


def test_an_id_of_two_tenants_needs_the_store(source):
    for tenant, name in (("acme", GONE), ("globex", KEPT)):
        with running(source / tenant) as memory:
            memory.delete(add(memory, f"{name} has asthma", user_id="user_1"))
    with pytest.raises(es.UsageError, match=r"acme/history.db, globex/history.db"):
        es.clean(source, swap=True, users="user_1")
    request = [{"name": GONE, "user id": "user_1"}]
    assert "needs --user PATH:ID" in es.clean(source, swap=True, dry_run=True, requests=request).notes[0]
    dest = cleaned(source, users="acme:user_1", values=GONE)
    assert state(dest / "globex")["messages"] == state(source / "globex")["messages"] != []
    cleaned(source / "acme", requests=request)  # where the request's id serves as --user
