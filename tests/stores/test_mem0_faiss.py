"""mem0's FAISS store, on the real libraries."""

import datetime
import pickle

import pytest
from small_stores import causes, cleaned, parts_lost, vector_of
from support import census, need

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries

TEXTS = ["Tobiah Quennell", "Ottilie Brandvold", "Ines Valdemar", "Rune Falkenberg"]


def opened(folder, name="mem0"):
    need("mem0", "faiss")
    from mem0.memory.storage import SQLiteManager
    from mem0.vector_stores.faiss import FAISS

    folder.mkdir(exist_ok=True)
    SQLiteManager(str(folder / "history.db")).close()
    return FAISS(name, path=str(folder), embedding_model_dims=32)


def insert(store, texts, **payload):
    store.insert(list(map(vector_of, texts)), [{"data": t, **payload} for t in texts], [t[0] for t in texts])
    return store


def save_as_version_1(store, deleted=""):
    """Version 1 deletes from the docstore alone, and pickles it."""
    store.docstore.pop(deleted, None)
    store.index_to_id = {n: id for n, id in store.index_to_id.items() if id != deleted}
    with open(f"{store.path}/mem0.pkl", "wb") as file:
        pickle.dump((store.docstore, store.index_to_id), file)


def version_1(folder, deleted, later=(), **payload):
    store = insert(opened(folder), TEXTS[:3], **payload)
    save_as_version_1(store, deleted)
    if later:
        save_as_version_1(insert(store, later))
    (folder / "mem0.json").unlink()
    return folder


def answers(folder, texts, name="mem0"):
    return [opened(folder, name).search("", vector_of(text), top_k=9) for text in texts]


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "history.db"}


def test_the_vector_that_version_1_leaves(tmp_path):
    source, vector = version_1(tmp_path / "data", "O"), vector_of(TEXTS[1])
    assert (census(source), causes(source, vectors=[vector])) == ({"mem0.faiss": 1}, [{"mem0.faiss"}])
    dest = cleaned(source, vectors=[vector])
    assert contents(dest).keys() == {"mem0.faiss", "mem0.pkl"}
    assert answers(dest, TEXTS) == answers(source, TEXTS)
    assert [len(found) for found in answers(dest, TEXTS[:1])] == [2]


@pytest.mark.parametrize(
    "shape", [{"deleted": "I", "later": TEXTS[3:]}, {"deleted": "O", "born": datetime.date(1990, 1, 2)}]
)
def test_what_cannot_be_rewritten_safely_is_left(tmp_path, shape):
    """A memory that was given the deleted one's vector, and an object in the pickle."""
    source = version_1(tmp_path / "data", **shape)
    assert census(source) == {"mem0.faiss": 1}
    assert contents(cleaned(source, 3)) == contents(source)


def test_the_pickle_that_version_2_migrated(tmp_path):
    source = version_1(tmp_path / "data", "")
    store = opened(source)
    assert (census(source), causes(source, TEXTS[1])) == ({}, [{None}])
    store.delete("O")
    (source / "settings.json").write_text("{}")
    assert (census(source), causes(source, TEXTS[1])) == ({"mem0.pickle": 1}, [{"mem0.pickle"}])
    kept = {name: data for name, data in contents(source).items() if name != "mem0.pkl"}
    assert contents(cleaned(source, values=TEXTS[1:2])) == kept


def test_entities(tmp_path):
    memories = insert(opened(source := tmp_path / "data"), TEXTS[:2])
    for text in reversed(TEXTS[:2]):
        insert(opened(source, "mem0_entities"), [text], entity_type="PROPER", linked_memory_ids=[text[0]])
    memories.delete("O")
    assert (census(source), causes(source, TEXTS[1])) == ({"mem0.faiss": 1}, [{"mem0.faiss"}])
    dest = cleaned(source, values=TEXTS[1:2], vectors=[vector_of(TEXTS[1])])
    assert answers(dest, TEXTS) == answers(source, TEXTS)
    assert answers(dest, TEXTS[:1], "mem0_entities")[0] == answers(source, TEXTS[:1], "mem0_entities")[0][:1]


@pytest.mark.parametrize("other, exit_code", [({0: "a text"}, 0), (({"a": "a text"}, {0: "a"}), 3)])
def test_another_programs_pickle_loses_no_vector(tmp_path, other, exit_code):
    source = version_1(tmp_path / "data", "")
    (source / "mem0.pkl").write_bytes(pickle.dumps(other))
    assert census(source) == {}
    assert contents(cleaned(source, exit_code)) == contents(source)


def replace_in(path, old, new):
    return lambda: path.write_bytes(path.read_bytes().replace(old, new))


def test_the_proof_notices_a_loss(tmp_path):
    insert(opened(folder := tmp_path / "data"), TEXTS)
    text = replace_in(folder / "mem0.json", b"Quennell", b"")
    vector = replace_in(folder / "mem0.faiss", *(es.float32(vector_of(one)) for one in TEXTS[:2]))
    assert parts_lost(es.Mem0Faiss(folder), tmp_path, text, vector) == [{"mem0.json"}, {"mem0.faiss"}]
    names = ["mem0.json", "mem0.txt", "notes.json", "backup/mem0.json"]  # all others are proven byte for byte
    assert [name for name in names if es.Mem0Faiss(folder).owns(folder / name)] == ["mem0.json"]


@pytest.mark.parametrize(
    "old, new", [(b"IxF2", b"IxSQ"), (es.float32(vector_of(TEXTS[2])), b"")], ids=["kind", "cut"]
)
def test_an_index_that_is_not_as_mem0_writes_it_is_left(tmp_path, old, new):
    source = version_1(tmp_path / "data", "O")
    replace_in(source / "mem0.faiss", old, new)()
    assert contents(cleaned(source, 3)) == contents(source)
