"""Chroma and LanceDB: records go by the store's own ids, and leave through its library."""

import random
from contextlib import closing

import pytest
from people import HER_MAIL, HER_NAME, build, kept, named, removed, scanned, uid, write
from small_stores import vector_of

import erasure_selfcheck as es

pytestmark = [pytest.mark.libraries, pytest.mark.filterwarnings("ignore")]


def chroma_at(folder):
    chromadb = pytest.importorskip("chromadb")
    return closing(chromadb.PersistentClient(str(folder), chromadb.Settings(anonymized_telemetry=False)))


def fill(folder, collections):
    with chroma_at(folder) as client:
        for name, records in collections.items():
            ids, texts, metadata = map(list, zip(*records))
            collection = client.create_collection(name, embedding_function=None)
            collection.add(ids, list(map(vector_of, ids)), metadata, texts)


def contents(folder):
    with chroma_at(folder) as client:
        found = {
            c.name: c.get(include=["documents", "metadatas", "embeddings"]) for c in client.list_collections()
        }
    return {
        name: {id: (text, more, list(vector)) for id, text, more, vector in
               zip(got["ids"], got["documents"], got["metadatas"], got["embeddings"])}
        for name, got in found.items()
    }  # fmt: skip


def test_a_chat_application_ends_without_her_and_without_the_nameless(tmp_path):
    """User 1 stays. User 2 is her, and nothing says who user 3 was."""
    data = tmp_path / "data"
    rows = ", ".join(f"('{uid(n + 20)}', '{uid(n)}', 'case {n}')" for n in (1, 2, 3))
    build(data, f"""CREATE TABLE user(id PRIMARY KEY); INSERT INTO user VALUES ('{uid(1)}');
        CREATE TABLE memory(id PRIMARY KEY, user_id, content); INSERT INTO memory VALUES {rows};
        CREATE TABLE file(id PRIMARY KEY, user_id, data);
        INSERT INTO file VALUES ('{uid(12)}', '{uid(2)}', '{HER_MAIL}')""")  # fmt: skip
    write(data, f"uploads/{uid(12)}_claim.txt", "diabetes")
    memories = {f"user-memory-{uid(n)}": [(f"m{n}", f"case {n}", None)] for n in (1, 2, 3)}
    shared = [("a", "tea", {"created_by": uid(1)}), ("b", "diabetes", {"file_id": uid(12)})]
    fill(data / "vectors", {**memories, "knowledge": shared, f"file-{uid(12)}": [("c", "diabetes", None)]})
    result, census = scanned(data)
    chroma = "vectors/chroma.sqlite3"
    assert named(result.findings) == {
        "app.db:memory": {"2"},
        "app.db:file": {"1"},
        f"uploads/{uid(12)}_claim.txt": {"whole"},
        f"{chroma}:user-memory-{uid(2)}": {"m2"},
        f"{chroma}:file-{uid(12)}": {"c"},
        f"{chroma}:knowledge": {"b"},
    }
    assert named(census) == {"app.db:memory": {"3"}, f"{chroma}:user-memory-{uid(3)}": {"m3"}}
    copy, report = removed(data, *named([*result.findings, *census]))
    assert (report.exit_code, report.results[0].verdict) == (0, "absent")
    for path in filter(lambda path: path.is_file(), copy.rglob("*")):
        assert not any(word.encode() in path.read_bytes() for word in ("diabetes", "case 3", uid(2), uid(3)))
    before = contents(data / "vectors")
    del before["knowledge"]["b"]
    assert contents(copy / "vectors") == {
        name: before[name] for name in ("knowledge", f"user-memory-{uid(1)}")
    }


def test_everybody_elses_chroma_records_survive(tmp_path):
    rng, data = random.Random(4), tmp_path / "data"
    shapes = [
        (HER_NAME, None),
        ("tea", {"to": HER_MAIL}),
        ("tea", {"cc": ["bo", HER_MAIL]}),
        ("tea", {"n": 1}),
    ]
    collections = {name: [(f"id:{n}", *rng.choice(shapes)) for n in range(40)] for name in ("one", "two")}
    collections["marit-oksendal"] = [("x", "asthma", None), ("y", "invoice", None)]
    collections["colleague"] = [("x", HER_NAME, {"owner": uid(1)})]
    collections["odd"] = [("whole", HER_NAME, None), ("y", "tea", None)]
    fill(data, collections)
    build(data, f"CREATE TABLE users(id PRIMARY KEY, status); INSERT INTO users VALUES ('{uid(1)}', 'ok')")
    hers = {
        name: {id for id, *shape in collections[name] if tuple(shape) != shapes[3]} for name in ("one", "two")
    }
    findings = scanned(data)[0].findings
    assert {name: named(findings)[f"chroma.sqlite3:{name}"] for name in hers} == hers
    assert not [f for f in findings if f.live and not f.records]
    copy, report = removed(data, "*:[!t]*", accept="*:marit*:y=the law")
    assert len(kept(report)) == 3
    expected = contents(data)
    for name, id in [("marit-oksendal", "x"), *(("one", id) for id in hers["one"])]:
        del expected[name][id]
    assert contents(copy) == expected


@pytest.mark.parametrize("ids", ["unique", "repeated"])
def test_everybody_elses_lance_rows_survive(tmp_path, ids):
    lancedb, rng, data = pytest.importorskip("lancedb"), random.Random(5), tmp_path / "data"
    rows = [
        {"id": f"r{n if ids == 'unique' else n % 3}", "n": n, "vector": vector_of(str(n)),
         "payload": {"text": rng.choice([HER_NAME, "tea", "rye"])}}
        for n in range(60)
    ]  # fmt: skip
    table = lancedb.connect(data).create_table("notes", rows[:30])
    table.add(rows[30:])
    table.delete("n % 7 = 0")
    before = table.to_arrow().to_pylist()
    hers = [row for row in before if row["payload"]["text"] == HER_NAME]
    records = named(scanned(data)[0].findings)["notes.lance"]
    assert records == {row["id"] for row in hers} if ids == "unique" else len(records) == len(hers)
    copy, report = removed(data, "notes.lance")
    after = lancedb.connect(copy).open_table("notes").to_arrow().to_pylist()
    assert sorted(after, key=lambda row: row["n"]) == [row for row in before if row not in hers]
    assert report.results[0].verdict == "absent"


def test_a_lance_row_that_was_moved_and_then_deleted_is_not_live(tmp_path):
    table = (
        pytest.importorskip("lancedb").connect(tmp_path).create_table("notes", [{"n": 0, "text": HER_NAME}])
    )
    table.add([{"n": n, "text": "tea"} for n in range(1, 40)])
    table.optimize()
    table.delete("n = 0")
    findings = es.scan(tmp_path, values=HER_NAME).results[0].findings
    assert {(f.cause, f.live) for f in findings} == {("lance.old-version", None), ("lance.fragment", None)}
