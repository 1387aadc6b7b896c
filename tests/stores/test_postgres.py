"""PostgreSQL's backend, census and remedy, on real servers. The remedy is run as `scan` prints it."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import types
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from postgres_server import STRANGER, Cluster, letter, people, programs
from support import ROOT, SCRIPT, run, run_json, snapshot

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries


@pytest.fixture(params=["newest", "oldest"])
def version(request):
    try:
        programs(request.param)
    except es.Missing as error:
        pytest.skip(str(error))
    return request.param


newest = pytest.mark.parametrize("version", ["newest"], indirect=True)


def verdicts(report):
    return {result.verdict for result in report.results}


def places(report):
    return {finding.where for result in report.results for finding in result.findings}


def counts(report):
    return {(finding.table, finding.where): finding.count for finding in report.census.findings}


def printed(report):
    (script,) = json.loads(report.render("json"))["statements"].values()
    return script


class Embedder:
    """Stands in for mem0's embedder and LLM."""

    def __init__(self, config=None):
        self.config = types.SimpleNamespace(embedding_dims=1536)

    def embed(self, text, action=None):
        rng = random.Random(text)
        return [rng.gauss(0, 1536**-0.5) for _ in range(1536)]


@contextmanager
def older_snapshot(cluster):
    """It keeps the server from pruning dead rows."""
    with closing(pytest.importorskip("psycopg").connect(f"{cluster.login} dbname=postgres")) as session:
        session.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        yield


def open_mem0(cluster, monkeypatch):
    mem0 = pytest.importorskip("mem0")
    from mem0.utils.factory import EmbedderFactory, LlmFactory

    monkeypatch.setitem(sys.modules, "stand_in", types.SimpleNamespace(Embedder=Embedder))
    monkeypatch.setitem(EmbedderFactory.provider_to_class, "openai", "stand_in.Embedder")
    monkeypatch.setattr(LlmFactory, "create", lambda *_: None)
    config = {"connection_string": f"{cluster.login} dbname=postgres", "hnsw": True}
    store = {"provider": "pgvector", "config": config}
    return mem0.Memory.from_config({"vector_store": store, "history_db_path": ":memory:"})


def fill_mem0(cluster, texts, monkeypatch):
    """Every second person is deleted. Version 9.5 has no pgvector, so it is given mem0's rows as arrays."""
    source = cluster if cluster.bin == programs("newest") else Cluster("newest")
    with source.running():
        memory = open_mem0(source, monkeypatch)
        added = [memory.add(text, user_id=f"u{n}", infer=False) for n, text in enumerate(texts)]
        ids = [reply["results"][0]["id"] for reply in added]
        rows = source.sql("COPY (SELECT id, vector::real[], payload FROM mem0) TO STDOUT")
        with older_snapshot(source):
            for id in ids[::2]:
                memory.delete(id)
        memory.vector_store.connection_pool.close()
    if source is not cluster:
        cluster.session(f"""CREATE TABLE mem0 (id uuid PRIMARY KEY, vector real[], payload jsonb);
            CREATE INDEX ON mem0 USING gin (to_tsvector('simple', payload->>'text_lemmatized'));
            COPY mem0 FROM STDIN;\n{rows}\n\\.\nDELETE FROM mem0 WHERE id IN {tuple(ids[::2])}""")
    return [Embedder().embed(text) for text in texts[::2]]


def fill_langgraph(cluster, texts, monkeypatch):
    module = pytest.importorskip("langgraph.checkpoint.postgres")
    from langgraph.graph import START, MessagesState, StateGraph

    if cluster.bin != programs("newest"):  # 9.5 has no ADD COLUMN IF NOT EXISTS
        steps = [step.replace("COLUMN IF NOT EXISTS", "COLUMN") for step in module.PostgresSaver.MIGRATIONS]
        monkeypatch.setattr(module.PostgresSaver, "MIGRATIONS", steps)
    builder = StateGraph(MessagesState).add_node("reply", lambda _: {"messages": [("ai", "Noted.")]})
    with (
        cluster.running(),
        module.PostgresSaver.from_conn_string(f"{cluster.login} dbname=postgres") as saver,
    ):
        saver.setup()
        graph = builder.add_edge(START, "reply").compile(checkpointer=saver)
        for n, text in enumerate(texts):
            graph.invoke({"messages": [("user", text)]}, {"configurable": {"thread_id": f"t{n}"}})
        with older_snapshot(cluster):
            for n in range(0, len(texts), 2):
                saver.delete_thread(f"t{n}")
    return []


@pytest.mark.parametrize("fill, table", [(fill_mem0, "mem0"), (fill_langgraph, "checkpoint_blobs")])
def test_a_librarys_deleted_people_are_found_counted_and_removed(version, fill, table, monkeypatch):
    cluster, everyone, rng = Cluster(version), people(1, 12), random.Random(1)
    sizes = [300, 2000, 2000, 300, 5000, 9000, 20000, 5000, 9000, 20000, 3000, 3000]
    vectors = fill(cluster, [letter(rng, *each) for each in zip(sizes, everyone)], monkeypatch)
    gone, kept = [value for who in everyone[::2] for value in who], [who[0] for who in everyone[1::2]]
    report = es.scan(cluster.data, values=gone + kept, vectors=vectors)
    for number, result in enumerate(report.results):
        region = "live" if len(gone) <= number < len(gone + kept) else "dead"
        wheres = {finding.where for finding in result.findings}
        assert {f"table {table}, {region} row", f"table {table}, WAL"} <= wheres
        assert result.problems == [] or all("words of deleted rows" in line for line in result.problems)
    assert counts(report)[table, "dead rows"] == (6 if table == "mem0" else 18)
    assert counts(report)[table, "ownerless TOAST values"] >= 8
    with cluster.running():
        contents = f"SELECT md5(string_agg(t::text, '' ORDER BY t::text)) FROM {table} t"
        before = cluster.sql(contents)
        cluster.sql(printed(report))
        assert cluster.sql(contents) == before
    report = es.scan(cluster.data, values=[*gone, STRANGER], vectors=vectors, control=kept[-1])
    assert (verdicts(report), counts(report)) == ({"absent"}, {})


ODD_TABLE = '"my ""schema"""."Notes; DROP TABLE emptied; -- :x \\q"'


def test_the_statements_on_a_cluster_that_has_seen_use(version):
    """Recycled segments, an emptied table, extended statistics, odd names, a tablespace, own settings."""
    cluster, (ann, bob, cyn) = Cluster(version), people(2, 3)
    (cluster.home / "space").mkdir()
    cluster.run("cp", "-r", "space", "tablespace")
    rows = "FROM generate_series(1, 200) n"
    extended = f"CREATE STATISTICS pairs ON who, kind, (upper(who)) FROM {ODD_TABLE};"
    switch = "SELECT pg_switch_wal();" if version == "newest" else "SELECT pg_switch_xlog();"
    setting = "wal_recycle = on" if version == "newest" else "wal_keep_segments = 2"
    cluster.session(f"""
        ALTER SYSTEM SET {setting};
        CREATE TABLE emptied AS SELECT '{ann[1]}'::text AS who {rows}; ANALYZE;
        CREATE TABLESPACE space LOCATION '{cluster.home}/tablespace';
        CREATE DATABASE "the other" TEMPLATE postgres;
        DELETE FROM emptied;
        \\connect "the other"
        DELETE FROM emptied;
        CREATE SCHEMA "my ""schema""\";
        CREATE TABLE {ODD_TABLE} (who text, kind int) TABLESPACE space; {extended * (version == "newest")}
        INSERT INTO {ODD_TABLE} SELECT CASE n % 2 WHEN 0 THEN '{bob[1]}' ELSE '{cyn[1]}' END, n % 4 {rows};
        {f"INSERT INTO {ODD_TABLE} VALUES ('{bob[1]}'); {switch}" * (12 if version == "newest" else 4)}
        ANALYZE; DELETE FROM {ODD_TABLE} WHERE who = '{bob[1]}'; CHECKPOINT""")
    settings = (cluster.data / "postgresql.auto.conf").read_bytes()
    report = es.scan(cluster.data, values=[ann[1], bob[1]])
    expected = {f"table {ODD_TABLE}, dead row", "table emptied, dead row", "table pg_statistic, live row"}
    assert expected <= places(report)
    assert ("table pg_statistic_ext_data, live row" in places(report)) == (version == "newest")
    assert len({f.file for f in report.results[1].findings if f.cause == "postgres.wal"}) >= 4
    assert f"VACUUM FULL {ODD_TABLE};\n" in printed(report)
    assert all(line in report.render("text") for line in printed(report).splitlines())
    check = f"""; \\connect "the other"
        SELECT count(*) FROM {ODD_TABLE}; SELECT count(*) FROM pg_stats WHERE attname = 'kind'"""
    assert cluster.session(printed(report) + check).split()[-2:] == ["100", "1"]
    after = es.scan(cluster.data, values=[ann[1], bob[1]], control=cyn[1])
    assert [(result.verdict, result.problems) for result in after.results] == [("absent", [])] * 2
    assert (cluster.data / "postgresql.auto.conf").read_bytes() == settings


def with_a_deleted_note(cluster):
    cluster.sql(f"CREATE TABLE notes AS SELECT '{STRANGER}'::text AS body")
    return es.pg_statements({"5": ["notes"]})


@newest
def test_an_older_snapshot_stops_the_statements(version):
    cluster = Cluster(version)
    with cluster.running():
        script = with_a_deleted_note(cluster)
        with older_snapshot(cluster), pytest.raises(RuntimeError, match="an older snapshot is open"):
            cluster.sql(f"DELETE FROM notes;\n{script}")
        cluster.sql(script)
    assert verdicts(es.scan(cluster.data, values=STRANGER)) == {"absent"}


@newest
def test_the_statements_outlast_wal_keep_size_and_give_up_on_a_slot(version):
    cluster = Cluster(version)
    with cluster.running("wal_keep_size=14MB"):
        cluster.sql("SELECT pg_create_physical_replication_slot('replica', true)")
        script = with_a_deleted_note(cluster)
        with pytest.raises(RuntimeError, match="a replication slot or the archiver holds 0000"):
            cluster.sql(f"DELETE FROM notes;\n{script}")
        assert (
            cluster.sql(
                "SELECT pg_drop_replication_slot('replica'); SELECT count(*) < 60 FROM pg_ls_waldir()"
            )
            == "t"
        )
        cluster.sql(script)
    assert verdicts(es.scan(cluster.data, values=STRANGER)) == {"absent"}


@newest
def test_a_person_is_not_absent_while_deleted_vectors_are_left(version, tmp_path):
    cluster, request = Cluster(version), [{"email": STRANGER}]
    cluster.session("""CREATE TABLE plain AS SELECT 1 AS n; CREATE TABLE embedded AS SELECT '[1,2]'::vector;
        BEGIN; DELETE FROM embedded; ROLLBACK; SELECT FROM embedded FOR UPDATE; DELETE FROM plain""")
    report = es.scan(cluster.slim(tmp_path / "before"), requests=request)
    assert (verdicts(report), counts(report)) == ({"absent"}, {("plain", "dead rows"): 1})
    cluster.session("BEGIN; INSERT INTO embedded VALUES ('[3,4]'); ROLLBACK")
    report = es.scan(cluster.slim(tmp_path / "after"), requests=request)
    assert (verdicts(report), counts(report)["embedded", "dead rows"]) == ({"inconclusive"}, 1)
    assert 'VACUUM FULL "public"."embedded";' in printed(report)


@newest
def test_clean_copies_a_cluster_unchanged_and_names_it(version, tmp_path):
    source = Cluster(version).slim(tmp_path / "source").parent
    done = run("clean", source, tmp_path / "dest")
    assert done.returncode == 3 and "only its server can rewrite it" in " ".join(done.stdout.split())
    contents = [
        {p.relative_to(top): v[0] for p, v in snapshot(top).items()} for top in (source, tmp_path / "dest")
    ]
    assert contents[0] == contents[1]


@newest
def test_the_self_check_with_real_sizes_on_an_aged_store(version):
    options = {"pgvector.dimensions": 1536, "pgvector.text_length": 8000}
    (result,) = es.selfcheck("pgvector", scenario="aged", purge=True, options=options).results
    assert (result.verdict, result.recovered, result.after_purge) == ("PRESENT", 8, "absent")
    assert result.checked == ["text", "index", "vector"] and result.api_returns == []
    # ANALYZE keeps a random part of the values, so there may be no target among them. A test above has both.
    assert {f.table for f in result.findings} - {"pg_statistic", "pg_statistic_ext_data"} == {"memories"}
    assert result.remedy["code"] == es.pg_statements({"5": ["memories"]})


@newest
def test_the_other_ways_to_delete(version):
    for way in ("subject", "drop", "overwrite"):
        (result,) = es.selfcheck("pgvector", scenario="quiet", delete=way, purge=True).results
        assert (result.verdict, result.after_purge) == ("PRESENT", "absent")


@newest
def test_a_baseline_of_the_first_release_still_passes(version):
    baseline = ROOT / "tests/stored/baseline-1-pgvector.json"
    code, report = run_json("pgvector", "--baseline", baseline)
    assert (code, [result["baseline"]["new"] for result in report["results"]]) == (0, [[], []])
    for result in report["results"]:
        assert {"postgres.wal", "postgres.heap"} <= {finding["cause"] for finding in result["findings"]}


def processes():
    """pid -> (parent, command line) of everything that is running."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                found[int(folder.name)] = int(parent), (folder / "cmdline").read_bytes()
    return found


def server_of(script):
    """The backend's child and its PostgreSQL server, once the script has started them."""
    running = processes()
    for pid, (parent, command) in running.items():
        if b"--listen_addresses=" in command and running.get(parent, [0])[0] == script:
            return parent, pid
    return None


@pytest.mark.parametrize("ending", ["success", "timeout", "error", "ctrl-c"])
@newest
def test_the_server_is_stopped(version, tmp_path, ending):
    env = {**os.environ, "TMPDIR": str(tmp_path)}
    command = [sys.executable, SCRIPT, "pgvector", "--scenario", "quiet", "--timeout", "15"]
    with subprocess.Popen(command, env=env, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)) as process:
        while not (found := server_of(process.pid)):
            assert process.poll() is None
            time.sleep(0.02)
        child, server = found
        folder = Path(os.readlink(f"/proc/{server}/cwd"))
        if ending != "success":
            how = {"timeout": signal.SIGSTOP, "error": signal.SIGKILL, "ctrl-c": signal.SIGINT}[ending]
            os.kill(process.pid if ending == "ctrl-c" else child, how)
    assert process.returncode == {"success": 1, "ctrl-c": 130}.get(ending, 3)
    assert not {child, server} & processes().keys()
    assert not folder.parent.exists()
