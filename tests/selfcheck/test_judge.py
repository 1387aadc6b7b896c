"""The verdict on made-up sightings: any one thing that is missing or left over forbids `absent`."""

import pytest

import erasure_selfcheck as es

CAST = es.TrialRecords(es.RecordMaker(8), "id", filler=3)
CONTROL, FIRST, LAST = CAST.control.id, CAST.targets[0].id, CAST.targets[-1].id = "control", "first", "last"
PARTS = {
    "text": es.Place("file", format="Lance"),
    "vector": es.Place("file", kind="vector", format="Lance"),
    "key": es.Place("keys", es.KEY),
}


def sighting(ids):
    places = {id: list(PARTS.values()) for id in ids}
    return es.Sighting(
        {"query": list(ids), "history": list(ids)}, places, {es.Gap("file", es.OPAQUE, "why", "Lance")}
    )


@pytest.fixture
def before():
    return sighting(es.ids_of(CAST.watched))


@pytest.fixture
def now():
    return sighting([CONTROL])


def verdict(before, now, known=PARTS, fault=""):
    return es.Judge(CAST, before, set(known)).verdict(now, fault).verdict


def test_absent_when_all_was_seen_and_only_the_control_is_left(before, now):
    assert verdict(before, now) == "absent"


@pytest.mark.parametrize("id", [FIRST, LAST])
@pytest.mark.parametrize("part", PARTS)
def test_any_part_of_any_target_is_residue(before, now, id, part):
    now.places[id] = [PARTS[part]]
    assert verdict(before, now) == "PRESENT"


@pytest.mark.parametrize("surface", ["query", "history"])
def test_any_surface_of_the_api_is_residue(before, now, surface):
    now.api[surface].append(LAST)
    assert verdict(before, now) == "PRESENT"


@pytest.mark.parametrize("id", [CONTROL, FIRST, LAST])
@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("known", [PARTS, ["text"]])
def test_a_part_that_was_not_seen_of_one_record(before, now, id, part, known):
    before.places[id].remove(PARTS[part])
    assert verdict(before, now, known) == "inconclusive"


@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_is_known_to_be_stored_and_was_never_seen(before, now, part):
    for places in (*before.places.values(), *now.places.values()):
        places.remove(PARTS[part])
    assert verdict(before, now) == "inconclusive"
    assert verdict(before, now, PARTS.keys() - {part}) == "absent"


@pytest.mark.parametrize("part", PARTS)
def test_a_part_of_the_control_that_is_no_longer_seen(before, now, part):
    now.gaps.clear()
    now.places[CONTROL].remove(PARTS[part])
    assert verdict(before, now) == "inconclusive"


def test_the_control_has_to_be_on_disk_and_in_the_query(before, now):
    assert verdict(before, now._replace(places={})) == "control-failed"
    assert verdict(before, now._replace(api={"query": [], "history": [CONTROL]})) == "control-failed"


def test_the_api_has_to_have_had_every_target(before, now):
    before.api["query"].remove(LAST)
    assert verdict(before, now) == "inconclusive"


def test_a_failed_compaction_is_no_verdict(before, now):
    assert verdict(before, now, fault="it raised") == "compaction-failed"


@pytest.mark.parametrize("format", ["", "Parquet"])
def test_calibration_vouches_only_for_the_format_that_it_saw_through(before, now, format):
    now.gaps.add(es.Gap("other", es.OPAQUE, "why", format))
    assert verdict(before, now) == "inconclusive"


@pytest.mark.parametrize("when, id", [("before", LAST), ("before", CONTROL), ("now", CONTROL)])
def test_a_record_that_is_seen_only_outside_the_format_does_not_vouch_for_it(before, now, when, id):
    places = {"before": before, "now": now}[when].places
    places[id] = [place._replace(format="") for place in places[id]]
    assert verdict(before, now) == "inconclusive"


def test_a_doubt_about_the_control_is_dropped_and_any_other_gap_stays():
    records = es.TrialRecords(es.RecordMaker(8), "id", 0)
    needles = es.Needles(records.watched, es.Opened("", False, 8, []), {}, {})
    gaps = [(es.IN_DOUBT, 0), (es.IN_DOUBT, 1), (es.IN_DOUBT, None), (es.OPAQUE, 0)]
    dropped = [needles.is_doubt_of_control(es.Gap("index", code, "", needle=needle)) for code, needle in gaps]
    assert dropped == [True, False, False, False]
