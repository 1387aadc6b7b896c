"""Qdrant Edge: the self-check, the census and the remedy."""

import json
import random
import subprocess
import sys
import uuid

import pytest
from shards import Shard, contents, library, note, person, plain, vector
from small_stores import parts_lost
from support import census, need, run

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


def counts(folder):
    return {finding.where: finding.count for finding in es.scan(folder).results[0].findings}


def cleaned(folder, **how):
    report = es.clean(folder, folder.with_name("new"), **how)
    return report, folder.with_name("new")


@pytest.mark.parametrize(
    "how",
    [
        {"scenario": "busy"},
        {"scenario": "aged"},
        {"scenario": "quiet", "delete": "subject"},
        {"scenario": "quiet", "delete": "overwrite"},
        {"scenario": "quiet", "options": {"qdrant-edge.dimensions": 1536, "qdrant-edge.text_length": 20_000}},
    ],
    ids=str,
)
def test_the_self_check_and_its_remedy(how):
    need("qdrant-edge")
    (result,) = es.selfcheck("qdrant-edge", purge=True, **how).results
    assert (result.after_delete, result.verdict, result.after_purge) == ("PRESENT", "PRESENT", "absent")
    assert {(f.cause, f.kind) for f in result.findings} >= {("qdrant.wal", "text"), ("qdrant.wal", "vector")}
    assert {f.cause for f in result.findings} == {"qdrant.wal", "qdrant.segment"}
    assert any("payload_index" in f.file for f in result.findings) == (how["scenario"] == "aged")
    assert "not the server itself" in result.notes[0]


def test_low_thresholds_clean_the_segment_but_not_its_wal():
    need("qdrant-edge")
    options = {"qdrant-edge.deleted_threshold": 0.0001, "qdrant-edge.vacuum_min_vector_number": 100}
    (result,) = es.selfcheck("qdrant-edge", scenario="busy", options=options).results
    assert {finding.cause for finding in result.findings} == {"qdrant.wal"}


@pytest.mark.parametrize("threshold", [None, 1])
def test_the_census(tmp_path, threshold):
    with Shard(tmp_path, wal=True, indexing_threshold=threshold) as shard:
        people = shard.add(random.Random(1), range(40))
        shard.shard.optimize()
        assert counts(tmp_path) == {}
        shard.delete_points([3, 4])
        shard.delete_points([20])
    found = counts(tmp_path)
    assert (found["deleted Qdrant points"], found["freed Qdrant payloads"]) == (3, 3)
    assert found["deletes and updates in the Qdrant WAL"] == 2
    gone, kept = es.scan(tmp_path, values=[people[3][1], people[5][1]]).results
    assert {finding.cause for finding in gone.findings} == {"qdrant.wal", "qdrant.segment"}
    assert {finding.cause for finding in kept.findings} == {None}


@pytest.mark.parametrize("threshold", [None, 1])
def test_the_census_counts_a_vector_that_was_deleted_from_a_live_point(tmp_path, threshold):
    """Also after its segment was rebuilt. Points that never had that vector do not count."""
    rng, edge = random.Random(2), library()
    vectors = dict.fromkeys(["text", "face"], edge.EdgeVectorParams(32, edge.Distance.Cosine))
    with Shard(tmp_path / "old", vectors=vectors, indexing_threshold=threshold) as shard:
        names = [["text", "face"]] * 2 + [["text"]] * 30
        shard.upsert_points([edge.Point(n, {k: vector(rng, 32) for k in ks}) for n, ks in enumerate(names)])
        shard.delete_vectors([1], ["face"])
        shard.shard.optimize()
        shard.create_dense_vector("later", 8, edge.Distance.Dot)
    assert es.scan(tmp_path / "old").results[0].problems == []
    assert counts(tmp_path / "old") == {"deleted Qdrant vectors": 1}
    assert cleaned(tmp_path / "old")[0].exit_code == 0


def rich_shard(path, rng):
    edge = library()
    dense, types = edge.EdgeVectorParams, edge.VectorStorageDatatype
    vectors = {
        "text": dense(32, edge.Distance.Dot, hnsw_config=edge.HnswIndexConfig(8, 50, 10)),
        "half": dense(8, edge.Distance.Cosine, datatype=types.Float16),
        "tokens": dense(
            4, edge.Distance.Dot, multivector_config=edge.MultiVectorConfig(edge.MultiVectorComparator.MaxSim)
        ),
    }
    sparse = {"words": edge.EdgeSparseVectorParams(modifier=edge.Modifier.Idf)}
    return Shard(path, vectors=vectors, sparse=sparse, wal=rng.random() < 0.7, indexing_threshold=1)


class Model:
    """Random operations on a shard, and on a dict."""

    def __init__(self, shard, rng):
        self.shard, self.rng, self.edge = shard, rng, shard.edge
        self.points, self.indexes, self.mails = {}, set(), []

    def payload(self):
        name, mail = person(self.rng)
        self.mails.append(mail)
        odd = {
            "big": 2**63 + 5,
            "whole": 1.0,
            "none": None,
            "nested": [{"é": []}],
            "count": self.rng.randrange(9),
        }
        return {"text": note(self.rng, self.rng.choice([10, 3000]), name, mail), "user": name, **odd}

    def vectors(self):
        def exact(size):
            return [self.rng.randrange(-999, 999) / 256 for _ in range(size)]

        every = {
            "text": exact(32),
            "half": [0.5, -0.5, 0.0, 0.5, 0.0, 0.0, 0.0, self.rng.choice([0.5, -0.5])],
            "tokens": [exact(4) for _ in range(self.rng.randint(1, 3))],
            "words": self.edge.SparseVector(sorted(self.rng.sample(range(9999), 3)), exact(3)),
        }
        return {name: one for name, one in every.items() if self.rng.random() < 0.8}

    def write(self, id=None):
        id = (
            self.rng.choice([self.rng.getrandbits(60), str(uuid.UUID(int=self.rng.getrandbits(128)))])
            if id is None
            else id
        )
        vectors, payload = self.vectors(), self.payload()
        self.shard.upsert_points([self.edge.Point(id, vectors, payload)])
        self.points[id] = (plain(vectors), payload)

    def delete(self, id):
        self.shard.delete_points([id])
        del self.points[id]

    def update(self, id):
        self.shard.set_payload([id], change := {"text": self.payload()["text"]})
        self.points[id][1].update(change)

    def clear(self, id):
        self.shard.clear_payload([id])
        self.points[id][1].clear()

    def drop_vector(self, id):
        self.shard.delete_vectors([id], [name := self.rng.choice(["text", "tokens", "words"])])
        self.points[id][0].pop(name, None)

    def switch_index(self, _):
        edge = self.edge
        kinds = {
            "text": edge.TextIndexParams(phrase_matching=True, min_token_len=3),
            "user": edge.KeywordIndexParams(is_tenant=True),
            "count": edge.PayloadSchemaType.Integer,
        }
        field = self.rng.choice(sorted(kinds))
        self.shard.delete_field_index(field) if field in self.indexes else self.shard.create_field_index(
            field, kinds[field]
        )
        self.indexes ^= {field}

    def run(self, steps):
        changes = [
            self.write,
            self.delete,
            self.delete,
            self.update,
            self.clear,
            self.drop_vector,
            self.switch_index,
        ]
        for step in range(steps):
            self.shard.flushes = step % 8 == 0
            self.write()
            self.rng.choice(changes)(self.rng.choice(list(self.points)))
            if step == steps // 2:
                self.shard.shard.optimize()


@pytest.mark.parametrize("seed", range(2))
def test_clean_keeps_what_a_model_keeps_and_nothing_else(tmp_path, seed):
    rng, old = random.Random(seed), tmp_path / "old"
    with rich_shard(old / "memory", rng) as shard:
        model = Model(shard, rng)
        model.run(40)
    (old / "memory/notes.txt").write_text("the user's own file")
    gone = [mail for mail in model.mails if mail not in repr(model.points)]
    report, new = cleaned(old, values=gone)
    assert (report.exit_code, census(new)) == (0, {})
    assert len(gone) > 5 and census(old)["qdrant.segment"]
    points, indexes = contents(new / "memory")
    assert (points, set(indexes)) == (model.points, model.indexes)
    assert (points, indexes) == contents(old / "memory")
    assert (new / "memory/notes.txt").exists()
    assert json.loads((new / "memory/edge_config.json").read_text()) == json.loads(
        (old / "memory/edge_config.json").read_text()
    )


def test_clean_keeps_long_embeddings_and_builds_their_index_again(tmp_path):
    rng, edge = random.Random(3), library()
    quantised = edge.ScalarQuantizationConfig(edge.ScalarType.Int8)
    with Shard(tmp_path / "old", size=1536, wal=True, quantised=quantised, indexing_threshold=1) as shard:
        people = shard.add(rng, range(300), 2000)
        shard.shard.optimize()
        shard.delete_points([7])
    report, new = cleaned(tmp_path / "old", values=people[7])
    assert (report.exit_code, contents(new)) == (0, contents(tmp_path / "old"))
    configs = [
        json.loads(path.read_text())["config"]["vector_data"][""]
        for path in new.glob("segments/*/segment.json")
    ]
    assert any(config["index"]["type"] == "hnsw" and config["quantization_config"] for config in configs)


def test_clean_keeps_writes_that_only_the_log_has(tmp_path):
    with Shard(tmp_path / "old", wal=True) as shard:
        shard.add(random.Random(4), range(3))
    code = (
        "import os, sys, qdrant_edge as e; s = e.EdgeShard.load(sys.argv[1]); o = e.UpdateOperation;"
        "s.update(o.upsert_points([e.Point(9, [1.0] * 32, {'late': 1})]));"
        "s.update(o.delete_points([1])); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "old"], check=True)
    report, new = cleaned(tmp_path / "old")
    assert (report.exit_code, set(contents(new)[0])) == (0, {0, 2, 9})


@pytest.mark.parametrize(
    "file, reason", [("replica_state.json", "server's shard"), ("segments/notes.txt", "not Qdrant's")]
)
def test_a_shard_that_is_not_for_us_to_rewrite_is_copied_unchanged(tmp_path, file, reason):
    with Shard(tmp_path / "old") as shard:
        people = shard.add(random.Random(5), range(3))
        shard.delete_points([1])
    (tmp_path / "old" / file).write_text("{}")
    report, new = cleaned(tmp_path / "old")
    assert (report.written, report.stores[0].state) == (True, "unchanged")
    assert reason in report.stores[0].notes[0]
    assert counts(new) == counts(tmp_path / "old")
    advice = " ".join(run("scan", new, "--value", people[1][1]).stdout.split())
    assert ("copy the points to a new collection" in advice) == ("server" in reason)


@pytest.mark.parametrize("lost", ["version.info", "*.versions", "vector_storage*/vectors/status.dat"])
def test_a_segment_that_the_library_would_delete_is_not_lost(tmp_path, lost):
    with Shard(tmp_path / "old") as shard:
        people = shard.add(random.Random(7), range(3))
    next(tmp_path.glob(f"old/segments/*/{lost}")).unlink()
    report, _ = cleaned(tmp_path / "old", values=people[0][1])
    assert (report.stores[0].state, report.results[0].verdict) == ("unchanged", "PRESENT")


def test_a_shard_that_was_never_optimised(tmp_path):
    """Its copy gets an index, from which the library derives a setting that the original lacks."""
    with Shard(tmp_path / "old", indexing_threshold=1, prevent_unoptimized=True) as shard:
        shard.add(random.Random(6), range(60))
    report, new = cleaned(tmp_path / "old")
    assert (new / "edge_config.json").read_bytes() == (tmp_path / "old/edge_config.json").read_bytes()
    assert (report.exit_code, contents(new)) == (0, contents(tmp_path / "old"))


def test_the_proof_notices_a_loss(tmp_path, monkeypatch):
    with Shard(folder := tmp_path / "old") as shard:
        shard.add(random.Random(8), range(3))
        shard.create_field_index("text", library().PayloadSchemaType.Keyword)

    def lose(operation, argument):
        def loss():
            with es.open_shard(folder) as shard:
                shard.update(getattr(library().UpdateOperation, operation)(argument))

        return loss

    def change_the_settings():
        with open(folder / "edge_config.json", "a") as file:
            file.write(" ")

    store, losses = es.QdrantShard(folder), [lose("delete_points", [1]), lose("delete_field_index", "text")]
    lost = parts_lost(store, tmp_path, *losses, change_the_settings)
    assert lost == [{"points"}, {"payload indexes"}, {"settings"}]
    monkeypatch.setattr(es, "point_pages", lambda _: [])
    with pytest.raises(es.CannotClean, match="does not list"):
        parts_lost(store, tmp_path)
