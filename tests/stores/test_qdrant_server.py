"""The Qdrant server, and files that it wrote. No registry has the program, so CI has only the files."""

import gzip
import random
import shutil
import tarfile
from contextlib import closing

import pytest
from support import ROOT, census, read

import erasure_selfcheck as es

needs_server = pytest.mark.skipif(not shutil.which("qdrant"), reason="no qdrant program is on PATH")
GONE, STRANGER = {"name": "Ilse Vogt", "id": "ilse_vogt"}, {"name": "Quirin Abelforth"}
PLAIN = {"vectors": {"size": 64, "distance": "Cosine"}}
INDEXED = {
    "vectors": {**PLAIN["vectors"], "on_disk": True},
    "optimizers_config": {"indexing_threshold": 1, "flush_interval_sec": 1},
    "quantization_config": {"scalar": {"type": "int8"}},
}


def vector(number):
    rng = random.Random(number)
    return [rng.gauss(0, 1) for _ in range(64)]


def point(number):
    user = "ilse_vogt" if number == 7 else f"user_{number}0"
    payload = {"user_id": user, "text": f"Order {number} was shipped", "phone": 4915100000000 + number * 7919}
    return {"id": number, "vector": vector(number), "payload": payload}


def fill(server):
    """tests/stored/qdrant-1.18.3.tar.xz is what this left. Point 7 is deleted, replaced or never written."""
    for name, settings in {"deleted": INDEXED, "never": INDEXED, "replaced": PLAIN}.items():
        server.call("PUT", f"/{name}", **settings)
        for field, kind in {"user_id": "keyword", "text": "text", "phone": "integer"}.items():
            if settings is INDEXED:
                server.call("PUT", f"/{name}/index", field_name=field, field_schema=kind)
        numbers = [number for number in range(50) if (name, number) != ("never", 7)]
        server.call("PUT", f"/{name}/points", points=list(map(point, numbers)))
    server.compact()
    server.call("POST", "/deleted/points/delete", points=[7])
    server.call("PUT", "/replaced/points", batch={"ids": [7], "vectors": [vector(99)], "payloads": [{}]})
    for name in server.collections():
        server.call("POST", f"/{name}/snapshots")
    (server.directory / "streamed").mkdir()
    (server.directory / "streamed/download").write_bytes(
        server.request("GET", "/deleted/shards/0/snapshot")[1]
    )


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        tar.extractall(folder, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {})
    return folder


@pytest.fixture(scope="module", params=["stored", pytest.param("running", marks=needs_server)])
def data(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("qdrant") / "data"
    if request.param == "stored":
        return unpack(ROOT / "tests/stored/qdrant-1.18.3.tar.xz", folder)
    folder.mkdir()
    with closing(es.QdrantServer(folder, {})) as server:
        fill(server)
    return folder


def counts(folder):
    totals = dict.fromkeys(["deleted Qdrant points", "freed Qdrant payloads"], 0)
    for finding in es.scan(folder).results[0].findings:
        totals[finding.where] = totals.get(finding.where, 0) + finding.count
    return totals


@pytest.mark.parametrize("form", ["storage/collections", "snapshots"])
def test_a_deleted_point_is_found_and_one_that_was_never_there_is_absent(data, form):
    gone, _, its_vector = es.scan(
        data / form / "deleted", requests=[GONE, STRANGER], vectors=[vector(7)]
    ).results
    assert {"freed payload", "file contents"} <= {finding.where for finding in gone.findings}
    assert any("vector_storage" in finding.file for finding in its_vector.findings)
    causes = {"qdrant.snapshot"} if form == "snapshots" else {"qdrant.segment", "qdrant.wal"}
    assert {finding.cause for finding in gone.findings} == causes
    assert es.scan(data / form / "never", requests=[GONE]).results[0].verdict == "absent"


@pytest.mark.parametrize(
    "depth", ["packed", "half unpacked", "unpacked", "streamed", "streamed and unpacked"]
)
def test_a_snapshot_has_the_census_of_its_shard(data, tmp_path, depth):
    expected = counts(data / "storage/collections/deleted")
    assert (expected["deleted Qdrant points"], expected["freed Qdrant payloads"]) == (1, 1)
    (snapshot,) = data.glob("streamed/*" if "streamed" in depth else "snapshots/deleted/*.snapshot")
    folder = unpack(snapshot, tmp_path) if "unpacked" in depth else snapshot.parent
    for inner in list(folder.rglob("*.tar")) if depth == "unpacked" else ():
        unpack(inner, inner.with_suffix(""))
        inner.unlink()
    found = counts(folder)
    if "streamed" in depth:  # it comes with an empty WAL
        found["deletes and updates in the Qdrant WAL"] = 1
    assert found == expected


@pytest.mark.parametrize("form", ["gzip", "snapshot in a tar", "shard in a tar"])
def test_in_an_archive_the_deleted_vectors_are_not_counted(data, tmp_path, form):
    (snapshot,) = data.glob("snapshots/replaced/*.snapshot")
    (folder := tmp_path / "backups").mkdir()
    if form == "gzip":
        (folder / "backup").write_bytes(gzip.compress(snapshot.read_bytes()))
    else:
        with tarfile.open(folder / "backup", "w") as tar:
            tar.add(snapshot.parent if "snapshot" in form else unpack(snapshot, tmp_path / "shard"), "qdrant")
    person, its_vector = es.scan(folder, requests=[STRANGER], vectors=[vector(7)]).results
    assert (person.verdict, its_vector.verdict) == ("inconclusive", "PRESENT")
    assert person.problems == [f"backup: {es.NOT_COUNTED_INSIDE}"]
    assert es.scan(folder, requests=[STRANGER], accept={"backup": "expires"}).exit_code == 0


def test_an_overwrite_in_a_batch_is_counted_in_the_log(data):
    assert census(data / "storage/collections/replaced")["qdrant.wal"] == 1


def test_the_log_knows_where_a_value_ends(data):
    """In CBOR a short text follows a letter, which gives its length."""
    values = [es.Value("Ilse Vogt", es.NAME), es.Value("user_41", es.ID), es.Value("user_410", es.ID)]
    reading = read(data / "storage/collections/replaced", *values)
    assert [any("wal/" in place.file for place in reading.places(n)) for n in range(3)] == [True, False, True]
    assert not reading.places(1)


def test_a_cut_off_snapshot_has_no_verdict(data, tmp_path):
    (snapshot,) = data.glob("snapshots/never/*.snapshot")
    (tmp_path / snapshot.name).write_bytes(snapshot.read_bytes()[:100_000])
    assert es.scan(tmp_path, requests=[GONE]).results[0].verdict == "inconclusive"


def test_without_the_program_it_is_not_installed(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    (result,) = es.selfcheck("qdrant-server", scenario="quiet").results
    assert result.verdict == "not-installed" and "qdrant on PATH" in str(result.problems[0])


@needs_server
def test_the_self_check_and_its_remedy():
    for result in es.selfcheck("qdrant-server", scenario="all", purge=True).results:
        causes = {"qdrant.segment", "qdrant.wal", *["qdrant.snapshot"] * (result.scenario == "aged")}
        assert {finding.cause for finding in result.findings} == causes
        assert (result.verdict, result.after_purge) == ("PRESENT", "absent")


@needs_server
def test_it_answers_only_to_its_key(tmp_path):
    (tmp_path / "data").mkdir()
    with closing(es.QdrantServer(tmp_path / "data", {})) as server:
        assert (server.request("GET", "", key="another")[0], server.collections()) == (401, [])
