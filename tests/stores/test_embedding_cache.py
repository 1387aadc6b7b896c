"""Files that hold only a vector."""

import json
import pickle
import struct

import pytest
from small_stores import cleaned, vector_of
from support import NAME, census, snapshot

import erasure_selfcheck as es

VECTOR = vector_of("a") + vector_of("b") + vector_of("c") + vector_of("d")
NPY = b"\x93NUMPY\1\0v\0" + b"{'descr': '<f4', 'fortran_order': False, 'shape': (128,), }".ljust(117) + b"\n"
FORMS = [json.dumps(VECTOR).encode(), pickle.dumps(VECTOR), NPY + struct.pack("<128f", *VECTOR)]


def test_a_cache_keeps_a_person_from_absent_and_clean_keeps_the_cache(tmp_path):
    cache = tmp_path / "data/cache"
    cache.mkdir(parents=True)
    for name, data in enumerate([*FORMS, b"not a vector"]):
        (cache / str(name)).write_bytes(data)
    assert census(cache.parent) == {"embedding-cache.entry": 3}
    report = es.scan(cache.parent, requests=[{"name": NAME}])
    assert report.results[0].verdict == "inconclusive"
    assert "if it is a cache, empty it" in " ".join(report.render().split())
    assert sorted(snapshot(cleaned(cache.parent, 3)).values()) == sorted(snapshot(cache).values())


@pytest.mark.parametrize("data", [list(range(-50, 50)), [abs(x) for x in VECTOR], VECTOR[:8], {"v": VECTOR}])
def test_other_lists_of_numbers_are_no_cache(tmp_path, data):
    (tmp_path / "data").write_text(json.dumps(data))
    assert not list(es.stores_marked_by(str(tmp_path / "data")))
