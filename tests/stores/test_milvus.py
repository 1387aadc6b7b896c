"""Milvus Lite."""

import contextlib
import random
import shutil

import pytest
from small_stores import cleaned, parts_lost, vector_of
from support import NAME, census, need, verdict

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


@contextlib.contextmanager
def client_of(folder):
    pymilvus = pytest.importorskip("pymilvus")
    from milvus_lite.server_manager import server_manager_instance

    folder.mkdir(exist_ok=True)
    client = pymilvus.MilvusClient(str(folder / "memory.db"))
    yield client
    client.close()
    server_manager_instance.release_server(str(folder / "memory.db"))


def test_the_self_check():
    need("milvus-lite")
    results = es.selfcheck("milvus-lite").results
    results += es.selfcheck("milvus-lite", scenario="aged", purge=True).results
    for result in results:
        assert {(f.file.rpartition(".")[2], f.cause) for f in result.findings} == {
            ("parquet", "milvus-lite.segment"),
            ("idx", "milvus-lite.segment"),
        }
    assert results[-1].after_purge == "absent"


def test_random_changes_then_clean_keep_what_a_model_keeps(tmp_path):
    rng, model, ended = random.Random(4), {}, []

    def row(id, text):
        return {"id": id, "vector": [rng.randrange(-99, 99) / 64 for _ in range(32)], "text": text}

    with client_of(tmp_path / "old") as client:
        client.create_collection("notes", 32, metric_type="L2")
        client.create_partition("notes", "odd")
        for step in range(3):  # a fourth segment would start a merge
            for id in rng.sample(range(30), 12):
                ended += [model.pop(id)] if id in model else []
                model[id] = row(id, f"written {step} for {id} {rng.getrandbits(40):x}")
                client.upsert("notes", [model[id]], partition_name="odd" if id % 2 else "_default")
            for id in rng.sample(sorted(model), 4):
                client.delete("notes", ids=[id])
                ended.append(model.pop(id))
            client.flush("notes")
        client.insert("notes", [row(99, NAME)])
        client.delete("notes", ids=[99])

    assert 0 < census(tmp_path / "old")["milvus-lite.segment"] <= len(ended) + 1
    assert (
        es.clean(tmp_path / "old", tmp_path / "new", values=[NAME, *(r["text"] for r in ended)]).exit_code
        == 0
    )
    assert {verdict(tmp_path / "new", r["vector"]) for r in ended[:4]} == {"absent"}
    with client_of(tmp_path / "new") as client:
        client.load_collection("notes")
        rows = client.query("notes", "id >= 0", ["text", "vector"])
        assert {r["id"]: {**r, "vector": list(r["vector"])} for r in rows} == model
        odd = client.query("notes", "id >= 0", partition_names=["odd"])
        assert {r["id"] for r in odd} == {id for id in model if id % 2}
        assert client.search("notes", [model[min(model)]["vector"]], limit=1)[0][0]["id"] == min(model)


def test_a_version_that_is_too_old_is_named(tmp_path, monkeypatch):
    need("milvus-lite")
    (tmp_path / "milvus_lite-2.5.1.dist-info").mkdir()
    (tmp_path / "milvus_lite-2.5.1.dist-info/METADATA").write_text("Name: milvus-lite\nVersion: 2.5.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    (result,) = es.selfcheck("milvus-lite", scenario="quiet").results
    assert (result.verdict, result.problems) == ("error", ["import: too old: needs version 3 or later"])


def test_a_row_that_was_replaced_only_in_the_log_is_counted(tmp_path):
    with client_of(tmp_path / "live") as client:
        client.create_collection("notes", 32)
        client.create_partition("notes", "other")
        client.insert("notes", [{"id": id, "vector": vector_of(id)} for id in (1, 2)])
        client.flush("notes")
        client.upsert("notes", [{"id": 1, "vector": vector_of("anonymous")}])
        client.insert("notes", [{"id": 2, "vector": vector_of("namesake")}], partition_name="other")
        shutil.copytree(tmp_path / "live", tmp_path / "old", ignore=shutil.ignore_patterns("*.tmp"))
    assert census(tmp_path / "old") == {"milvus-lite.segment": 1}
    assert es.scan(tmp_path / "old", requests=[{"name": NAME}]).results[0].verdict == "inconclusive"
    new = cleaned(tmp_path / "old")
    assert [verdict(new, vector_of(n)) for n in (1, 2, "namesake")] == ["absent", "PRESENT", "PRESENT"]


def notes_in(folder):
    with client_of(folder) as client:
        client.create_collection("notes", 32)
        client.create_partition("notes", "empty")
        client.insert("notes", [{"id": id, "vector": vector_of(id)} for id in (1, 2)])
        client.flush("notes")
    return next(folder.rglob("schema.json")).parent


def test_the_proof_notices_a_loss(tmp_path):
    store = es.MilvusCollection(notes_in(tmp_path / "old"))

    def lose(method, *arguments):
        def loss():
            with client_of(tmp_path / "old") as client:
                client.release_collection("notes")
                getattr(client, method)("notes", *arguments)

        return loss

    losses = lose("delete", [1]), lose("drop_partition", "empty"), lose("drop_index", "vector")
    assert parts_lost(store, tmp_path, *losses) == [{"rows"}, {"partitions"}, {"indexes"}]


def test_a_collection_with_a_snapshot_is_left(tmp_path):
    root = notes_in(tmp_path / "old")
    (root / "snapshots/metadata").mkdir(parents=True)
    (root / "snapshots/metadata/monday.json").write_text("{}")
    with pytest.raises(es.CannotClean, match="snapshot"):
        es.MilvusCollection(root).check_cleanable()


def test_a_segment_that_lost_every_row_goes_with_its_index(tmp_path):
    notes_in(tmp_path / "old")
    with client_of(tmp_path / "old") as client:
        client.load_collection("notes")
        client.insert("notes", [{"id": 3, "vector": vector_of(3), "text": NAME}])
        client.flush("notes")
    with client_of(tmp_path / "old") as client:
        client.load_collection("notes")
        client.delete("notes", ids=[3])
    assert len(list(tmp_path.rglob("*.idx"))) == 2
    with client_of(cleaned(tmp_path / "old", values=NAME, vectors=[vector_of(3)])) as client:
        client.load_collection("notes")
        assert sorted(row["id"] for row in client.query("notes", "id >= 0")) == [1, 2]
    assert not list(tmp_path.glob("old.clean/**/delta/*"))  # a key may be an e-mail address


def test_a_collection_that_lost_its_manifest_keeps_its_rows(tmp_path):
    root = notes_in(tmp_path / "old")
    for manifest in root.glob("manifest.json*"):
        manifest.unlink()
    assert (
        len(list(cleaned(tmp_path / "old", 3).rglob("*.parquet"))) == len(list(root.rglob("*.parquet"))) > 0
    )
