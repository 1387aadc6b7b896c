"""Graphiti on Kuzu."""

import os

import pytest
from support import need, read, run, run_json

import erasure_selfcheck as es


@pytest.mark.libraries
@pytest.mark.parametrize("scenario", ["quiet", "aged"])
def test_the_self_check_and_its_remedy(scenario):
    need("graphiti")
    (result,) = es.selfcheck("graphiti", scenario=scenario, purge=True).results
    assert (result.after_delete, result.verdict, result.after_purge) == ("PRESENT", "PRESENT", "absent")
    assert {finding.cause for finding in result.findings} == {"kuzu.pages"}
    assert "deprecated its Kuzu driver" in result.notes[0]


@pytest.mark.libraries
def test_only_its_library_shows_a_vector_of_short_decimals(tmp_path):
    """It packs those as integers, as it often does with real embeddings."""
    need("graphiti")
    record = es.RecordMaker(64).record()
    record.vector = [round(x, 4) for x in record.vector]
    store, (episode, person, fact, _) = es.Graphiti(tmp_path, {}), es.Graphiti.episode(record)
    fact.fact_embedding = record.vector
    for part in (episode, person, fact):
        es.finished(part.save(store.driver))
    store.compact()
    assert {needle for needle, _ in read(tmp_path, record.marker, record.vector).hits} == {0, 1}
    reading = read(tmp_path, record.marker, record.vector, libraries=False)
    assert {needle for needle, _ in reading.hits} == {0}
    assert {spot.format for spot in reading.gaps} == {"Kuzu"}


@pytest.mark.libraries
def test_the_probe_keeps_even_such_a_vector_visible(tmp_path):
    need("graphiti")
    record = es.RecordMaker(64).record()
    record.vector = [round(x, 4) for x in record.vector]
    es.Graphiti(tmp_path, {}).write([record])
    assert read(tmp_path, record.vector, libraries=False).hits


def test_a_version_without_the_kuzu_driver_is_not_installed(tmp_path):
    (tmp_path / "graphiti_core/driver").mkdir(parents=True)
    (tmp_path / "graphiti_core/__init__.py").write_text("")
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}
    result = run_json("graphiti", env=env)[1]["results"][0]
    assert result["verdict"] == "not-installed"
    assert "no Kuzu driver" in result["problems"][0]
    assert "no Kuzu driver" in run("--list", env=env).stdout
