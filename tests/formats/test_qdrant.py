"""Reading Qdrant's segments and log."""

import gzip
import random
import shutil
import struct
import subprocess
import tarfile
import uuid

import pytest
from fuzz import mutate
from shards import SEGMENT, Shard, library, person, small_shard, vector, write_files
from support import MAIL, assert_only_finds, read, verdict

import erasure_selfcheck as es
from erasure.formats.qdrant.files import live_spans
from erasure.formats.qdrant.log import logged_changes

real = pytest.mark.libraries
STRANGER = "quirin.abelforth@example.net"
PAGE, TRACKER = f"{SEGMENT}/payload_storage/page_0.dat", f"{SEGMENT}/payload_storage/tracker.dat"


def regions(folder, values):
    """For each value, the regions in which it is found; and why the folder cannot be `absent`."""
    reading = read(folder, *values)
    found = [{place.region for place in reading.places(needle)} for needle in range(len(values))]
    return found, {(spot.file, spot.reason) for spot in reading.gaps}


def test_a_freed_payload_is_decoded(tmp_path):
    write_files(tmp_path, small_shard())
    assert not any(MAIL.encode() in data for data in small_shard().values())
    assert regions(tmp_path, [MAIL, "and coffee again"])[0] == [{"freed payload"}, {"live payload"}]
    assert_only_finds(tmp_path, MAIL)


FAULTS = {
    "a page that is cut off": (PAGE, lambda data: data[:600]),
    "a live payload of zeros": (PAGE, lambda data: data[:128] + bytes(896)),
    "a live payload of another size": (PAGE, lambda data: data[:128] + b"\x70" + data[129:]),
    "bytes that are no payload": (PAGE, lambda data: data[:700] + b"\x91\x17" + data[702:]),
    "bytes between two payloads": (PAGE, lambda data: data[:100] + b"\x91\x17" + data[102:]),
    "a live payload that is no JSON": (PAGE, lambda data: data.replace(b'again"}', b"again..")),
    "a live payload with a zero": (PAGE, lambda data: data.replace(b"again", b"ag\0in")),
    "a tracker that is cut off": (TRACKER, lambda data: data[:20]),
    "an append-only storage": (
        f"{SEGMENT}/payload_storage/config.json",
        lambda _: b'{"page_size_bytes":1024}',
    ),
    "a log that is cut off": ("wal/open-1", lambda data: data[:30]),
    "a log of another version": ("wal/open-1", lambda data: b"wal\1" + data[4:]),
    "a configuration that is cut off": (f"{SEGMENT}/segment.json", lambda data: data[:30]),
    "payloads in RocksDB": (f"{SEGMENT}/segment.json", lambda data: data.replace(b"mmap", b"on_disk")),
    "a freed entry in a text index": (f"{SEGMENT}/payload_index/a-text-text/tracker.dat", lambda _: bytes(4)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_what_is_not_accounted_for_is_inconclusive_in_one_line(tmp_path, fault):
    files, (name, change) = small_shard(), FAULTS[fault]
    write_files(tmp_path / "shard", files | {name: change(files[name])})
    (found, _), gaps = regions(tmp_path, [MAIL, STRANGER])
    assert found
    assert [file for file, _ in gaps] == ["shard"]
    assert verdict(tmp_path, STRANGER) == "inconclusive"


@pytest.mark.parametrize("name, old", [("wal/open-1", bytes(40)), (f"{SEGMENT}/segment.json", b"size")])
def test_the_log_and_the_configuration_are_searched_too(tmp_path, name, old):
    files = small_shard()
    write_files(tmp_path, files | {name: files[name].replace(old, STRANGER.encode(), 1)})
    assert verdict(tmp_path, STRANGER) == "PRESENT"


def test_vectors_in_rocksdb_are_inconclusive(tmp_path):
    files, name, sought = small_shard(), f"{SEGMENT}/segment.json", vector(random.Random(0), 32)
    write_files(tmp_path, files)
    assert verdict(tmp_path, sought) == "absent"
    write_files(tmp_path, {name: files[name].replace(b'"size"', b'"storage_type":"Memory","size"')})
    assert verdict(tmp_path, sought) == "inconclusive"


@real
def test_a_point_that_the_log_writes_twice_is_a_change(tmp_path):
    rng = random.Random(9)
    with Shard(tmp_path, wal=True) as shard:
        for ids in ([1, 2], [3], [2]):
            shard.add(rng, ids)
    assert logged_changes(sorted(tmp_path.glob("wal/open-*"))) == 1


def test_an_index_without_its_payloads_is_inconclusive(tmp_path):
    write_files(tmp_path, small_shard())
    assert verdict(tmp_path / SEGMENT / "payload_index", STRANGER) == "inconclusive"
    shutil.rmtree(tmp_path / SEGMENT / "payload_storage")
    assert verdict(tmp_path, STRANGER) == "inconclusive"


def test_a_page_under_another_name(tmp_path):
    (tmp_path / "page.gz").write_bytes(gzip.compress(small_shard()[PAGE].ljust(32 << 20, b"\0"), 1))
    assert verdict(tmp_path, MAIL) == "PRESENT"


def test_a_shard_in_a_container_that_is_not_known_is_inconclusive(tmp_path):
    (tmp_path / "disk.img").write_bytes(bytes(512) + b"".join(small_shard().values()))
    assert verdict(tmp_path, STRANGER) == "inconclusive"


def test_damage_elsewhere_never_hides_a_payload_and_nothing_crashes(tmp_path):
    files = small_shard()
    for seed in range(150):
        rng = random.Random(seed)
        victim = rng.choice(sorted(files))
        damaged = files | {victim: mutate(rng, files[victim])}
        write_files(tmp_path, damaged)
        reading = read(tmp_path, MAIL)
        assert reading.places(0) or damaged[PAGE][:128] != files[PAGE][:128], seed
        for entry in es.Listing({str(tmp_path): ""}).files:
            list(es.census_of(es.Reader(es.Matcher([MAIL])), entry, set()))


@real
@pytest.mark.parametrize("length, threshold", [(60, None), (9000, None), (60, 1)])
def test_live_and_deleted_people(tmp_path, length, threshold):
    with Shard(tmp_path, indexing_threshold=threshold) as shard:
        people = shard.add(random.Random(1), range(20), length)
        assert shard.shard.optimize() == bool(threshold)
        shard.delete_points(list(range(10)))
    found, gaps = regions(tmp_path, [*(mail for _, mail in people.values()), STRANGER])
    assert (found, gaps) == ([{"freed payload"}] * 10 + [{"live payload"}] * 10 + [set()], set())


@real
def test_a_tail_whose_start_was_overwritten(tmp_path):
    rng = random.Random(2)
    with Shard(tmp_path) as shard:
        name, mail = person(rng)
        text = " ".join(person(rng)[0] for _ in range(300)) + f" {name} {mail} " + rng.randbytes(20).hex()
        shard.upsert_points([shard.edge.Point(2, vector(rng, 32), {"text": text})])
        shard.delete_points([2])
        shard.add(rng, [3], 900)
    page = next(tmp_path.glob("segments/*/payload_storage/page_0.dat"))
    assert mail.encode() not in page.read_bytes()
    (found, _), gaps = regions(tmp_path, [mail, STRANGER])
    assert (found, [file for file, _ in gaps]) == ({"freed payload"}, ["."])


@real
def test_a_payload_that_crosses_into_the_next_page(tmp_path):
    rng = random.Random(3)
    name, mail = person(rng)

    def noise(size):
        return rng.randbytes(size).translate(bytes(35 + byte % 57 for byte in range(256))).decode()

    with Shard(tmp_path) as shard:
        for id in range(4):  # of a page's 32 MiB, they leave 4
            shard.upsert_points([shard.edge.Point(id, vector(rng, 32), {"text": noise(7_000_000)})])
        text = "".join(f"{name} {noise(20_000)} " for _ in range(250)) + mail  # each name refers to the last
        shard.upsert_points([shard.edge.Point(32, vector(rng, 32), {"text": text})])
        second = next(tmp_path.glob("segments/*/payload_storage/page_1.dat"))
        assert min(live_spans(second)) < 0
        shard.delete_points([32])
    assert regions(tmp_path, [mail, STRANGER]) == ([{"freed payload"}, set()], set())


@real
def test_the_words_of_a_text_index(tmp_path):
    """They outlast the payload, whose blocks the next write takes."""
    rng, edge = random.Random(4), library()
    with Shard(tmp_path) as shard:
        shard.create_field_index("phrases", edge.TextIndexParams(phrase_matching=True))
        shard.create_field_index("words", edge.PayloadSchemaType.Text)
        payload = {"phrases": "I met Marta Oyelaran", "words": "and then Ottilie von Brandvold"}
        shard.upsert_points([edge.Point(1, vector(rng, 32), payload)])
        assert verdict(tmp_path, STRANGER) == "absent"
        shard.delete_points([1])
        shard.upsert_points([edge.Point(2, vector(rng, 32), {"other": rng.randbytes(50).hex()})])
    found, _ = regions(tmp_path, ["Marta Oyelaran", "Brandvold"])
    assert "full-text index" in found[0]
    assert found[1] and "freed payload" not in found[1]
    assert verdict(tmp_path, "Ottilie von Brandvold") == "inconclusive"


@real
def test_freed_numbers_hide_only_what_could_be_a_number(tmp_path):
    rng, edge, user = random.Random(5), library(), str(uuid.UUID(int=3**80))
    with Shard(tmp_path) as shard:
        shard.create_field_index("user", edge.PayloadSchemaType.Uuid)
        shard.upsert_points([edge.Point(1, vector(rng, 32), {"user": user})])
        shard.delete_points([1])
        shard.upsert_points([edge.Point(2, vector(rng, 32), {"other": rng.randbytes(40).hex()})])
    assert (verdict(tmp_path, user), verdict(tmp_path, STRANGER)) == ("inconclusive", "absent")


@real
def test_a_logged_vector_with_floats_of_two_widths(tmp_path):
    rng = random.Random(6)
    mixed = [
        struct.unpack("e", struct.pack("e", x))[0] if n % 3 else x for n, x in enumerate(vector(rng, 32))
    ]
    with Shard(tmp_path, wal=True) as shard:
        shard.upsert_points([shard.edge.Point(1, mixed)])
    shutil.rmtree(tmp_path / "segments")
    assert (verdict(tmp_path, mixed), verdict(tmp_path, vector(rng, 32))) == ("PRESENT", "absent")


@real
@pytest.mark.parametrize("kind", ["scalar", "Uint8", "Turbo8"])
def test_quantised_vectors_are_inconclusive_and_text_is_not(tmp_path, kind):
    rng, edge = random.Random(7), library()
    vectors = edge.EdgeVectorParams(
        32, edge.Distance.Dot, datatype=getattr(edge.VectorStorageDatatype, kind, None)
    )
    quantised = edge.ScalarQuantizationConfig(edge.ScalarType.Int8) if kind == "scalar" else None
    with Shard(tmp_path, vectors=vectors, quantised=quantised, indexing_threshold=1) as shard:
        shard.add(rng, range(60))
        shard.shard.optimize()
    assert (verdict(tmp_path, vector(rng, 32)), verdict(tmp_path, STRANGER)) == ("inconclusive", "absent")


@real
@pytest.mark.parametrize("form", ["whole", "snapshot", "gnu", "pax"])
def test_a_shard_in_a_tar(tmp_path, form):
    """A server's snapshot is a tar with a tar for each segment. The last two forms leave the holes out."""
    with Shard(tmp_path / "shard") as shard:
        people = shard.add(random.Random(8), range(5))
        shard.delete_points([2])
    (segment,) = (tmp_path / "shard").glob("segments/*")
    shutil.rmtree(segment / "vector_storage")  # only to keep the archive small
    if form == "snapshot":
        with tarfile.open(f"{segment}.tar", "w") as inner:
            inner.add(segment, "snapshot/files")
        shutil.rmtree(segment)
    (tmp_path / "backups").mkdir()
    sparse = ["--sparse", f"--format={form}"] if form in ("gnu", "pax") else []
    subprocess.run(["tar", *sparse, "-cf", "backups/memories.snapshot", "shard"], cwd=tmp_path, check=True)
    (found, _), gaps = regions(tmp_path / "backups", [people[2][1], STRANGER])
    assert (found, gaps) == ({"freed payload"}, set())
