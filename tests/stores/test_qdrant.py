"""The local mode of qdrant-client, on the real library."""

import random
import shutil
import sqlite3
from contextlib import closing

import pytest
from small_stores import causes, cleaned, trials, vector_of
from support import NAME, census, need

import erasure_selfcheck as es

pytestmark = [pytest.mark.libraries, pytest.mark.september]


@pytest.fixture
def models(monkeypatch):
    """Its databases do not zero what they free, whatever this SQLite's default."""
    need("qdrant-local")
    from qdrant_client import models

    def connect(*arguments, real=sqlite3.connect, **how):
        db = real(*arguments, **how)
        db.executescript("PRAGMA secure_delete = OFF; PRAGMA synchronous = OFF")
        return db

    monkeypatch.setattr(sqlite3, "connect", connect)
    return models


def opened(folder):
    from qdrant_client import QdrantClient

    return closing(QdrantClient(path=str(folder)))


def state(folder):
    with opened(folder) as client:
        names = [collection.name for collection in client.get_collections().collections]
        points = {name: client.scroll(name, limit=9999, with_vectors=True)[0] for name in names}
        return points, [client.get_collection(name) for name in names], client.get_aliases()


def create(client, models, name):
    several = models.MultiVectorConfig(comparator="max_sim")
    vectors = {
        "text": models.VectorParams(size=32, distance="Cosine"),
        "image": models.VectorParams(size=32, distance="Dot"),
        "tokens": models.VectorParams(size=32, distance="Dot", multivector_config=several),
    }
    client.create_collection(name, vectors, {"words": models.SparseVectorParams(modifier="idf")})


def point(models, id, text):
    words = models.SparseVector(indices=[3, 70], values=[0.5, len(text)])
    vectors = {"text": vector_of(text), "image": vector_of(text + "i"), "tokens": [vector_of(text + "t")] * 2}
    return models.PointStruct(id=id, vector={**vectors, "words": words}, payload={"of": [{"text": text}]})


def test_aged_shows_the_point_that_returns(models):
    result = trials("qdrant-local", "aged", "id")["id"]
    if result.version != "1.18.0":
        assert (result.verdict, result.api_returns) == ("absent", [])
        return
    assert {f.cause for f in result.findings} - {"sqlite.free-space"} == {"qdrant.returns"}
    assert ("query" in result.api_returns, result.after_purge) == (True, "absent")
    assert "delete again" in result.remedy["code"]


@pytest.mark.parametrize("seed", range(3))
def test_random_use_against_a_model(tmp_path, models, seed):
    rng, source, live, texts = random.Random(seed), tmp_path / "data", {}, []
    ids = [*range(12), *(f"00000000-0000-4000-a000-{n:012}" for n in range(6))]
    for _ in range(3):
        with opened(source) as client:
            for action in rng.choices(
                ["write", "payload", "vector", "delete", "drop"], [24, 4, 4, 9, 1], k=50
            ):
                name, id = rng.choice(["notes", "notes_entities", "ü files"]), rng.choice(ids)
                if name not in live:
                    create(client, models, name)
                    alias = models.CreateAlias(collection_name=name, alias_name=f"{name} now")
                    client.update_collection_aliases([models.CreateAliasOperation(create_alias=alias)])
                    live[name] = {}
                texts.append(text := "".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=20)))
                if action == "drop":
                    client.delete_collection(name)
                    del live[name]
                elif action == "write" or id not in live[name]:
                    client.upsert(f"{name} now", [point(models, id, text)])
                    live[name][id] = text
                elif action == "payload":
                    client.overwrite_payload(name, {"of": [{"text": text}]}, [id])
                    live[name][id] = text
                elif action == "vector":
                    client.delete_vectors(name, [rng.choice(["image", "words"])], [id])
                else:
                    client.delete(name, [id])
                    del live[name][id]
    gone = set(texts).difference(*(points.values() for points in live.values()))
    after = state(cleaned(source, users=["someone"], values=sorted(gone)))
    assert after == state(source)
    assert {name: {p.id: p.payload["of"][0]["text"] for p in ps} for name, ps in after[0].items()} == live


@pytest.mark.parametrize("width", [32, 384, 1536])
def test_a_deleted_vector_without_text_is_counted_and_a_moved_one_is_not(tmp_path, models, width):
    rng, source, person = random.Random(width), tmp_path / "data", [{"name": NAME}]
    points = [models.PointStruct(id=n, vector=[rng.gauss(0, 1) for _ in range(width)]) for n in range(60)]
    with opened(source) as client:
        client.create_collection("notes", models.VectorParams(size=width, distance="Dot"))
        client.upsert("notes", points + points[::3])
        assert census(source) == {}
        client.delete("notes", [31, 32, 33])
    assert census(source).keys() == {"sqlite.free-space"}
    assert es.scan(source, requests=person).results[0].verdict == "inconclusive"
    assert state(cleaned(source, requests=person, vectors=[points[31].vector])) == state(source)


def test_a_folder_that_no_collection_owns_is_left_to_the_user(tmp_path, models):
    with opened(source := tmp_path / "data") as client:
        create(client, models, "notes")
        client.upsert("notes", [point(models, 1, NAME), point(models, 2, "another")])
        assert causes(source, NAME) == [{None}]
        shutil.copytree(source / "collection/notes", source / "collection/notes.bak")
        client.delete("notes", [1])
    assert causes(source, NAME) == [{"qdrant.orphan"}]
    dest = cleaned(source, 1)
    assert census(dest) == {"qdrant.orphan": 2}
    shutil.rmtree(dest / "collection/notes.bak")  # as advised
    assert (causes(dest, NAME), state(dest)) == ([set()], state(source))


def test_points_that_only_resemble_mem0s_stay(tmp_path, models):
    payloads = {
        "coupons": [{"user_id": "u1", "hash": "x", "expiration_date": "2001-01-01"}, {"text": "imported"}],
        "coupons_entities": [
            {"data": "Ines", "entity_type": "PROPER", "linked_memory_ids": [1]},
            {"data": "Rune", "entity_type": "PROPER", "linked_memory_ids": "none"},
            {"name": "Rune", "entity_type": "person", "linked_memory_ids": ["kept elsewhere"]},
        ],
    }
    with opened(source := tmp_path / "data") as client:
        for name, rows in payloads.items():
            client.create_collection(name, models.VectorParams(size=1, distance="Dot"))
            client.upsert(
                name, models.Batch(ids=[*range(len(rows))], vectors=[[1]] * len(rows), payloads=rows)
            )
    assert state(cleaned(source, users=["u1"])) == state(source)


def test_a_write_that_was_cut_off_leaves_the_entities_uncounted(tmp_path, models):
    with opened(source := tmp_path / "data") as client:
        for name in ("notes", "notes_entities"):
            create(client, models, name)
    (source / "collection/notes_entities/storage.sqlite-journal").write_bytes(bytes(512))
    (result,) = es.scan(source, requests=[{"name": NAME}]).results
    assert (result.verdict, "not counted" in result.problems[0]) == ("inconclusive", True)
