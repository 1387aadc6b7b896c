"""Lance tables as applications have them: what a scan says of them, and what `clean` keeps."""

import datetime
import decimal
import json
import random
import shutil
import struct
import tarfile
import tempfile
from pathlib import Path

import pytest
from small_stores import parts_lost
from support import MAIL, NAME, ROOT, census, snapshot

import erasure_selfcheck as es

lancedb, pa = pytest.importorskip("lancedb"), pytest.importorskip("pyarrow")
pytestmark = [pytest.mark.libraries, pytest.mark.september, pytest.mark.filterwarnings("ignore")]

RNG = random.Random(0)
VECTOR = [RNG.gauss(0, 1) for _ in range(32)]
HER = {
    "id": -1,
    "text": f"Remember {NAME} for the next visit",
    "mail": MAIL,
    "tags": [MAIL],
    "vector": VECTOR,
}
NOW = datetime.timedelta(0)
IS_CURRENT = hasattr(lancedb.table.LanceTable, "fetch_blob_files")  # the September version lacks some shapes


def rows(count, start=0):
    return [
        {
            "id": n,
            "text": f"note w{n}",
            "mail": f"m{n}",
            "tags": ["a"],
            "vector": [RNG.random() for _ in VECTOR],
        }
        for n in range(start, start + count)
    ]


def table_in(folder, data, name="memories", **how):
    return lancedb.connect(folder, **how).create_table(name, data)


def add_index(table, column, config, name=None):
    db = es.finished(lancedb.connect_async(Path(table.uri).parent))
    es.finished(es.finished(db.open_table(table.name)).create_index(column, config=config, name=name))
    table.checkout_latest()


def causes(folder, value=MAIL):
    report = es.scan(folder, values=[value], vectors=[VECTOR])
    return {(finding.kind, finding.cause) for result in report.results for finding in result.findings}


def holds_her(folder):
    """The test tables are too small to be compressed."""
    sought = (MAIL.encode(), NAME.encode(), es.float32(VECTOR))
    return any(part in data for data, _ in snapshot(folder).values() for part in sought)


def contents(table):
    indexes = {(index.name, index.index_type, *index.columns) for index in table.list_indices()}
    fields = [(field.name, field.type, field.nullable, field.metadata) for field in table.schema]
    return fields, table.schema.metadata, indexes, table.to_arrow()


def remedied(root):
    """What `clean` does to its copy of one table, without its child processes. Returns the notes."""
    with tempfile.TemporaryDirectory(dir=root.parent.parent) as work:
        store, job = es.LanceStore(root), es.Cleaning(Path(work), top=root.parent)
        store.check_cleanable()
        before = es.digests(store.survivors(job))
        notes = list(store.clean(job))
        assert es.digests(store.survivors(job)) == before
    return notes


def counted(root):
    return {
        count.cause: count.number for count in es.LanceStore(root).census() if count.cause and count.number
    }


def assert_cleans(table, expected, look=contents):
    """The census sees the residue, the remedy removes it, and the library sees the same table."""
    root, before = Path(table.uri), look(table)
    assert holds_her(root)
    assert set(counted(root)) == set(expected)
    remedied(root)
    assert (holds_her(root), counted(root)) == (False, {})
    cleaned = lancedb.connect(root.parent).open_table(table.name)
    assert look(cleaned) == before
    return cleaned


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "db"


def test_a_live_row_gets_no_cause_even_where_old_versions_have_it(folder):
    table = table_in(folder, [HER])
    table.add(rows(2))
    add_index(table, "mail", lancedb.index.BTree())
    table.optimize()
    assert (census(folder), causes(folder)) == ({}, {("text", None), ("vector", None)})
    table.delete("id = -1")
    table.optimize()
    assert {cause for _, cause in causes(folder)} == {"lance.old-version", "lance.index"}
    assert "7 days" not in es.scan(folder, values=MAIL).render()


def test_one_of_a_hundred_stays_in_its_fragment(folder):
    table = table_in(folder, [HER, *rows(99)])
    table.delete(f"mail = '{MAIL}'")
    table.optimize(cleanup_older_than=NOW)
    assert causes(folder) == {
        ("text", "lance.fragment"),
        ("vector", "lance.fragment"),
        ("text", "lance.predicate"),
    }
    assert census(folder) == {"lance.fragment": 1}
    (person,) = es.scan(folder, requests=[{"name": "Somebody Else"}]).results
    assert person.verdict == "inconclusive"  # the deleted row's vector may be theirs
    assert_cleans(table, ["lance.fragment"])


def test_one_add_for_each_memory(folder):
    table = table_in(folder, rows(1))
    for row in [HER, *rows(30, 1)]:
        table.add([row])
    table.delete("id < 0 OR id > 21")
    assert counted(Path(table.uri)) == {"lance.old-version": 10}
    assert_cleans(table, ["lance.old-version"])


def test_a_manifest_without_counts_says_at_least(folder):
    """pylance 0.7.5 wrote it: 30 rows, of which 10 were deleted."""
    with tarfile.open(ROOT / "tests/stored/lance-0.7.5.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    assert "Lance rows (at least) marked deleted: 1" in " ".join(
        es.scan(folder, values=MAIL).render().split()
    )
    with pytest.raises(es.CannotClean, match="an early Lance"):
        remedied(folder / "early.lance")


@pytest.mark.parametrize(
    ("column", "kind"), [("mail", "BTree"), ("vector", "IvfFlat"), ("text", "FTS"), ("tags", "LabelList")]
)
def test_a_row_that_was_added_alone_indexed_deleted_and_optimized(folder, column, kind):
    table = table_in(folder, rows(300))
    table.add([HER])
    add_index(table, column, getattr(lancedb.index, kind)())
    table.delete("id = -1")
    table.optimize(cleanup_older_than=NOW)
    root, before = Path(table.uri), contents(table)
    assert counted(root) == {"lance.index": 1}
    if kind == "IvfFlat":
        history = es.LanceHistory(root)  # the number of its entries shows it too
        live = frozenset(fragment.id for fragment in history.current.fragments)
        assert history.is_stale(history.current.indexes[0]._replace(fragments=live))
    if kind in ("BTree", "IvfFlat"):
        assert {cause for _, cause in causes(folder)} == {"lance.index"}
    old_indexes = set(root.glob("_indices/*"))
    remedied(root)
    assert (holds_her(root), counted(root), old_indexes & set(root.glob("_indices/*"))) == (False, {}, set())
    assert contents(lancedb.connect(folder).open_table("memories")) == before


def test_a_file_that_no_version_names(folder, tmp_path):
    table = table_in(folder, rows(2))
    (stray,) = Path(table_in(tmp_path / "other", [HER]).uri).glob("data/*")
    shutil.copy(stray, folder / "memories.lance/data")
    table.add(rows(1, 2))
    table.optimize(cleanup_older_than=NOW)
    assert causes(folder) == {("text", "lance.stranded"), ("vector", "lance.stranded")}
    assert_cleans(table, ["lance.stranded"])


def test_schema_evolution(folder):
    table = table_in(folder, [{"id": n, "mail": MAIL, "text": f"note {n}"} for n in range(20)])
    table.add_columns({"twice": "id * 2"})
    table.alter_columns({"path": "text", "rename": "Full Text"}, {"path": "twice", "data_type": pa.int32()})
    table.drop_columns(["mail"])
    assert causes(folder) == {("text", "lance.column")}
    assert_cleans(table, ["lance.column", "lance.old-version"])


def test_every_type_and_all_metadata(folder):
    functions = json.dumps([{"name": "in-house", "model": {}, "source_column": "a b", "vector_column": "v"}])
    columns = {
        "a b": pa.array([MAIL, "", None]),
        "key": pa.array([0, 1, 2**63 - 1]),
        "at": pa.array([1, 1_700_000_000_123_456_789, None], pa.timestamp("ns", "UTC")),
        "price": pa.array([None, decimal.Decimal("1.10"), None]),
        "v": pa.array([[0, 0], None, [-0.0, 1e-40]], pa.list_(pa.float32(), 2)),
        "many": pa.array([[], [[1.5, 2]], []], pa.list_(pa.list_(pa.float32(), 2))),
        "nested": pa.array([{"x": 1, "y": ["a"]}, {"x": None, "y": []}, {"x": 3, "y": None}]),
        "kind": pa.array(["a", "b", "a"]).dictionary_encode(),
    }
    key = pa.field("key", pa.int64(), False, {"lance-schema:unenforced-primary-key": "true", "unit": "é"})
    schema = pa.table(columns).schema.set(1, key).with_metadata({"owner": "support", "was": functions})
    table = table_in(folder, pa.table(columns, schema))
    table.delete("key = 0")
    assert_cleans(table, ["lance.fragment"])


def test_an_embedding_function_that_is_not_installed(folder):
    @lancedb.embeddings.register("in-house")
    class InHouse(lancedb.embeddings.TextEmbeddingFunction):
        def ndims(self):
            return 2

        def generate_embeddings(self, texts):
            return [[len(text), 1.0] for text in texts]

    function = lancedb.embeddings.EmbeddingFunctionConfig(
        source_column="text", vector_column="vector", function=InHouse.create()
    )
    data = [{"text": MAIL}, {"text": "stays"}]
    table = lancedb.connect(folder).create_table("memories", data, embedding_functions=[function])
    table.delete("length(text) > 5")
    del lancedb.embeddings.get_registry()._functions["in-house"]
    assert b"in-house" in assert_cleans(table, ["lance.fragment"]).schema.metadata[b"embedding_functions"]


def test_stable_row_ids(folder):
    table = table_in(folder, [HER, *rows(20)], storage_options={"new_table_enable_stable_row_ids": "true"})
    table.add(rows(5, 20))
    add_index(table, "mail", lancedb.index.BTree())
    table.update("id = 3", {"text": "changed"})
    table.delete("id = -1")
    look = lambda table: table.search().with_row_id(True).limit(None).to_list()  # noqa: E731
    cleaned = assert_cleans(table, ["lance.fragment", "lance.index"], look)
    assert [row["id"] for row in cleaned.search().where("mail = 'm22'").to_list()] == [22]


def index_details(table):
    return {
        index.name: (es.index_config(index, folder), table.index_stats(index.name).distance_type)
        for index in table.list_indices()
        for own in es.lance_history(Path(table.uri)).current.indexes
        if own.name == index.name and (folder := Path(table.uri, own.folder))
    }


def test_every_kind_of_index_keeps_its_settings(folder):
    index, table = lancedb.index, table_in(folder, [HER, *rows(299)])
    configs = [
        ("id", index.BTree()),
        ("mail", index.Bitmap()),
        ("tags", index.LabelList()),
        ("text", index.FTS(with_position=True, language="French", stem=False, max_token_length=17)),
        ("mail", index.FTS(base_tokenizer="ngram", ngram_min_length=2, ngram_max_length=4)),
        ("vector", index.IvfFlat("cosine", 3)),
        ("vector", index.IvfSq("dot", 2)),
        ("vector", index.IvfPq("cosine", 1, num_sub_vectors=4, num_bits=4)),
        ("vector", index.IvfRq("l2", 1)),
        ("vector", index.HnswSq("cosine", 1, m=7, ef_construction=33)),
        ("vector", index.HnswPq("l2", 1, num_sub_vectors=2, m=9)),
    ]
    if IS_CURRENT:
        configs += [("text", index.NGram()), ("text", index.Fm()), ("vector", index.HnswFlat("dot", 1))]
        configs += [("id", index.ScalarPlugin("zonemap", {"rows_per_zone": 64}))]
        configs += [("mail", index.ScalarPlugin("bloomfilter", {"number_of_items": 99, "probability": 0.01}))]
        configs += [("mail", index.ScalarPlugin("btree", {"zone_size": 32}))]
    for number, (column, config) in enumerate(configs):
        add_index(table, column, config, f"index{number}")
    table.delete("id = -1")
    details = index_details(cleaned := assert_cleans(table, ["lance.fragment", "lance.index"]))
    for number, (_, config) in enumerate(configs):
        if not isinstance(config, (index.BTree, index.Bitmap, index.LabelList)) and vars(config):
            assert {k: v for k, v in vars(config).items() if v is not None}.items() <= vars(
                details[f"index{number}"][0]
            ).items()
    assert [
        row["id"] for row in cleaned.search('"note w7"', fts_columns="text", query_type="fts").to_list()
    ] == [7]


def test_indexes_on_nested_and_json_fields(folder):
    columns = {"mail": [MAIL, "m1"], "about": [{"a b": 0}, {"a b": 1}]}
    if IS_CURRENT:
        columns["doc"] = pa.array(['{"n":0}', '{"n":1}'], pa.json_())
    table = table_in(folder, pa.table(columns))
    if IS_CURRENT:
        add_index(table, "about.`a b`", lancedb.index.BTree())
        add_index(
            table, "doc", lancedb.index.ScalarPlugin("json", {"path": "n", "target_index_type": "btree"})
        )
    table.delete("mail <> 'm1'")
    assert_cleans(table, ["lance.fragment", *["lance.index"] * IS_CURRENT])


def test_blobs(folder):
    blobs = [MAIL.encode() * 9000, b"stays" * 30_000, b"", None, b"small"]
    fields = [pa.field("data", pa.large_binary(), metadata={"lance-encoding:blob": "true"})]
    for number, field in enumerate(fields + ([lancedb.blob("data")] if IS_CURRENT else [])):
        table = lancedb.connect(folder).create_table(
            f"t{number}", schema=pa.schema([("id", pa.int64()), field])
        )
        table.add([{"id": id, "data": blob} for id, blob in enumerate(blobs)])
        table.delete("id = 0")
        if not IS_CURRENT:
            with pytest.raises(es.CannotClean, match="blobs"):
                remedied(Path(table.uri))
            continue

        def read(table):
            return table.fetch_blobs(
                "data", table.search().with_row_id(True).to_arrow()["_rowid"].to_pylist()
            )

        assert read(assert_cleans(table, ["lance.fragment"], read)).to_pylist() == blobs[1:]


@pytest.mark.parametrize("holder", ["tag", "branch"][: 1 + IS_CURRENT])
def test_a_tag_or_branch_is_kept_and_listed(folder, holder):
    table = table_in(folder, rows(2))
    table.add([HER])
    if holder == "tag":
        table.tags.create("release", table.version)
    else:
        table.branches.create("release").add(rows(3, 2))
    table.delete("id = -1")
    assert remedied(Path(table.uri)) == ["tags and branches kept, with all that they hold: 1"]
    assert census(folder) == {"lance.tag": 1 if holder == "tag" else 4}
    assert causes(folder) == {("text", "lance.tag"), ("vector", "lance.tag")}
    table = lancedb.connect(folder).open_table("memories")
    if holder == "tag":
        table.checkout("release")
        assert table.to_arrow()["id"].to_pylist() == [0, 1, -1]
        table.checkout_latest()
    else:
        assert table.branches.checkout("release").to_arrow()["id"].to_pylist() == [0, 1, -1, 2, 3, 4]
    (table.tags if holder == "tag" else table.branches).delete("release")
    assert_cleans(table, ["lance.old-version"])


def test_tables_without_a_safe_remedy(folder):
    table = table_in(folder, [HER, *rows(299)])
    lancedb.connect(folder).clone_table("clone", table.uri)
    table.delete("id = -1")
    for name, reason in (("memories", "a shallow clone"), ("clone", "files in other folders")):
        with pytest.raises(es.CannotClean, match=reason):
            remedied(folder / f"{name}.lance")
    shrunk = table_in(folder, rows(300), "shrunk")
    add_index(shrunk, "vector", lancedb.index.IvfPq(num_partitions=1, num_sub_vectors=2))
    shrunk.delete("id > 4")
    with pytest.raises(es.CannotClean, match="index"):
        remedied(folder / "shrunk.lance")
    for name, reason in (("_indices/fts", "Tantivy"), ("_mem_wal", "write-ahead log")):
        (folder / "shrunk.lance" / name).mkdir()
        with pytest.raises(es.CannotClean, match=reason):
            remedied(folder / "shrunk.lance")


def test_the_proof_notices_a_loss(folder, tmp_path):
    table = table_in(folder, rows(5))
    add_index(table, "id", lancedb.index.BTree())
    assert parts_lost(
        es.LanceStore(Path(table.uri)),
        tmp_path,
        lambda: table.update("id = 1", {"vector": [0.0] * 32}),
        lambda: table.drop_index("id_idx"),
        lambda: table.replace_field_metadata("text", {"unit": "none"}),
    ) == [{"rows"}, {"indexes"}, {"schema and settings"}]


def test_the_proof_notices_a_loss_in_what_a_tag_holds(folder, tmp_path):
    table, other = table_in(folder, rows(2)), table_in(folder, rows(2, 7), "other")
    table.tags.create("release", table.version)
    (held,), (foreign,) = (Path(one.uri).glob("data/*") for one in (table, other))
    table.add(rows(1, 2), mode="overwrite")
    (notes := held.with_name("notes.txt")).write_text("ours")
    files = "tags, branches and other files"
    losses = notes.unlink, held.touch, lambda: foreign.replace(held)
    assert parts_lost(es.LanceStore(Path(table.uri)), tmp_path, *losses) == [
        {files},
        {files},
        {files, "tagged versions"},
    ]


def test_a_blob_inside_a_struct_is_not_rewritten(folder):
    blob = pa.field("data", pa.large_binary(), metadata={"lance-encoding:blob": "true"})
    schema = pa.schema([("id", pa.int64()), ("file", pa.struct([blob]))])
    table = lancedb.connect(folder).create_table("t", schema=schema)
    table.add([{"id": id, "file": {"data": b"stays"}} for id in range(2)])
    table.delete("id = 0")
    with pytest.raises(es.CannotClean, match="blobs"):
        remedied(Path(table.uri))


@pytest.mark.parametrize(
    "change, reason",
    [
        (lambda manifest: manifest._replace(features=1 << 30), "another feature"),
        (lambda manifest: manifest._replace(writer=[b"older"], formats=set()), "another LanceDB wrote it"),
    ],
)
def test_a_table_of_another_lance_is_left(folder, monkeypatch, change, reason):
    table, read = table_in(folder, rows(5)), es.read_manifest
    table.delete("id = 0")
    add_index(table, "id", lancedb.index.BTree())
    monkeypatch.setattr(es, "read_manifest", lambda p: change(read(p)) if folder in p.parents else read(p))
    with pytest.raises(es.CannotClean, match=reason):
        remedied(Path(table.uri))


def test_an_index_of_thousands_of_fragments_lists_them_in_a_bitmap():
    header = struct.pack("<IIHHI", 12346, 1, 0, 4999, 16)
    assert list(es.roaring_numbers(header + (b"\xff" * 625).ljust(8192, b"\0"))) == list(range(5000))


def test_clean_reaches_a_table_in_a_namespace(tmp_path):
    """The September version needs pylance for namespaces, so there it is a folder deep down."""

    def team(folder):
        if IS_CURRENT:
            return lancedb.connect_namespace("dir", {"root": str(folder)}), {"namespace_path": ["team"]}
        return lancedb.connect(folder / "tenants/team"), {}

    source, dest = tmp_path / "source", tmp_path / "dest"
    db, where = team(source)
    if where:
        db.create_namespace(["team"])
    table = db.create_table("memories", [HER, *rows(20)], **where)
    table.delete("id = -1")
    foreign = Path(table.uri.removeprefix("file://")).relative_to(source) / "data/notes.txt"
    (source / foreign).write_text("ours")
    before = snapshot(source)
    report = es.clean(source, dest, values=[NAME, MAIL], vectors=[VECTOR])
    assert (report.exit_code, holds_her(dest), snapshot(source)) == (0, False, before), report.render()
    cleaned = team(dest)[0].open_table("memories", **where)
    assert (contents(cleaned), (dest / foreign).read_text()) == (contents(table), "ours")


def test_an_aged_table_shows_its_indexes():
    (result,) = es.selfcheck("lancedb", scenario="aged", purge=True).results
    files = {Path(f.file).name.split("_")[-1] for f in result.findings if f.cause == "lance.index"}
    assert files >= {"data.lance", "auxiliary.idx", "tokens.lance"}
    assert (result.verdict, result.after_purge) == ("PRESENT", "absent")


def random_step(table, rng, model, written):
    def fresh(id):
        written.append("".join(rng.choices("bcdfghjklmnpqrstvwxz", k=20)))
        model[id] = {"id": id, "text": written[-1], "vector": [float(rng.randrange(99)), 1.0]}
        return model[id]

    way = rng.choices(["upsert", "update", "delete", "overwrite", "index", "optimize"], [6, 3, 4, 1, 1, 2])[0]
    ids = rng.sample(range(30), rng.randint(1, 6))
    if way == "upsert":
        table.merge_insert("id").when_matched_update_all().when_not_matched_insert_all().execute(
            [*map(fresh, ids)]
        )
    elif way == "update" and ids[0] in model:
        table.update(f"id = {ids[0]}", {key: value for key, value in fresh(ids[0]).items() if key != "id"})
    elif way == "delete":
        table.delete(f"id IN ({', '.join(map(str, ids))})")
        for id in ids:
            model.pop(id, None)
    elif way == "overwrite":
        model.clear()
        table.add([*map(fresh, ids)], mode="overwrite")
    elif way == "index":
        add_index(table, "text", rng.choice([lancedb.index.BTree(), lancedb.index.Bitmap()]))
    elif way == "optimize":
        table.optimize(cleanup_older_than=rng.choice([NOW, None]))


@pytest.mark.parametrize("seed", range(6))
def test_the_remedy_and_the_census_agree_with_a_model(folder, seed):
    rng, model, written = random.Random(seed), {}, []
    schema = pa.schema([("id", pa.int64()), ("text", pa.string()), ("vector", pa.list_(pa.float32(), 2))])
    table, root = lancedb.connect(folder).create_table("memories", schema=schema), folder / "memories.lance"

    def left():
        data = b"".join(data for data, _ in snapshot(root).values())
        return {text for text in written if text.encode() in data} - {row["text"] for row in model.values()}

    for _ in range(25):
        random_step(table, rng, model, written)
        assert counted(root) or not left()
    remedied(root)
    assert (left(), counted(root)) == (set(), {})
    table = lancedb.connect(folder).open_table("memories")
    assert sorted(table.to_arrow().to_pylist(), key=lambda row: row["id"]) == [
        model[id] for id in sorted(model)
    ]
    for row in model.values():
        assert table.search().where(f"text = '{row['text']}'").to_list() == [row]


def test_the_condition_of_the_last_delete_goes(folder):
    table = table_in(folder, rows(3))
    table.add([HER])
    table.delete(f"mail = '{MAIL}'")
    assert_cleans(table, ["lance.old-version"])


def test_a_table_that_never_deleted_keeps_its_old_versions(folder, tmp_path):
    for name in ("grew", "asked", "updated"):
        table = table_in(folder, rows(2), name)
        table.merge_insert("id").when_not_matched_insert_all().execute(rows(2, 2))
        table.add_columns({"twice": "id * 2"})
        add_index(table, "id", lancedb.index.BTree())
        table.optimize()
        if name == "asked":
            table.delete(f"mail = '{MAIL}'")
        if name == "updated":
            table.update("id = 1", {"text": "changed"})
    report = es.clean(folder, tmp_path / "new", values=MAIL)
    spared = [unit.path for unit in report.stores if es.SPOTLESS in unit.notes]
    assert (report.exit_code, spared) == (0, ["grew.lance"])
    old, new = (sorted(snapshot(top / "grew.lance").values()) for top in (folder, tmp_path / "new"))
    assert (old, "shallow clone" in report.stores[0].notes[0]) == (new, True)


def test_a_table_that_lost_its_last_manifest_keeps_that_data(folder):
    table = table_in(folder, rows(2))
    table.add([HER])
    es.lance_manifests(root := Path(table.uri))[2].unlink()
    with pytest.raises(es.CannotClean, match="a manifest is lost"):
        remedied(root)


def test_what_only_an_older_lance_wrote_of_a_column_is_no_part_of_the_proof(folder):
    """lancedb 0.25 gives each column a storage class."""
    path = es.lance_manifests(Path(table_in(folder, [{"the long name": 1}]).uri))[1]
    data, read = path.read_bytes(), []
    for name in (b"\x12\x04name\x5a\x07default", b"\x12\x04name\x5a\x07another"):
        path.write_bytes(data.replace(b"\x12\x0dthe long name", name))
        read.append(es.read_manifest(path).settings)
    assert read[0] == read[1] and path.read_bytes() != data
