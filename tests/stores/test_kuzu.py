"""Any Kuzu database: its causes and its remedy."""

import functools
import os
import random
import subprocess
import sys
from array import array
from contextlib import closing, contextmanager

import pytest
from shards import person
from small_stores import parts_lost
from support import run

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


@contextmanager
def graph(folder):
    """Yields a function that runs a query."""
    kuzu = pytest.importorskip("kuzu")
    folder.mkdir(exist_ok=True)
    with kuzu.Database(folder / "graph.kuzu") as database, kuzu.Connection(database) as connection:

        def query(cypher, **parameters):
            with closing(connection.execute(cypher, parameters)) as result:
                return result.get_all()

        yield query


def make(folder, statements):
    with graph(folder) as query:
        for statement in statements:
            query(statement)


def holds(folder, text):
    return any(text.encode() in path.read_bytes() for path in folder.iterdir())


RICH = r"""
CREATE SEQUENCE ticket START 5 INCREMENT 2
CREATE SEQUENCE unused START 40
CREATE NODE TABLE Person(id SERIAL PRIMARY KEY, name STRING DEFAULT 'nobody', n INT64 DEFAULT nextval('ticket'), face FLOAT[2])
CREATE NODE TABLE `Odd one's`(k STRING PRIMARY KEY, b BLOB, i INTERVAL, h INT128, d DECIMAL(10, 2), m MAP(STRING, INT64), l STRING[])
CREATE NODE TABLE Empty(id UUID PRIMARY KEY)
CREATE REL TABLE Knows(FROM Person TO Person, FROM Person TO `Odd one's`, weight DOUBLE DEFAULT 0.5, MANY_ONE)
CREATE REL TABLE Next(FROM `Odd one's` TO `Odd one's`) WITH (storage_direction='fwd')
COMMENT ON TABLE Person IS 'it\'s a \\ person'
CREATE MACRO greet(a, b := '; ') AS concat(a, b)
UNWIND range(0, 5) AS i CREATE (:Person {name: ['ann', 'bo', 'Ottilie Brandvold', 'cy', 'di', 'ed'][i + 1], face: [1.0, CAST(i AS FLOAT)]})
CREATE (:`Odd one's` {k: ''})-[:Next]->(:`Odd one's` {k: 'a', b: BLOB('\\xAA\\x00'), i: interval('1 year 3 us'), h: 170141183460469231731687303715884105727, d: 1.25, m: map(['a'], [1]), l: ['', NULL]})
MATCH (a:Person), (b:Person) WHERE b.id = a.id + 1 CREATE (a)-[:Knows]->(b)
CHECKPOINT
MATCH (a:Person) WHERE a.id IN [2, 5] DETACH DELETE a
CALL CREATE_FTS_INDEX('Person', 'names', ['name'], stemmer := 'german')
CALL CREATE_VECTOR_INDEX('Person', 'faces', 'face', metric := 'l2')
""".strip().splitlines()  # noqa: E501
QUESTIONS = """
MATCH (p:Person) RETURN p.*
MATCH (o:`Odd one's`) RETURN o.*, CAST(o.i AS STRING)
MATCH (a:Person)-[k:Knows]->(b:Person) RETURN a.id, k.weight, b.id
MATCH (a)-[:Next]->(b) RETURN a.k, b.k
CALL show_tables() RETURN name, type, comment
CALL table_info('Next') RETURN *
CALL table_info('Knows') RETURN *
CALL show_indexes() RETURN *
CALL QUERY_FTS_INDEX('Person', 'names', 'cy') RETURN node.id
CALL QUERY_VECTOR_INDEX('Person', 'faces', [1.0, 3.1], 1) RETURN node.id
RETURN greet('a'), nextval('unused')
CREATE (p:Person) RETURN p.id, p.name, p.n
""".strip().splitlines()


def test_clean_keeps_rows_schema_indexes_macros_and_sequences(tmp_path):
    old, new = tmp_path / "it's [old]", tmp_path / "it's [new]"
    make(old, RICH)
    assert holds(old, "Brandvold")
    assert es.clean(old, new).exit_code == 0
    assert not holds(new, "Brandvold")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["graph.kuzu"] * 2 + [new.name, old.name]
    with graph(old) as before, graph(new) as after:
        for question in QUESTIONS:
            assert sorted(after(question), key=repr) == sorted(before(question), key=repr), question
        with pytest.raises(RuntimeError, match="fwd"):
            after("MATCH ()-[:Next]-() RETURN 1")
        with pytest.raises(RuntimeError, match="more than one neighbour"):
            after("MATCH (a:Person {id: 0}), (b:Person {id: 4}) CREATE (a)-[:Knows]->(b)")
            after("CHECKPOINT")


TABLE = "CREATE NODE TABLE T(id INT64 PRIMARY KEY, s STRING, v STRUCT(a DECIMAL(4, 1), f DOUBLE))"


@pytest.mark.parametrize(
    "statement, part",
    [
        ("CREATE (:T {id: 1, v: {a: 1.5, f: 0.123456789}})", "rows"),
        ("CALL CREATE_FTS_INDEX('T', 'words', ['s'], ignore_pattern := '[x]')", "schema"),
    ],
)
def test_what_kuzu_cannot_write_back_is_copied_unchanged(tmp_path, statement, part):
    make(tmp_path / "old", [TABLE, statement])
    report = es.clean(tmp_path / "old", tmp_path / "new")
    assert (report.exit_code, report.stores[0].state) == (3, "unchanged")
    assert f"changing its {part}" in report.stores[0].notes[0]
    assert (tmp_path / "new/graph.kuzu").read_bytes() == (tmp_path / "old/graph.kuzu").read_bytes()


def test_another_version_is_not_opened(tmp_path):
    make(tmp_path / "old", [TABLE])
    with open(tmp_path / "old/graph.kuzu", "r+b") as file:
        file.write(b"KUZU\x20")
    report = es.clean(tmp_path / "old", tmp_path / "new")
    assert (report.stores[0].state, "another version" in report.stores[0].notes[0]) == ("unchanged", True)


def test_a_spill_file_is_not_lost(tmp_path):
    make(tmp_path / "old", [TABLE])
    (tmp_path / "old/graph.kuzu.tmp").write_text("left by a crash, or the user's own")
    assert es.clean(tmp_path / "old", tmp_path / "new").stores[0].state == "unchanged"
    assert (tmp_path / "new/graph.kuzu.tmp").exists()


def test_clean_keeps_writes_that_only_the_log_has(tmp_path):
    make(tmp_path / "old", [TABLE])
    code = "import kuzu, os, sys; c = kuzu.Connection(kuzu.Database(sys.argv[1]))"
    code += "; c.execute(sys.argv[2]); os._exit(0)"
    cypher = (
        "CREATE (:T {id: 1, s: 'stays'}), (:T {id: 2, s: 'Ottilie Brandvold'}); MATCH (t:T {id: 2}) DELETE t"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "old/graph.kuzu", cypher], check=True)
    assert b"Brandvold" in (tmp_path / "old/graph.kuzu.wal").read_bytes()
    assert es.clean(tmp_path / "old", tmp_path / "new").exit_code == 0
    assert (os.listdir(tmp_path / "new"), holds(tmp_path / "new", "Brandvold")) == (["graph.kuzu"], False)
    with graph(tmp_path / "new") as query:
        assert query("MATCH (t:T) RETURN t.id, t.s") == [[1, "stays"]]


def test_a_live_node_gets_no_cause_and_no_export_is_advised(tmp_path):
    """As mem0's graph memory leaves it after a delete."""
    make(tmp_path, [TABLE, "CREATE (:T {id: 1, s: 'ottilie_brandvold'})"])
    (result,) = es.scan(tmp_path, values="Brandvold").results
    assert (result.verdict, {finding.cause for finding in result.findings}) == ("PRESENT", {None})
    said = " ".join(run("scan", tmp_path, "--value", "Brandvold", "--value", "Quennell").stdout.split())
    assert "first delete its node or relationship" in said
    assert "marks rows deleted" not in said and "EXPORT" not in said and "scan the export" not in said


def change_at_random(query, rng):
    """Returns the nodes and the relationships that have to be left, and every text that was written."""
    nodes, links, texts = {}, [], []

    def row():
        texts.append(person(rng)[1])
        embedding = array("f", [rng.uniform(0.1, 1) for _ in range(rng.randrange(4))]).tolist()
        return [texts[-1], rng.choice([None, embedding]), rng.choice([None, rng.getrandbits(62)])]

    def write(id):
        nodes[id] = row()
        given = {key: value for key, value in zip("sen", nodes[id]) if value is not None}
        query(f"CREATE (:N {{id: {id}, {', '.join(f'{key}: {value!r}' for key, value in given.items())}}})")

    query("CREATE NODE TABLE N(id INT64 PRIMARY KEY, s STRING, e FLOAT[], n INT64, extra STRING)")
    query("CREATE REL TABLE R(FROM N TO N, s STRING)")
    for id in range(60):
        write(id)
        a, b, dice = rng.choice(list(nodes)), rng.choice(list(nodes)), rng.random()
        text = row()[0]
        if dice < 0.4:
            query(f"MATCH (a:N {{id: {a}}}), (b:N {{id: {b}}}) CREATE (a)-[:R {{s: '{text}'}}]->(b)")
            links.append([a, text, b])
        elif dice < 0.6:
            query(f"MATCH (a:N {{id: {a}}}) DETACH DELETE a")
            links = [link for link in links if a not in link]
            del nodes[a]
        elif dice < 0.75:
            query(f"MATCH (a:N {{id: {a}}}) SET a.s = '{text}', a.extra = '{row()[0]}'")
            nodes[a][0] = text
        elif dice < 0.85:
            query(f"MATCH (:N {{id: {a}}})-[r:R]->() DELETE r")
            links = [link for link in links if link[0] != a]
        elif dice < 0.92:
            for step in (
                "CREATE NODE TABLE D(s STRING PRIMARY KEY)",
                f"CREATE (:D {{s: '{text}'}})",
                "CHECKPOINT",
                "DROP TABLE D",
            ):
                query(step)
    query("ALTER TABLE N DROP extra")
    return nodes, links, texts


@pytest.mark.parametrize("seed", range(3))
def test_clean_keeps_what_a_model_keeps_and_nothing_else(tmp_path, seed):
    with graph(tmp_path / "old") as query:
        nodes, links, texts = change_at_random(query, random.Random(seed))
    gone = [text for text in texts if text not in repr((nodes, links))]
    assert any(holds(tmp_path / "old", text) for text in gone)
    assert es.clean(tmp_path / "old", tmp_path / "new").exit_code == 0
    data = (tmp_path / "new/graph.kuzu").read_bytes()
    assert not [text for text in gone if text.encode() in data]
    with graph(tmp_path / "new") as query:
        assert {id: rest for id, *rest in query("MATCH (n:N) RETURN n.*")} == nodes
        assert sorted(query("MATCH (a)-[r:R]->(b) RETURN a.id, r.s, b.id")) == sorted(links)


def test_the_proof_notices_a_loss(tmp_path):
    index = "CALL CREATE_VECTOR_INDEX('T', 'near', 'v')"
    table = "CREATE NODE TABLE T(id INT64 PRIMARY KEY, v FLOAT[2])"
    make(
        tmp_path / "old", [table, "COMMENT ON TABLE T IS 'ours'", "CREATE (:T {id: 1, v: [1.0, 2.0]})", index]
    )
    losses = {
        "COMMENT ON TABLE T IS ''": {"schema"},
        "CALL DROP_VECTOR_INDEX('T', 'near')": {"indexes"},
    }
    steps = [functools.partial(make, tmp_path / "old", [statement]) for statement in losses]
    assert parts_lost(es.KuzuStore(tmp_path / "old/graph.kuzu"), tmp_path, *steps) == list(losses.values())


def test_packed_numbers_are_explained_and_an_encrypted_blob_is_not(tmp_path):
    def verdict():
        return es.scan(tmp_path, values="Ottilie Brandvold").results[0].verdict

    rows = "UNWIND range(1, 3000) AS i CREATE (:N {id: i, n: CAST(hash(i) % 16777216 AS INT64)})"
    make(tmp_path, ["CREATE NODE TABLE N(id INT64 PRIMARY KEY, n INT64, more BLOB)", rows])
    assert verdict() == "absent"
    secret = "".join(f"\\\\x{byte:02X}" for byte in random.Random(0).randbytes(6000))
    for change in (f"CREATE (:N {{id: 0, more: BLOB('{secret}')}})", "MATCH (n:N {id: 0}) DELETE n"):
        make(tmp_path, [change])
        assert verdict() == "inconclusive"
