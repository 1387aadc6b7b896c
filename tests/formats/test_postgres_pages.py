"""PostgreSQL's byte layouts, without a server. tests/read/test_postgres.py has what a real one writes."""

import random
import struct
from contextlib import closing, suppress

import pytest
from postgres_bytes import datum, log_page, page, pglz
from support import MAIL, prose

from erasure.formats.postgres.pages import (
    TOAST_CHUNK,
    PgPage,
    pglz_block,
    picked_up_midway,
    with_datums_unpacked,
)
from erasure.formats.postgres.toast import Chunk, ChunkIndex
from erasure.formats.postgres.values import ALIGNED_NUMERIC, carved_floats, carved_numerics, carved_text
from erasure.formats.postgres.wal import xlog_parts, xlog_records
from erasure.model.errors import Unreadable


@pytest.mark.parametrize("seed", range(12))
def test_pglz_whole_cut_off_and_in_a_row(seed):
    rng = random.Random(seed)
    start = rng.choice([b"", b"a" * 300, b"ab" * 40, b"abb" * 9, b"\0\0\0\0"])
    text = start + prose(rng, rng.choice([100, 6000])).encode() + rng.randbytes(50)
    packed = pglz(text)
    assert pglz_block(packed, len(text)) == (text, len(packed), True)
    part = pglz_block(packed[: rng.randrange(len(packed))], len(text))
    assert text.startswith(part.text) and not part.whole
    assert list(with_datums_unpacked(b"before" + datum(text) + b"after"))[1:] == [text, b"after"]


def test_a_value_whose_end_is_overwritten_comes_in_both_forms():
    text = f"{MAIL} {prose(random.Random(0), 900)}".encode()
    row = datum(text)[:-40] + b"\xff" * 40
    decoded, raw = with_datums_unpacked(row)
    assert decoded.startswith(text[:500]) and raw == row


def test_pglz_is_picked_up_without_its_start():
    rng = random.Random(1)
    packed = pglz(f"{prose(rng, 3000)} zq.xwv7@jk9.yb {prose(rng, 100)}".encode())
    assert b"zq.xwv7@jk9.yb" not in packed
    assert sum(any(b"zq.xwv7@jk9.yb" in t for t in picked_up_midway(packed[n:])) for n in range(1, 21)) > 15


def test_jsonb_numbers():
    negative, large = (
        struct.pack("<I3H", 10 << 2, 0xA37F, 123, 4500),
        struct.pack("<I3H", 10 << 2, 0x8001, 1, 2),
    )
    assert list(carved_numerics(negative + bytes(2) + large, ALIGNED_NUMERIC)) == ["-0.012345", "10002"]


def test_chunks_are_joined_in_order_and_a_gap_or_another_copy_is_a_run_of_its_own():
    a, b, c = (letter * TOAST_CHUNK for letter in (b"a", b"b", b"c"))
    copies = [(7, 3, b"end", 0), (7, 1, b, 0), (7, 0, a, 1), (7, 1, b[:99], 2), (7, 0, c, 2)]
    copies += [(8, 0, a[:50], 2), (8, 1, b"rest", 2)]
    with closing(ChunkIndex()) as chunks:
        for offset, (value, number, data, rank) in enumerate(copies):
            chunks.add(Chunk(1, 0, 0, value, number, offset, len(data), rank))
        runs = [(run[0].number, data) for run, data in chunks.runs(lambda chunk: copies[chunk.offset][2])]
        assert runs == [(0, c), (0, a + b), (3, b"end"), (0, a[:50]), (1, b"rest")]
        assert chunks.ownerless() == 1


def test_rows_have_to_fill_the_end_of_their_page():
    assert PgPage(page([(8160, 30), (8128, 32)], 8128)).rows() == [(8128, 8160), (8160, 8190)]
    for pointers in ([(8160, 30)], [(8160, 30), (8128, 20)], [(8160, 40), (8128, 32)]):
        with pytest.raises(Unreadable):
            PgPage(page(pointers, 8128)).rows()


def test_a_freed_row_without_its_header_is_told_from_one_with_it():
    row = b"\7" * 18 + b"\2\0\2\x09\x18\0" + b"data" * 10
    assert PgPage(page([], 8192, bytes(16) + row)).beheaded() == b""
    assert PgPage(page([], 8192, row[24:] + row)).beheaded() == b"data" * 10


def test_a_record_is_whole_only_if_its_pages_follow_each_other():
    record = struct.pack("<I20xBI", 9029, 254, 9000) + b"x" * 9000
    first, rest = log_page(8192, 0, record[:8168]), record[8168:]
    for address, whole in ((16384, [record]), (32768, [])):
        found = list(xlog_records([first, log_page(address, len(rest), rest)]))
        assert [data for _, data, magic in found if magic] == whole
        assert b"".join(data for _, data, _ in found).rstrip(b"\0") == record
    assert xlog_parts(record, 0xD118) == ([], b"x" * 9000)
    with pytest.raises(Unreadable):
        xlog_parts(record + b"x" * 8, 0xD118)


def test_noise_raises_nothing_but_damage():
    for seed in range(200):
        rng = random.Random(seed)
        noise = bytes(rng.choices(b"\0\0\0\1\2\3\x18 @\x80\xfe\xff", k=rng.randrange(600)))
        assert sum(map(len, [*with_datums_unpacked(noise), *picked_up_midway(noise)])) >= len(noise) // 2
        carved_floats(noise), carved_text(noise)
        with suppress(Unreadable):
            xlog_parts(noise, 0xD118)
        parsed = PgPage(page([], 8192, noise))
        assert all(at + size <= 8192 for _, _, at, size in parsed.freed_chunks())


@pytest.mark.parametrize(
    "header", [(24, 8192, 8192, 0x2005), (20, 8192, 8192, 0x2004), (64, 32, 8192, 0x2004)]
)
def test_a_page_of_another_layout_or_with_crossed_bounds_is_damaged(header):
    with pytest.raises(Unreadable):
        PgPage(struct.pack("<12x4H8172x", *header))


@pytest.mark.parametrize("more_stored, more_raw", [(len(MAIL), 0), (0, 50)])
def test_a_value_whose_lengths_do_not_add_up_replaces_no_bytes(more_stored, more_raw):
    text = prose(random.Random(2), 900).encode()
    packed = pglz(text)
    lengths = struct.pack("<II", len(packed) + more_stored + 8 << 2 | 2, len(text) + more_raw)
    row = lengths + packed + MAIL.encode()
    decoded, raw = with_datums_unpacked(row)
    assert decoded.startswith(text) and raw == row


@pytest.mark.parametrize("length", [0, 9000], ids=["behind the log's end", "in a record that never ends"])
def test_bytes_of_no_whole_record_are_handed_on(length):
    pages = [log_page(8192, 0, struct.pack("<I20x", length) + MAIL.encode())]
    assert [magic for _, data, magic in xlog_records(pages) if MAIL.encode() in data] == [0]
