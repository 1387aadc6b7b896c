"""LlamaIndex's persisted docstore."""

import json

import pytest
from small_stores import cleaned, parts_lost
from support import NAME, census, need, snapshot, verdict

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


@pytest.fixture(scope="module")
def llama():
    return pytest.importorskip("llama_index.core")


def options(llama):
    return {"embed_model": llama.MockEmbedding(embed_dim=8), "transformations": [es.LlamaIndex.as_nodes]}


def nodes_of(llama, **texts):
    return es.LlamaIndex.as_nodes([llama.Document(id_=id, text=text) for id, text in texts.items()])


def texts_in(llama, folder):
    storage = llama.StorageContext.from_defaults(persist_dir=str(folder))
    return sorted(node.text for node in storage.docstore.docs.values())


def test_the_self_check():
    need("llama-index")
    results = es.selfcheck("llama-index", scenario="all").results
    results += es.selfcheck("llama-index", scenario="quiet", purge=True).results
    found = [{(f.file, f.cause) for f in result.findings} for result in results]
    assert found == [{("docstore.json", "llama-index.docstore")}] * 4
    assert results[-1].after_purge == "absent"


def test_a_deleted_document_goes_and_one_kept_for_another_retriever_stays(llama, tmp_path):
    documents = [llama.Document(id_="a", text=f"{NAME} has asthma"), llama.Document(id_="b", text="tea")]
    index = llama.VectorStoreIndex.from_documents(documents, **options(llama))
    index.docstore.add_documents(nodes_of(llama, c="for keywords only"))
    index.delete_ref_doc("a")
    index.storage_context.persist(tmp_path / "old")
    assert census(tmp_path / "old") == {"llama-index.docstore": 2}

    report = es.clean(tmp_path / "old", tmp_path / "new", users=["a", "b"])
    assert report.exit_code == 1  # the node that no index holds is the user's to decide
    assert "nodes removed: 1" in report.stores[0].notes and not report.notes
    assert verdict(tmp_path / "new", NAME) == "absent"
    assert texts_in(llama, tmp_path / "new") == ["for keywords only", "tea"]
    storage = llama.StorageContext.from_defaults(persist_dir=str(tmp_path / "new"))
    hits = llama.load_index_from_storage(storage, **options(llama)).as_retriever().retrieve("anything")
    assert [hit.text for hit in hits] == ["tea"]


@pytest.mark.parametrize("how, left", [({}, 3), ({"users": "a"}, 3), ({"users": "docstore.json:a"}, 2)])
def test_an_index_built_from_nodes_shows_no_delete_so_the_store_has_to_be_named(llama, tmp_path, how, left):
    index = llama.VectorStoreIndex(nodes_of(llama, a=NAME, b="likes tea", c="third"), **options(llama))
    index.delete_ref_doc("a")
    index.storage_context.persist(tmp_path / "old")
    assert es.clean(tmp_path / "old", tmp_path / "new", **how).written
    assert texts_in(llama, tmp_path / "new") == ["likes tea", "third", NAME][:left]


def test_parents_of_indexed_nodes_are_no_residue(llama, tmp_path):
    from llama_index.core.schema import NodeRelationship

    top, parent, child = nodes_of(llama, book="a book", whole=f"all about {NAME}", part="about")
    parent.relationships[NodeRelationship.PARENT] = top.as_related_node_info()
    child.relationships[NodeRelationship.PARENT] = parent.as_related_node_info()
    index = llama.VectorStoreIndex([child], **options(llama))
    index.docstore.add_documents([parent, top])
    index.storage_context.persist(tmp_path)
    assert census(tmp_path) == {}


@pytest.mark.parametrize("other", ["vectors elsewhere", "another kind", "no index"])
def test_a_docstore_whose_index_is_not_known_is_kept_whole(llama, tmp_path, other):
    index = llama.VectorStoreIndex.from_documents([llama.Document(id_="a", text=NAME)], **options(llama))
    index.delete_ref_doc("a")
    if other == "another kind":
        llama.indices.EmptyIndex(storage_context=index.storage_context)
    index.storage_context.persist(tmp_path / "old")
    if other != "another kind":
        (tmp_path / "old" / ("index_store.json" if other == "no index" else es.LOCAL_VECTORS[0])).unlink()
    assert es.clean(tmp_path / "old", tmp_path / "new", users="a", values=NAME).exit_code == 1
    assert sorted(snapshot(tmp_path / "new").values()) == sorted(snapshot(tmp_path / "old").values())
    assert json.loads((tmp_path / "new/docstore.json").read_text())["docstore/data"]


def test_the_nodes_of_an_index_that_is_kept_elsewhere_stay(llama, tmp_path):
    here = llama.StorageContext.from_defaults()
    elsewhere = llama.StorageContext.from_defaults(docstore=here.docstore)
    for storage, text in ((here, "a manual"), (elsewhere, "a live ticket")):
        llama.VectorStoreIndex.from_documents([llama.Document(text=text)], storage, **options(llama))
    here.persist(tmp_path / "old")
    assert es.clean(tmp_path / "old", tmp_path / "new").written
    assert texts_in(llama, tmp_path / "new") == ["a live ticket", "a manual"]


def test_the_proof_notices_a_loss(llama, tmp_path):
    index = llama.VectorStoreIndex(nodes_of(llama, a="indexed tea"), **options(llama))
    index.docstore.add_documents(nodes_of(llama, b="loose tea"))
    index.storage_context.persist(tmp_path)
    path = tmp_path / "docstore.json"

    def lose(text):
        return lambda: path.write_text(path.read_text().replace(text, ""))

    lost = parts_lost(es.LlamaDocstore(path), tmp_path, lose("loose tea"), lose("indexed tea"))
    assert lost == [
        {"docstore/data", "nodes that stay"},
        {"docstore/data", "nodes that stay", "indexed nodes"},
    ]


@pytest.mark.parametrize("again", [[], ["redacted"]], ids=["deleted", "inserted again"])
@pytest.mark.parametrize("kind", ["VectorStoreIndex", "SummaryIndex", "SimpleKeywordTableIndex"])
def test_each_index_that_names_its_nodes(llama, tmp_path, monkeypatch, kind, again):
    keywords = "llama_index.core.indices.keyword_table.simple_base.simple_extract_keywords"
    monkeypatch.setattr(keywords, lambda text, _: set(text.split()))  # its own downloads stop words
    documents = [llama.Document(id_="a", text=NAME), llama.Document(id_="b", text="tea")]
    index = getattr(llama, kind).from_documents(documents, llm=llama.llms.MockLLM(), **options(llama))
    index.delete_ref_doc("a")
    for text in again:
        index.insert(llama.Document(id_="a", text=text))
    index.storage_context.persist(tmp_path / "old")
    assert census(tmp_path / "old") == {"llama-index.docstore": 1}
    new = cleaned(tmp_path / "old", users="a", values=NAME)
    assert texts_in(llama, new) == [*again, "tea"]
    storage = llama.StorageContext.from_defaults(persist_dir=str(new))
    assert set(storage.docstore.get_all_ref_doc_info()) == {"b", *"a" * len(again)}


@pytest.mark.parametrize("text", ["corrected", NAME])
@pytest.mark.parametrize("user", ["a", ".:a"])
def test_nodes_that_were_added_again_for_another_retriever_stay(llama, tmp_path, text, user):
    index = llama.VectorStoreIndex.from_documents([llama.Document(id_="a", text=NAME)], **options(llama))
    index.delete_ref_doc("a")
    index.docstore.add_documents(nodes_of(llama, a=text, **{"Ottilie's sick note.pdf": "flu"}))
    index.storage_context.persist(tmp_path / "old")
    report = es.clean(tmp_path / "old", tmp_path / "new", users=user)
    old = [NAME] if text == NAME else []  # of two that are alike, either may be the live one
    assert texts_in(llama, tmp_path / "new") == sorted([*old, text, "flu"])
    assert "Ottilie" not in report.render("json") and "nodes kept" in report.render("json")


def test_a_faiss_index_under_the_name_of_a_json_file(llama, tmp_path):
    """As llama-index-vector-stores-faiss writes it."""
    faiss = pytest.importorskip("faiss")
    index = llama.VectorStoreIndex(nodes_of(llama, a="tea"), **options(llama))
    index.storage_context.persist(tmp_path / "old")
    faiss.write_index(faiss.IndexFlatL2(8), str(tmp_path / "old" / es.LOCAL_VECTORS[0]))
    cleaned(tmp_path / "old", values=NAME)


def test_remove_makes_the_ids_of_a_request_those_of_documents(llama, tmp_path):
    index = llama.VectorStoreIndex(nodes_of(llama, cust_4711=NAME, b="likes tea"), **options(llama))
    index.delete_ref_doc("cust_4711")
    index.storage_context.persist(tmp_path / "old")
    request = [{"name": NAME, "user id": "cust_4711"}]
    assert "--remove docstore.json" in es.scan(tmp_path / "old", requests=request).render()
    assert texts_in(llama, cleaned(tmp_path / "old", 1, requests=request)) == ["likes tea", NAME]
    report = es.clean(tmp_path / "old", swap=True, requests=request, remove="docstore.json")
    assert (report.exit_code, report.notes, texts_in(llama, tmp_path / "old")) == (0, [], ["likes tea"])
