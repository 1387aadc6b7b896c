"""LangGraph's SQLite checkpointer and store, on the real library."""

import operator
import random
import sqlite3
import struct
from typing import Annotated, TypedDict

import pytest
from small_stores import as_if_killed, causes, cleaned, dump, outcomes, sql, trials, vector_of
from support import NAME, census, need

PATHS = ["text", "facts[*]", "people[*].name", "facts[-1]", "{title,about.town}", "more.*", "$"]
VECTORS = "SELECT prefix, key, field_name, embedding FROM store_vectors ORDER BY 1, 2, 3"


@pytest.fixture
def opened():
    need("langgraph-store")
    if not hasattr(sqlite3.Connection, "enable_load_extension"):
        pytest.skip("this Python cannot load SQLite extensions")
    from langgraph.store.sqlite import SqliteStore

    connections = []

    def open_store(folder, fields=PATHS):
        folder.mkdir(exist_ok=True)
        db = sqlite3.connect(folder / "memory.sqlite", check_same_thread=False, isolation_level=None)
        db.executescript("PRAGMA secure_delete = OFF; PRAGMA synchronous = OFF")
        connections.append(db)
        index = {"dims": 32, "embed": lambda texts: list(map(vector_of, texts)), "text_fields": fields}
        store = SqliteStore(db, index=index, ttl={"refresh_on_read": False})
        store.setup()
        return store

    yield open_store
    for db in connections:
        db.close()


@pytest.mark.libraries
@pytest.mark.parametrize("scenario, ways", [("quiet", "all"), ("aged", "id")])
def test_the_self_check(opened, scenario, ways):
    saver, store = (trials(f"langgraph-{name}", scenario, ways)["id"] for name in ("checkpoint", "store"))
    assert (saver.after_delete, saver.verdict) == ("PRESENT", "absent")
    assert "sqlite.wal" in {f.cause for f in saver.after_delete_findings}
    assert (store.verdict, store.after_purge) == ("PRESENT", "absent")
    assert "langgraph.vectors" in {f.cause for f in store.findings}
    assert outcomes("langgraph-store", scenario, ways).get("overwrite") in (None, ("absent", None))


@pytest.mark.libraries
def test_an_item_that_is_put_again_with_one_fact_fewer(tmp_path, opened):
    store = opened(source := tmp_path / "data", ["facts[*]"])
    store.put(("users", "u1"), "profile", {"facts": ["likes tea", "has a cat", "has asthma"]})
    store.put(("users", "u1"), "profile", {"facts": ["likes tea", "has a cat"]})
    assert store.search(("users",), query="has asthma")[0].score == pytest.approx(1)
    assert census(source) == {"langgraph.vectors": 1}
    vectors = [vector_of("has asthma"), vector_of("has a cat")]
    assert causes(source, vectors=vectors) == [{"langgraph.vectors"}, {None}]
    copy = opened(cleaned(as_if_killed(source), vectors=vectors[:1]), ["facts[*]"])
    assert copy.search(("users",), query="has asthma")[0].score < 0.9
    assert copy.search(("users",), query="has a cat")[0].score == pytest.approx(1)
    assert copy.get(("users", "u1"), "profile").dict() == store.get(("users", "u1"), "profile").dict()


@pytest.mark.libraries
def test_a_vector_that_an_unindexed_put_kept_is_live(tmp_path, opened):
    store = opened(source := tmp_path / "data", ["text", "facts[*]"])
    store.put(("u",), "k", {"text": "likes tea", "facts": ["a", "b"], "seen": 1})
    store.put(("u",), "k", {"text": "likes tea", "facts": ["a", "b"], "seen": 2}, index=False)
    assert dump(cleaned(as_if_killed(source)) / "memory.sqlite") == dump(source / "memory.sqlite")


@pytest.mark.libraries
def test_a_vector_that_a_cascade_freed_is_counted(tmp_path, opened):
    store = opened(source := tmp_path / "data", ["text"])
    store.conn.execute("PRAGMA foreign_keys = ON")
    for n in range(60):
        store.put(("u",), str(n), {"text": f"fact {n}"})
    assert census(source) == {}
    store.delete(("u",), "7")
    assert census(source) == {"sqlite.free-space": 1}


def random_item(rng):
    def text():
        return f"t{rng.getrandbits(60)}"

    fields = {
        "text": text(),
        "facts": [text() for _ in range(rng.choice([0, 1, 2, 3, 12]))],
        "people": [rng.choice([{"name": text()}, {"age": 3}]) for _ in range(rng.randrange(4))],
        "title": rng.choice([text(), None]),
        "about": rng.choice([{"town": text()}, {}]),
        "more": {text(): text() for _ in range(rng.randrange(3))},
    }
    return {"kind": "note", **{name: value for name, value in fields.items() if rng.random() < 0.7}}


@pytest.mark.libraries
@pytest.mark.parametrize("seed", range(4))
def test_random_use_leaves_what_a_new_store_would_hold(tmp_path, opened, seed):
    rng, store, live = random.Random(seed), opened(source := tmp_path / "data"), {}
    for action in rng.choices(["put", "delete", "sweep", "drop"], [30, 6, 1, 1], k=300):
        place = rng.choice([("a",), ("a", "b"), ("ž%", "_")]), f"k{rng.randrange(8)}"
        if action == "put":
            live[place] = random_item(rng), rng.choice([None, None, 600, -5])  # the last has expired
            store.put(*place, live[place][0], ttl=live[place][1])
        elif action == "sweep":
            store.sweep_ttl()
            live = {place: (item, ttl) for place, (item, ttl) in live.items() if ttl != -5}
        else:
            for other in [p for p in live if p == place or (action == "drop" and p[0] == place[0])]:
                store.delete(*other)
                del live[other]
    model = opened(tmp_path / "model")
    for place, (item, _) in live.items():
        model.put(*place, item)
    old, new = source / "memory.sqlite", cleaned(as_if_killed(source)) / "memory.sqlite"
    assert sql(new, VECTORS) == sql(tmp_path / "model/memory.sqlite", VECTORS) != []
    assert sql(new, "SELECT * FROM store") == sql(old, "SELECT * FROM store")
    gone = set(sql(old, VECTORS)) - set(sql(new, VECTORS))
    assert census(source)["langgraph.vectors"] == len(gone)
    assert not any(row[3] in new.read_bytes() for row in gone)


class State(TypedDict):
    said: Annotated[list, operator.add]


def graph_in(folder):
    """It stops for an answer inside a subgraph."""
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, StateGraph
    from langgraph.types import interrupt

    folder.mkdir(exist_ok=True)
    inner = StateGraph(State).add_node("ask", lambda _: {"said": [interrupt("sure?")]}).add_edge(START, "ask")
    saver = SqliteSaver(sqlite3.connect(folder / "checkpoints.sqlite", check_same_thread=False))
    return StateGraph(State).add_node("sub", inner.compile()).add_edge(START, "sub").compile(saver)


@pytest.mark.libraries
def test_threads_go_on_in_the_copy_without_a_deleted_one_and_its_late_write(tmp_path):
    need("langgraph-checkpoint")
    from langgraph.types import Command

    graph = graph_in(source := tmp_path / "data")
    threads = {name: {"configurable": {"thread_id": name}} for name in ("sync", "async", "exit", "gone")}
    for name, thread in threads.items():
        graph.invoke(
            {"said": [NAME if name == "gone" else name]}, thread, durability=name.replace("gone", "sync")
        )
    assert (census(source), causes(source, NAME)[0] - {"sqlite.wal"}) == ({}, {None})
    last = graph.get_state(threads["gone"]).config
    graph.checkpointer.delete_thread("gone")
    graph.checkpointer.put_writes(last, [("said", [NAME])], "a task that was still running")
    assert census(source) == {"langgraph.writes": 1}
    assert causes(source, NAME)[0] - {"sqlite.wal"} == {"langgraph.writes"}
    copy = graph_in(cleaned(as_if_killed(source), values=[NAME]))  # with its -wal
    assert list(copy.checkpointer.list(None)) == list(graph.checkpointer.list(None))
    for name in ("sync", "async", "exit"):
        assert copy.invoke(Command(resume="yes"), threads[name]) == {"said": [name, name, "yes"]}
    for used in (graph, copy):
        used.checkpointer.conn.close()


def test_a_foreign_table_store_vectors_is_not_its_index(tmp_path):
    path, vector = tmp_path / "data/shop.db", vector_of("shoes")
    path.parent.mkdir()
    sql(path, "CREATE TABLE store(id, town)")
    sql(path, "CREATE TABLE store_vectors(prefix, key, field_name, embedding)")
    sql(path, "INSERT INTO store_vectors VALUES ('a', 'b', 'c', ?)", struct.pack("<32f", *vector))
    assert (causes(path.parent, vectors=[vector]), census(path.parent)) == ([{None}], {})
    assert dump(cleaned(path.parent) / "shop.db") == dump(path)
