"""What a scan can say of Kuzu and of its fork Ladybug, and the remedy on Ladybug.

The two libraries cannot be loaded into one process, so queries run in another.
"""

import base64
import json
import random
import subprocess
import sys
from importlib.util import find_spec

import pytest
from small_stores import cleaned
from support import MAIL, NAME, census

import erasure_selfcheck as es

pytestmark = [pytest.mark.libraries, pytest.mark.skipif(not find_spec("ladybug"), reason="needs ladybug")]
both = pytest.mark.parametrize("library", ["kuzu", "ladybug"])

QUERIES = """
import importlib, json, sys
library = importlib.import_module(sys.argv[1])
with library.Database(sys.argv[2]) as database, library.Connection(database) as connection:
    print(json.dumps([connection.execute(query).get_all() for query in json.load(sys.stdin)], default=str))
"""
PHONE, OTHER_PHONE, UUID = "5839201746", "4471029385", "6cad4a26-8d11-4ece-9738-f7d93d9c1724"
VECTOR = [round(random.Random(n).uniform(-1, 1), 4) for n in range(32)]  # short decimals are packed
NOBODY = [{"name": "Never Stored", "phone": "+49 30 7718 2640"}]


def ask(library, folder, *queries):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-c", QUERIES, library, folder / "graph"]
    return json.loads(subprocess.check_output(command, input=json.dumps(queries), text=True))


def verdicts(folder, **how):
    return [result.verdict for result in es.scan(folder, **how).results]


@both
def test_packed_values_are_read_while_live_and_never_cleared_while_they_may_be_left(tmp_path, library):
    data, sought = tmp_path / "data", {"values": [PHONE, UUID, OTHER_PHONE, MAIL], "vectors": [VECTOR]}
    ask(
        library,
        data,
        "CREATE NODE TABLE P(id INT64 PRIMARY KEY, key UUID, face FLOAT[32])",
        f"CREATE (:P {{id: {PHONE}, key: UUID('{UUID}'), face: {VECTOR}}}), (:P {{id: {int(PHONE) - 7}}})",
    )
    assert verdicts(data, **sought) == ["PRESENT", "PRESENT", "absent", "absent", "PRESENT"]
    ask(library, data, f"MATCH (p:P {{id: {PHONE}}}) DELETE p")
    phone, uuid, other_phone, mail, vector = verdicts(data, **sought)
    assert ("absent" in (phone, uuid, vector), other_phone, mail) == (False, "inconclusive", "absent")
    assert (verdicts(data, requests=[{"name": NAME}]), set(census(data))) == (
        ["inconclusive"],
        {"kuzu.pages"},
    )
    assert ask(library, cleaned(data, requests=NOBODY, **sought), "MATCH (p:P) RETURN p.id") == [
        [[5839201739]]
    ]


@both
@pytest.mark.parametrize(
    "made, undone",
    [
        ("CREATE NODE TABLE N(n INT64 PRIMARY KEY)", "DROP TABLE N"),
        ("ALTER TABLE R ADD n INT64", "ALTER TABLE R DROP n"),
    ],
)
def test_a_graph_of_texts_stays_clear_in_use_unless_it_dropped_something(tmp_path, library, made, undone):
    schema = "CREATE NODE TABLE T(s STRING PRIMARY KEY)", "CREATE REL TABLE R(FROM T TO T, s STRING)"
    ask(library, tmp_path, *schema, "CHECKPOINT", "CREATE (:T {s: 'a'})-[:R {s: 'b'}]->(:T {s: 'c'})")
    assert verdicts(tmp_path, requests=NOBODY) == ["absent"]
    ask(library, tmp_path, made, "CHECKPOINT", undone)
    assert verdicts(tmp_path, requests=NOBODY) == ["inconclusive"]


@pytest.mark.parametrize(
    "library, index",
    [
        ("kuzu", "CALL CREATE_FTS_INDEX('T', 'i', ['s'])"),
        ("ladybug", "CREATE ART INDEX i FOR (t:T) ON (t.s)"),
    ],
)
def test_an_index_may_keep_a_replaced_text_in_pieces(tmp_path, library, index):
    data, table = tmp_path / "data", "CREATE NODE TABLE T(id STRING PRIMARY KEY, s STRING)"
    ask(library, data, table, f"CREATE (:T {{id: 'a', s: '{MAIL}'}})", index)
    ask(library, data, "MATCH (t:T) SET t.s = 'gone'")
    assert verdicts(data, values=NAME) == ["inconclusive"]
    query = "CALL show_indexes() RETURN *"
    assert ask(library, cleaned(data, values=[NAME, MAIL]), query) == ask(library, data, query)


def test_a_key_that_is_split_over_two_pages_of_its_index():
    first = MAIL[:12].encode().rjust(4092, b"k") + (3).to_bytes(4, "little")
    pages = bytes(4096) + first + bytes(4096) + MAIL[12:].encode().ljust(4096, b"\0")
    assert MAIL.encode() in b"".join(es.key_seams(es.spooled([pages])))


RICH = r"""
CREATE SEQUENCE ticket START 5 INCREMENT 2
CREATE NODE TABLE P(id SERIAL PRIMARY KEY, s STRING DEFAULT 'nobody', n INT64 DEFAULT nextval('ticket'), at TIMESTAMP)
CREATE NODE TABLE `Odd one's`(k STRING PRIMARY KEY, b BLOB, d DECIMAL(10, 2), l STRING[], j JSON)
CREATE REL TABLE K(FROM P TO P, weight DOUBLE DEFAULT 0.5, MANY_ONE)
COMMENT ON TABLE P IS 'people'
CREATE MACRO greet(a) AS concat(a, '!')
UNWIND ['ann', 'bo', 'Ottilie Brandvold', 'cy'] AS s CREATE (:P {s: s, at: timestamp('2026-01-02 03:04:05.678')})
CREATE (:`Odd one's` {k: '', b: BLOB('\\xAA'), d: 1.25, l: ['', NULL], j: '{"a": 1}'})
MATCH (a:P), (b:P) WHERE b.id = a.id + 1 CREATE (a)-[:K]->(b)
CHECKPOINT
MATCH (a:P {id: 2}) DETACH DELETE a
""".strip().splitlines()  # noqa: E501
QUESTIONS = """
MATCH (p:P) RETURN p.* ORDER BY p.id
MATCH (o:`Odd one's`) RETURN o.*
MATCH (a:P)-[k:K]->(b:P) RETURN a.id, k.weight, b.id
CALL show_tables() RETURN name, comment ORDER BY name
CREATE (p:P) RETURN p.id, greet(p.s), p.n
""".strip().splitlines()


def test_clean_keeps_a_ladybug_graph_and_its_schema(tmp_path):
    ask("ladybug", data := tmp_path / "data", *RICH)
    assert verdicts(data, values="Brandvold") == ["PRESENT"]
    new = cleaned(data, requests=[{"name": "Ottilie Brandvold", "phone": PHONE}])
    assert [path.name for path in new.iterdir()] == ["graph"]
    assert ask("ladybug", new, *QUESTIONS) == ask("ladybug", data, *QUESTIONS)


def test_named_graphs_are_copied_unchanged(tmp_path):
    table = "CREATE NODE TABLE T(s STRING PRIMARY KEY)"
    ask("ladybug", tmp_path / "old", table, "CREATE GRAPH sales", "USE GRAPH sales", table)
    report = es.clean(tmp_path / "old", tmp_path / "new")
    assert [(unit.state, "named graph" in unit.notes[0]) for unit in report.stores] == [
        ("unchanged", True)
    ] * 2


@both
def test_after_any_change_to_a_clean_file_its_old_numbers_are_not_cleared(tmp_path, library):
    """A deleted relationship and an overwritten number leave no row, so only freed pages tell of them."""
    schema = "CREATE NODE TABLE T(id INT64 PRIMARY KEY, n INT64)", "CREATE REL TABLE R(FROM T TO T, n INT64)"
    ask(
        library,
        tmp_path / "data",
        *schema,
        f"CREATE (:T {{id: 1, n: 5}})-[:R {{n: {PHONE}}}]->(:T {{id: 2}})",
    )
    new = cleaned(tmp_path / "data", values=OTHER_PHONE)
    for change in ("MATCH ()-[r:R]->() DELETE r", "MATCH (t:T) SET t.n = 6", "CREATE (:T {id: 3})"):
        ask(library, new, change)
        assert verdicts(new, values=PHONE) != ["absent"]


def test_encrypted_texts_are_a_gap_and_packed_ids_are_not(tmp_path):
    table = "CREATE NODE TABLE T(id UUID PRIMARY KEY, s STRING, b BLOB)"
    ask("ladybug", tmp_path, table, "UNWIND range(1, 3000) AS n CREATE (:T {id: gen_random_uuid()})")
    assert verdicts(tmp_path, values=NAME) == ["absent"]
    secret = base64.b64encode(random.Random(0).randbytes(6000)).decode()
    ask("ladybug", tmp_path, f"CREATE (:T {{id: gen_random_uuid(), s: '{secret}'}})")
    assert verdicts(tmp_path, values=NAME) == ["inconclusive"]
