"""The index files of hnswlib and USearch."""

import struct

import pytest
from small_stores import cleaned, parts_lost
from support import NAME, census, verdict

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries

COUNT, WIDTH = 600, 96
CAUSES = {"hnswlib": "hnswlib.marked", "f32": "usearch.removed"}


@pytest.fixture(scope="module")
def vectors():
    numpy = pytest.importorskip("numpy")
    return numpy.random.default_rng(1).normal(size=(COUNT, WIDTH)).astype("float32")


def library(kind):
    if kind == "hnswlib":
        return pytest.importorskip("hnswlib").Index("cosine", WIDTH)
    return pytest.importorskip("usearch.index").Index(ndim=WIDTH, dtype=kind)


def saved(folder, kind, vectors, deleted):
    """`kind` is hnswlib, or one of USearch's types of number."""
    index, path = library(kind), folder / "old/memory.bin"
    path.parent.mkdir()
    if kind == "hnswlib":
        index.init_index(2 * COUNT)
        index.add_items(vectors, num_threads=1)
        for key in deleted:
            index.mark_deleted(key)
        index.save_index(str(path))
    else:
        index.add(None, vectors, threads=1)
        for key in deleted:
            index.remove(key)
        index.save(str(path))
    return path


def nearest(path, kind, vectors):
    index = library(kind)
    if kind == "hnswlib":
        index.load_index(str(path))
        index.set_ef(64)
        return index.knn_query(vectors, num_threads=1)[0][:, 0].tolist()
    index.load(str(path))
    return index.search(vectors, 1, threads=1).keys[:, 0].tolist()


@pytest.mark.parametrize("kind", ["hnswlib", "f32", "bf16", "i8"])
def test_a_deleted_vector_is_found_counted_and_cleaned(tmp_path, vectors, kind):
    path, cause = saved(tmp_path, kind, vectors, [0, 41]), CAUSES.get(kind, CAUSES["f32"])
    gone = vectors[41].tolist()
    person, vector = es.scan(path.parent, requests=[{"name": NAME}], vectors=[gone]).results
    assert (person.verdict, [finding.cause for finding in vector.findings]) == ("inconclusive", [cause])
    assert census(path.parent) == {cause: 2}
    assert verdict(path.parent, (vectors[41] + vectors[42] / 5).tolist()) == "absent"
    new = cleaned(path.parent, requests=[{"name": NAME}], vectors=[gone])
    assert verdict(new, vectors[42].tolist()) == "PRESENT"


@pytest.mark.parametrize("kind", CAUSES)
@pytest.mark.parametrize("every", [2, 20, COUNT + 1])
def test_the_library_finds_all_that_stay_however_many_went(tmp_path, vectors, kind, every):
    kept = list(range(every - 1, COUNT, every))
    path = saved(tmp_path, kind, vectors, sorted(set(range(COUNT)) - set(kept)))
    store = {"hnswlib": es.HnswlibIndex, "f32": es.UsearchIndex}[kind](path)
    store.clean(es.Cleaning(tmp_path))
    assert [count.number for count in store.census()] == [0]
    assert not kept or nearest(path, kind, vectors[kept]) == kept


@pytest.mark.parametrize("kind", CAUSES)
def test_a_cut_off_index_has_no_census(tmp_path, vectors, kind):
    path = saved(tmp_path, kind, vectors, [COUNT - 1])
    path.write_bytes(path.read_bytes()[:-20_000])
    assert es.scan(path.parent, requests=[{"name": NAME}]).results[0].verdict == "inconclusive"


def test_the_proof_notices_a_changed_live_vector(tmp_path, vectors):
    path = saved(tmp_path, "f32", vectors, [7])

    def overwrite(key):
        return lambda: path.write_bytes(path.read_bytes().replace(vectors[key].tobytes(), bytes(4 * WIDTH)))

    assert parts_lost(es.UsearchIndex(path), tmp_path, overwrite(7), overwrite(8)) == [set(), {"bytes"}]


def test_usearch_with_its_sizes_in_64_bits(tmp_path, vectors):
    """Only its C++ interface saves them so, and all other bytes are the same."""
    path = saved(tmp_path, "f32", vectors, [7])
    path.write_bytes(struct.pack("<QQ", COUNT, 4 * WIDTH) + path.read_bytes()[8:])
    assert library("f32").metadata(str(path))["matrix_uses_64_bit_dimensions"]
    assert census(path.parent) == {"usearch.removed": 1}
    new = cleaned(path.parent, requests=[{"name": NAME}], vectors=[vectors[7].tolist()])
    assert verdict(new, vectors[8].tolist()) == "PRESENT"


def test_usearch_with_vectors_of_64_kib(tmp_path, vectors):
    index = pytest.importorskip("usearch.index").Index(ndim=1 << 14, dtype="f32")
    index.add(None, vectors.ravel()[: 3 << 14].reshape(3, -1))
    index.remove(1)
    index.save(str(tmp_path / "memory.bin"))
    assert census(tmp_path) == {"usearch.removed": 1}
