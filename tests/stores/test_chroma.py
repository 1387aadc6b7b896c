"""Chroma stores as applications have them: what a scan says of them, and what `clean` keeps."""

import json
import random
import shutil
import sqlite3
import stat
import subprocess
import sys
import tarfile
import uuid
from contextlib import closing, contextmanager

import pytest
from support import MAIL, NAME, ROOT, census, need, snapshot

import erasure_selfcheck as es

pytestmark = [pytest.mark.libraries, pytest.mark.september]

RNG = random.Random(0)
VECTOR = [RNG.gauss(0, 1) for _ in range(32)]
KEYED_FUNCTION = {"type": "known", "name": "openai", "config": {"api_key_env_var": "NOT_SET"}}
UNKNOWN_FUNCTION = {"type": "known", "name": "in-house", "config": {"model": "m-7"}}


@pytest.fixture(autouse=True, scope="module")
def library():
    need("chroma")


def has_lists():
    return es.release_numbers(es.Chroma.version()) >= [1, 5]


@contextmanager
def opened(folder):
    with closing(es.Chroma(folder, {})) as store:
        yield store.client


def sql(folder, query, *values):
    with closing(sqlite3.connect(folder / "chroma.sqlite3")) as db, db:
        return db.execute(query, values).fetchall()


def vectors(count, rng=RNG):
    return [[rng.gauss(0, 1) for _ in VECTOR] for _ in range(count)]


def fill(collection, count):
    ids = [f"r{i}" for i in range(count)]
    collection.add(ids, vectors(count), [{"n": i} for i in range(count)], [f"note {id}" for id in ids])
    return collection


def new(client, name, metadata=None, **hnsw):
    configuration = {"hnsw": hnsw} if hnsw else None
    return client.create_collection(
        name, configuration=configuration, metadata=metadata, embedding_function=None
    )


def add_person(collection, **metadata):
    collection.add(["her"], [VECTOR], [{"mail": MAIL, **metadata}], [f"Remember {NAME} for the next visit"])


def contents(folder):
    """All that the library gives, from a copy, since opening a store writes to it."""
    folder = shutil.copytree(folder, folder.parent.parent / f"look-{uuid.uuid4()}")
    settings, records, embeddings = {}, {}, {}
    with opened(folder) as client:
        api = client._server  # the client would load each stored embedding function
        for tenant, database in sql(folder, "SELECT tenant_id, name FROM databases"):
            settings[tenant, database] = None
            for c in api.list_collections(tenant=tenant, database=database):
                key, place = (tenant, database, c.name), {"tenant": tenant, "database": database}
                settings[key] = (
                    c.id,
                    c.metadata,
                    c.configuration_json,
                    getattr(c, "serialized_schema", None),
                )
                got = api._get(c.id, include=["documents", "metadatas", "uris", "embeddings"], **place)
                records[key] = list(zip(got["ids"], got["documents"], got["metadatas"], got["uris"]))
                embeddings[key] = [float(x) for vector in got["embeddings"] for x in vector]
                found = api._get(c.id, where_document={"$contains": "note r1"}, **place)
                records[(*key, "by text")] = found["ids"]
    return settings, records, embeddings


def assert_same(old, new, rounded=()):
    before, after = contents(old), contents(new)
    assert after[:2] == before[:2]
    for key, numbers in before[2].items():
        assert after[2][key] == (pytest.approx(numbers, rel=1e-6) if key[2] in rounded else numbers)


def causes(folder, value=NAME, vector=VECTOR):
    report = es.scan(folder, values=[value], vectors=[vector] if vector else [])
    findings = [finding for result in report.results for finding in es.without_stale_copies(result.findings)]
    return {(f.kind, f.cause) for f in findings if f.cause != es.STRAY_MEMORY}


def erased(folder, count, later=0, way="delete"):
    """A store in which the person was written among `count` others, and then deleted."""
    with closing(es.Chroma(folder, {})) as store:
        collection = store.collection()
        add_person(collection)
        fill(collection, count)
        store.drop(es.KEPT) if way == "drop" else collection.delete(["her"])
        if later:
            collection.add([f"later{i}" for i in range(later)], vectors(later))
        assert store.compact()


def test_two_records(tmp_path):
    erased(tmp_path, 1)
    before = snapshot(tmp_path)
    assert causes(tmp_path) >= {("text", "chroma.log"), ("vector", "chroma.log")}
    assert (census(tmp_path), snapshot(tmp_path)) == ({"chroma.log": 1}, before)
    (person,) = es.scan(tmp_path, requests=[{"name": "Somebody Else"}]).results
    assert person.verdict == "inconclusive"  # the vector in the log may be theirs


@pytest.mark.parametrize("later", [0, 1100])
def test_a_synced_index_keeps_the_vector(tmp_path, later):
    erased(tmp_path, 1100, later)
    assert causes(tmp_path) >= {("vector", "chroma.hnsw"), ("index", "chroma.fts")}
    assert census(tmp_path) == {"chroma.hnsw": 1}


@pytest.mark.parametrize(("count", "counted"), [(1100, 1101), (3, 1)])
def test_a_dropped_collection_leaves_its_folder(tmp_path, count, counted):
    erased(tmp_path, count, way="drop")
    assert (("vector", "chroma.orphan") in causes(tmp_path)) == (count > 1000)
    assert census(tmp_path) == {"chroma.orphan": counted}


def test_a_record_that_was_never_deleted_gets_no_cause(tmp_path):
    with opened(tmp_path) as client:
        for name, count in (("in-log", 2), ("in-index", 30)):
            add_person(collection := new(client, name, sync_threshold=20))
            fill(collection, count).delete(["never written"])
    assert {cause for _, cause in causes(tmp_path)} == {None}
    assert census(tmp_path) == {}


def test_overwritten_and_ignored_writes_are_counted(tmp_path):
    with opened(tmp_path) as client:
        add_person(synced := new(client, "synced", sync_threshold=20))
        fill(synced, 30).update(["her"], vectors(1))
        collection = fill(new(client, "logged"), 3)
        collection.upsert(["r0"], vectors(1), documents=["anew"])
        collection.update(["nobody"], vectors(1), documents=["Ottilie Brandvold was never a record"])
    assert census(tmp_path) == {"chroma.log": 2, "chroma.hnsw": 1}
    assert causes(tmp_path, "Ottilie Brandvold") >= {("text", "chroma.log"), ("vector", "chroma.hnsw")}


def test_a_deleted_id_stays_in_the_index_until_its_next_sync(tmp_path):
    with opened(tmp_path) as client:
        (collection := new(client, "profiles", sync_threshold=20)).add([MAIL], vectors(1))
        fill(collection, 30).delete([MAIL])
    assert causes(tmp_path, MAIL, None) - {("text", "sqlite.free-space")} == {
        ("text", "chroma.hnsw"),
        ("text", "chroma.log"),
    }


def test_liveness_is_decided_for_each_store(tmp_path):
    erased(tmp_path / "store", 1)
    with opened(tmp_path / "backup") as client:
        add_person(new(client, "memories"))
    findings = es.scan(tmp_path, values=NAME).results[0].findings
    assert {f.cause for f in findings if f.file.startswith("store/")} >= {"chroma.log", "chroma.fts"}
    assert {f.cause for f in findings if f.file.startswith("backup/") and f.live} == {None}


def test_stray_memory_is_named(tmp_path):
    erased(tmp_path, 1)
    with open(next(tmp_path.glob("*/data_level0.bin")), "r+b") as index:
        index.seek(5000)
        index.write(b"Ottilie Brandvold")  # whether Chroma does so itself is chance
    findings = es.scan(tmp_path, values="Ottilie Brandvold").results[0].findings
    assert [finding.cause for finding in findings] == [es.STRAY_MEMORY]


def set_function(folder, name, function):
    ((text,),) = sql(folder, "SELECT config_json_str FROM collections WHERE name = ?", name)
    text = json.dumps({"vector_index": {"hnsw": {}}, **json.loads(text), "embedding_function": function})
    sql(folder, "UPDATE collections SET config_json_str = ? WHERE name = ?", text, name)


def write_every_shape(folder):
    import chromadb

    with opened(folder) as client:
        admin = client._admin_client
        admin.create_tenant("acme")
        for tenant, database in (
            ("acme", "crm"),
            ("acme", "unused"),
            ("acme", "gone"),
            (client.tenant, "more"),
        ):
            admin.create_database(database, tenant)
        for tenant, database in (("acme", "crm"), ("acme", "gone"), (client.tenant, "more")):
            client.set_tenant(tenant, database)
            add_person(collection := new(client, "memories", sync_threshold=20))
            fill(collection, 49).delete(["her"])
        admin.delete_database("gone", "acme")
        client.set_tenant(client.tenant, "default_database")
        add_person(cosine := new(client, "cosine", {"hnsw:space": "cosine", "owner": "support"}))
        fill(cosine, 2100).delete(where={"mail": MAIL})
        cosine.add(["zero"], [[0.0] * 32])
        add_person(inner := new(client, "inner", space="ip", max_neighbors=24, ef_search=17))
        inner.upsert(["her"], vectors(1), [{"mail": None, "kept": True, "score": 0.1}], ["replaced"])
        new(client, "files").add(
            ["a", "b\0ž'"], vectors(2), [None, {"k": 2**62}], uris=["file:///a", "s3://b"]
        )
        new(client, "never-written")
        fill(new(client, "emptied"), 2).delete(["r0", "r1"])
        for number in range(es.OPEN_INDEXES + 8):
            fill(new(client, f"user-{number}"), 2)
        if has_lists():
            schema = chromadb.Schema().delete_index(chromadb.StringInvertedIndexConfig(), key="private")
            schemed = client.create_collection("schemed", schema=schema, embedding_function=None)
            schemed.add(["a"], vectors(1), [{"private": "x", "tags": ["b", "a", "b"], "n": [2, 1]}], ["note"])
        add_person(new(client, "visitors", {"owner": NAME}), **({"contacts": [MAIL]} if has_lists() else {}))
        client.delete_collection("visitors")
    set_function(folder, "user-0", KEYED_FUNCTION)
    set_function(folder, "user-1", UNKNOWN_FUNCTION)
    sql(folder, "CREATE TABLE ours AS SELECT 'the application keeps this here'")
    sql(folder, "PRAGMA journal_mode = WAL")


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    top = tmp_path_factory.mktemp("shapes")
    source, dest = top / "source", top / "dest"
    write_every_shape(source / "store")
    segment = next(source.glob("store/*/header.bin")).parent.name
    foreign = ["store.json", "store/notes.txt", f"store/{uuid.uuid4()}/upload.txt", f"store/{segment}/readme"]
    for name in foreign:
        (source / name).parent.mkdir(exist_ok=True)
        (source / name).write_text(name)
    (source / "store").chmod(0o700)
    (top / "link").symlink_to(source)
    before = snapshot(source)
    report = es.clean(top / "link", dest, values=[NAME, MAIL])
    assert (report.exit_code, snapshot(source)) == (0, before), report.render()
    return source, dest, foreign


def test_clean_keeps_every_tenant_collection_setting_and_record(shapes):
    source, dest, _ = shapes
    assert_same(source / "store", dest / "store", rounded=["cosine"])
    for query in ("SELECT * FROM collections", "SELECT * FROM ours", "PRAGMA journal_mode"):
        assert sql(dest / "store", query) == sql(source / "store", query)


def test_clean_keeps_other_files_and_the_mode(shapes):
    _, dest, foreign = shapes
    assert [(dest / name).read_text() for name in foreign] == foreign
    assert stat.S_IMODE((dest / "store").stat().st_mode) == 0o700
    assert {path.name for path in dest.iterdir()} == {"store", "store.json"}


def test_clean_removes_all_that_the_census_counts(shapes):
    source, dest, _ = shapes
    assert set(census(source)) == {"chroma.log", "chroma.hnsw", "chroma.orphan", "chroma.ownerless"}
    assert (("text", "chroma.ownerless") in causes(source, MAIL)) == has_lists()
    assert census(dest) == {}
    assert es.scan(dest, vectors=[VECTOR], control="note r48")


def test_a_cleaned_store_can_be_searched_and_written(shapes, tmp_path):
    folder = shutil.copytree(shapes[1] / "store", tmp_path / "store")
    for id in ("first", "second"):
        with opened(folder) as client:
            collection = client.get_collection("cosine", embedding_function=None)
            known = collection.get(["r7"], include=["embeddings"])["embeddings"]
            assert collection.query(known, n_results=1, where={"n": {"$lt": 9}})["ids"] == [["r7"]]
            collection.add([id], vectors(1), [{"kind": "firm"}])
            assert collection.get(["first"])["metadatas"] == [{"kind": "firm"}]  # it inherits no list


def test_a_write_that_is_only_in_the_log_is_kept(tmp_path):
    """As after a crash: the log took the writes, and no segment has applied them."""
    source = tmp_path / "source"
    erased(source, 2)
    for table in ("embedding_fulltext_search", "embedding_metadata", "embeddings", "max_seq_id"):
        sql(source, f"DELETE FROM {table}")
    assert census(source) == {"chroma.log": 1}
    assert es.clean(source, tmp_path / "dest", values=NAME).exit_code == 0
    with opened(tmp_path / "dest") as client:
        assert client.get_collection(es.KEPT).get()["documents"] == ["note r0", "note r1"]


def old_store(folder):
    """chromadb 0.4.24 wrote it: 45 records and one delete, and a collection that was dropped."""
    with tarfile.open(ROOT / "tests/stored/chroma-0.4.24.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "chroma"


def test_a_store_of_version_0_4_is_explained(tmp_path):
    old_store(tmp_path)
    assert causes(tmp_path, "Tobiah Quennell", None) == {("text", None)}
    assert causes(tmp_path, "Ysolde Marchetti", None) >= {
        ("text", "chroma.log"),
        ("text", "chroma.ownerless"),
    }
    assert causes(tmp_path, "wilhelmina.osk@example.org", None) == {("text", "chroma.ownerless")}
    assert census(tmp_path) == {"chroma.log": 1, "chroma.hnsw": 1, "chroma.ownerless": 2}


def test_a_store_of_version_0_4_is_vacuumed_and_cleaned_once_it_was_opened(tmp_path):
    folder = old_store(tmp_path / "source")
    es.Chroma(folder, {}).close()  # the client that migrates it may panic on its own old view of the schema
    with closing(es.Chroma(folder, {})) as store:
        assert store.client.get_collection("kept").count() == 44
        assert store.compact()
    assert len(sql(folder, "SELECT 1 FROM embeddings_queue")) < 10  # a plain VACUUM leaves all 46
    gone = ["Ysolde Marchetti", "Ottilie Brandvold", "wilhelmina.osk@example.org"]
    assert es.clean(folder.parent, tmp_path / "dest", values=gone).exit_code == 0
    assert_same(folder, tmp_path / "dest/chroma")


def test_stores_without_a_safe_remedy_are_copied_unchanged(tmp_path):
    source = old_store(tmp_path / "source").parent
    for name in ("newer", "lost-vectors", "bare-index"):
        erased(source / name, 2)
    sql(source / "newer", "INSERT INTO migrations VALUES ('sysdb', 99, '', '', '')")
    sql(source / "lost-vectors", "DELETE FROM embeddings_queue")
    (source / "bare-index/chroma.sqlite3").unlink()
    report = es.clean(source, tmp_path / "dest")
    reasons = {unit.path: unit.notes[0] for unit in report.stores if unit.state == es.UNCHANGED}
    assert "would migrate it" in reasons["chroma"]
    assert "a newer chromadb" in reasons["newer"]
    assert "without its chroma.sqlite3" in reasons["bare-index"]
    assert "lost-vectors" in reasons
    assert report.exit_code == 3
    copied = {
        path.relative_to(tmp_path / "dest"): data for path, (data, _) in snapshot(tmp_path / "dest").items()
    }
    assert copied == {path.relative_to(source): data for path, (data, _) in snapshot(source).items()}


@pytest.mark.parametrize("sabotage", ["vector", "document"])
def test_the_proof_notices_a_loss(tmp_path, sabotage):
    erased(folder := tmp_path / "store", 3)
    (work := tmp_path / "work").mkdir()
    store, job = es.ChromaStore(folder), es.Cleaning(work)
    before = es.digests(store.survivors(job))
    for step in store.steps():
        list(step(job) or ())
    assert es.digests(store.survivors(job)) == before
    with opened(folder) as client:
        collection = client.get_collection(es.KEPT)
        kept = collection.get(["r1"], include=["embeddings"])["embeddings"]
        collection.update(["r1"], *([kept * 1.00001] if sabotage == "vector" else [kept, None, ["other"]]))
    assert es.digests(store.survivors(job)) != before


def test_a_version_before_1_0_is_too_old(monkeypatch):
    monkeypatch.setattr(es.Chroma, "version", classmethod(lambda _: "0.6.3"))
    with pytest.raises(es.StepFailed, match=r"too old: needs version 1\.0"):
        es.Chroma.load()
    with pytest.raises(es.CannotClean, match="too old"):
        es.check_library(es.Chroma)


def random_history(client, rng, written):
    """Returns the model: collection -> id -> (text, vector)."""
    model = {}
    for _ in range(70):
        name, way = (
            f"col-{rng.randrange(3)}",
            rng.choices(["add", "upsert", "update", "delete", "drop"], [4, 4, 3, 4, 1])[0],
        )
        if name not in model:
            model[name] = {}
            new(client, name, sync_threshold=rng.choice([2, 7, 1000]))
        collection, records = client.get_collection(name, embedding_function=None), model[name]
        ids = [f"r{i}" for i in rng.sample(range(20), rng.randint(1, 4))]
        if way == "drop":
            client.delete_collection(name)
            del model[name]
        elif way == "delete":
            collection.delete(ids)
            model[name] = {id: record for id, record in records.items() if id not in ids}
        else:
            fresh = [("".join(rng.choices("bcdfghjklmnpqrstvwxz", k=20)), v) for v in vectors(len(ids), rng)]
            texts = [text for text, _ in fresh]
            getattr(collection, way)(ids, [v for _, v in fresh], [{"t": text} for text in texts], texts)
            records.update(
                (id, r) for id, r in zip(ids, fresh) if way != ("add" if id in records else "update")
            )
            written += fresh
    return model


@pytest.mark.parametrize("seed", [1, 2])
def test_clean_agrees_with_a_model(tmp_path, seed):
    written = []
    with opened(tmp_path / "source") as client:
        model = random_history(client, random.Random(seed), written)
    gone = [record for record in written if not any(record in records.values() for records in model.values())]
    assert es.clean(tmp_path / "source", tmp_path / "dest").exit_code == 0
    assert es.scan(tmp_path / "dest", values=[text for text, _ in gone], vectors=[v for _, v in gone])
    with opened(tmp_path / "dest") as client:
        assert {collection.name for collection in client.list_collections()} == set(model)
        for name, records in model.items():
            got = client.get_collection(name).get(include=["documents", "metadatas", "embeddings"])
            assert sorted(got["ids"]) == sorted(records)
            for id, text, fields, vector in zip(
                got["ids"], got["documents"], got["metadatas"], got["embeddings"]
            ):
                assert (text, fields) == (records[id][0], {"t": text})
                assert es.float32(vector) == es.float32(records[id][1])


def test_an_aged_store_shows_the_list_metadata():
    (result,) = es.selfcheck("chroma", scenario="aged", delete="drop", purge=True).results
    lists = {f.cause for f in result.findings if f.table == "embedding_metadata_array" and f.live}
    assert lists == ({"chroma.ownerless"} if has_lists() else set())
    assert (result.verdict, result.after_purge) == ("PRESENT", "absent")


def test_a_write_in_the_log_that_chroma_does_not_apply_is_not_dropped(tmp_path):
    erased(folder := tmp_path / "store", 3)
    columns = "operation, {}, id, vector, encoding, metadata"
    elsewhere = columns.format("replace(topic, '://', '://other-')")
    copy = f"SELECT {elsewhere} FROM embeddings_queue LIMIT 1"
    sql(folder, f"INSERT INTO embeddings_queue({columns.format('topic')}) {copy}")
    with pytest.raises(es.CannotClean, match="does not apply"):
        list(es.live_vectors(folder))


@pytest.mark.parametrize("at, data", [(0, b"\2"), (28, bytes(8))], ids=["version", "size of an element"])
def test_an_index_with_an_unknown_header_has_no_census(tmp_path, at, data):
    erased(tmp_path, 3)
    (header,) = tmp_path.glob("*/header.bin")
    header.write_bytes(header.read_bytes()[:at] + data + header.read_bytes()[at + len(data) :])
    assert "not counted" in es.scan(tmp_path, requests=[{"name": "Never Stored"}]).results[0].problems[-1]


@pytest.mark.parametrize("lost, state", [(True, "unchanged"), (False, "cleaned")])
def test_indexes_beside_a_new_database_are_not_those_of_deleted_collections(tmp_path, lost, state):
    def with_client(code):
        start = "import chromadb, sys; client = chromadb.PersistentClient(sys.argv[1]); "
        subprocess.run([sys.executable, "-c", start + code, tmp_path / "old"], check=True)

    with_client("client.create_collection('abc').add([*map(str, range(1100))], [[1.0, 2.0]] * 1100)")
    (index,) = tmp_path.glob("old/*/data_level0.bin")
    if lost:
        (tmp_path / "old/chroma.sqlite3").unlink()
    new = "new = client.create_collection('abc'); [new.add(str(n), [1.0, n]) for n in range(30)]"
    with_client(new if lost else f"client.delete_collection('abc'); {new}")
    (store,) = es.clean(tmp_path / "old", tmp_path / "new").stores
    assert (store.state, (tmp_path / "new" / index.parent.name).exists()) == (state, lost)
    assert (index.parent.name if lost else "deleted collections") in " ".join(store.notes)
