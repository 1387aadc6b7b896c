"""Each place in which a page or a record can keep a value, alone. A real cluster has it in several."""

import io
import random
import struct
from contextlib import closing
from types import SimpleNamespace

import pytest
from postgres_bytes import datum, log_record, log_segment, page_of, pglz, toast_row
from support import MAIL, prose, verdict_on

import erasure_selfcheck as es

STRANGER = "never.stored77@example.org"
TEXT = f"{prose(random.Random(0), 900)} example.org {MAIL} {prose(random.Random(1), 900)}".encode()
PACKED, NOISE = datum(TEXT)[4:], random.Random(2).randbytes(200)
HEADER, ROW_HEADER = bytes(18), b"\7" * 18 + b"\2\0\2\x09\x18\0"


def image(row=ROW_HEADER, free=b"", special=8192):
    whole = page_of(row, free)
    return log_record(image=whole[:16] + struct.pack("<H", special) + whole[18:2000] + whole[3000:])


def chunk(data, number=0):
    return log_record(toast_row(number, data))


READ = {
    "a record's data": log_record(MAIL.encode()),
    "an index's image": image(MAIL.encode(), special=8176),
    "a row in an image": image(ROW_HEADER + MAIL.encode()),
    "a freed row in an image": image(free=bytes(12) + ROW_HEADER + MAIL.encode()),
    "a chunk": chunk(PACKED),
    "a chunk in an image": image(HEADER + toast_row(0, PACKED)),
    "behind a chunk": log_record(toast_row(0, b"short") + MAIL.encode()),
    "behind a chunk in an image": image(HEADER + toast_row(0, b"short") + MAIL.encode()),
}
UNREAD = {
    "a freed row without its start": log_segment(image(free=NOISE)),
    "a record without its start": log_segment(NOISE, len(NOISE)),
    "a later chunk alone": log_segment(chunk(NOISE, 1)),
    "the start of a value": log_segment(chunk(struct.pack("<I", 400) + pglz(TEXT[:200]))),
    "the start of a very long value": log_segment(chunk(struct.pack("<I", 1 << 20) + PACKED[4:])),
    "a compressed image that is cut off": log_segment(
        log_record(image=pglz(page_of(ROW_HEADER, TEXT))[:-9], compressed=True)
    ),
    "the same, of an index": log_segment(log_record(image=pglz(TEXT)[:-9], compressed=True)),
}


def verdicts(folder, segment):
    return [verdict_on(folder, segment, value, "000000010000000000000001") for value in (MAIL, STRANGER)]


@pytest.mark.parametrize("place", READ)
def test_a_value_is_found(tmp_path, place):
    assert MAIL.encode() not in PACKED
    assert verdicts(tmp_path, log_segment(READ[place])) == ["PRESENT", "absent"]


def test_bytes_behind_a_whole_compressed_value_are_searched(tmp_path):
    whole = struct.pack("<I", 280) + pglz(b"abcdef" + b"x" * 274)  # eight items fill one control byte
    assert verdicts(tmp_path, log_segment(chunk(whole + MAIL.encode())))[0] == "PRESENT"


@pytest.mark.parametrize("piece", UNREAD)
def test_a_piece_that_may_hide_one_is_inconclusive(tmp_path, piece):
    assert verdicts(tmp_path, UNREAD[piece])[1] == "inconclusive"


def test_a_row_of_a_toast_table_has_to_be_a_chunk():
    with closing(es.ChunkIndex()) as chunks, pytest.raises(es.Unreadable, match="TOAST table is damaged"):
        reader = es.ClusterReader(es.Reader(es.Matcher([MAIL])), "", {}, chunks)
        list(reader.read_rows(es.PgPage(page_of(ROW_HEADER + PACKED)), es.Relation(kind="toast"), []))


@pytest.mark.parametrize(
    "packed, size",
    [(b"\0abcdefgh" * 500, 20_000), (pglz(b"abcdef" + b"x" * 274), 280)],
    ids=["it yields too little", "it ends too early"],
)
def test_text_in_what_only_starts_like_a_compressed_value_is_searched(packed, size):
    row = struct.pack("<II", len(packed + MAIL.encode()) + 8 << 2 | 2, size) + packed + MAIL.encode()
    assert MAIL.encode() in b"".join(es.with_datums_unpacked(row))


@pytest.mark.parametrize("in_table, in_doubt", [(NOISE, False), (bytes(200), True)])
def test_a_later_chunk_in_the_log_is_in_doubt_unless_its_table_has_it(tmp_path, in_table, in_doubt):
    (log := tmp_path / "log").write_bytes(UNREAD["a later chunk alone"])
    reader = es.Reader(es.Matcher([MAIL]))
    cluster = SimpleNamespace(relations=lambda _: {}, page=lambda *_: in_table)
    with closing(es.ChunkIndex()) as chunks:
        es.ClusterReader(reader, "", {str(log): "log"}, chunks).read_log(cluster, io.BytesIO())
    assert bool(reader.reading.gaps) == in_doubt
