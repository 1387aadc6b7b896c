"""FAISS index files."""

import pytest
from small_stores import parts_lost
from support import NAME, census, need, verdict

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


def stored(folder, kind, hidden=()):
    """An index of 60 vectors, in which some ids were set to -1."""
    faiss, numpy = pytest.importorskip("faiss"), pytest.importorskip("numpy")
    vectors = numpy.random.default_rng(1).normal(size=(60, 48)).astype("float32")
    index = faiss.index_factory(48, kind, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add_with_ids(vectors, numpy.arange(100, 160))
    if hidden:
        ids = faiss.vector_to_array(index.id_map)
        ids[list(hidden)] = -1
        faiss.copy_array_to_vector(ids, index.id_map)
    folder.mkdir()
    faiss.write_index(index, str(folder / "memory.bin"))
    return faiss, vectors


@pytest.mark.parametrize("kind", ["flat", "ivf", "hnsw"])
def test_the_self_check(kind):
    need("faiss")
    options = {"faiss.index": kind}
    for result in es.selfcheck("faiss", scenario="aged", purge=True, options=options).results:
        expected = ("PRESENT", "absent", {"faiss.hnsw"}) if kind == "hnsw" else ("absent", None, set())
        assert (result.verdict, result.after_purge, {f.cause for f in result.findings}) == expected
        assert "vector" in result.checked


def test_vectors_without_an_id_are_counted_and_cleaned(tmp_path):
    faiss, vectors = stored(tmp_path / "old", "IDMap2,HNSW8", hidden=[0, 7, 59])
    assert census(tmp_path / "old") == {"faiss.hnsw": 3}
    assert es.clean(tmp_path / "old", tmp_path / "new").exit_code == 0
    assert verdict(tmp_path / "new", vectors[7].tolist()) == "absent"
    index = faiss.read_index(str(tmp_path / "new/memory.bin"))
    assert (index.ntotal, index.metric_type) == (57, faiss.METRIC_INNER_PRODUCT)
    assert all((index.reconstruct(100 + n) == vectors[n]).all() for n in set(range(60)) - {0, 7, 59})


@pytest.mark.parametrize("kind, hidden, code", [("IDMap,SQ8", [3], 3), ("IVF2,Flat", [], 0)])
def test_an_index_that_cannot_or_need_not_be_rebuilt_is_copied(tmp_path, kind, hidden, code):
    stored(tmp_path / "old", kind, hidden)
    assert es.clean(tmp_path / "old", tmp_path / "new").exit_code == code
    assert (tmp_path / "new/memory.bin").read_bytes() == (tmp_path / "old/memory.bin").read_bytes()


def test_a_cut_off_index_has_no_census(tmp_path):
    stored(tmp_path / "old", "IDMap2,HNSW8", hidden=[59])
    path = tmp_path / "old/memory.bin"
    path.write_bytes(path.read_bytes()[:-24])
    assert es.scan(tmp_path / "old").exit_code == 3
    assert "not counted" in es.scan(tmp_path / "old", requests=[{"name": NAME}]).results[0].problems[0]


@pytest.mark.parametrize("hidden, expected", [([], [{"bytes"}] * 2), ([3], [{"settings"}, {"vectors"}])])
def test_the_proof_notices_a_loss(tmp_path, hidden, expected):
    faiss, vectors = stored(tmp_path / "old", "IDMap2,HNSW8", hidden)
    path = tmp_path / "old/memory.bin"

    def lose_a_setting():
        index = faiss.read_index(str(path))
        faiss.downcast_index(index.index).hnsw.efSearch = 3
        faiss.write_index(index, str(path))

    def lose_a_vector():
        path.write_bytes(path.read_bytes().replace(vectors[9].tobytes(), vectors[8].tobytes()))

    assert parts_lost(es.FaissIndex(path), tmp_path, lose_a_setting, lose_a_vector) == expected
