"""The leaves of an FTS5 index."""

import struct

import pytest

import erasure_selfcheck as es

FIRST = b"\x020a\7\2\2"  # the term "a", in row 7


def leaf(body, steps, first_rowid=0):
    return struct.pack(">HH", first_rowid, 4 + len(body)) + body + bytes(steps)


def test_a_term_whose_length_takes_two_bytes():
    data = leaf(FIRST + b"\1\x81\x48" + b"b" * 200 + b"\7\2\3", [4, 6])
    assert [term for term, _, _ in es.leaf_entries(data)] == [b"", b"0a", b"0" + b"b" * 200]


@pytest.mark.parametrize(
    "data",
    [
        leaf(FIRST, [4], first_rowid=99),
        leaf(FIRST + b"\x09\1b\7\2\3", [4, 6]),
        leaf(b"\x09" + FIRST[1:] + b"\1\1b\7\2\3", [4, 6]),
    ],
    ids=["a rowid past the end", "a prefix longer than the last term", "a term longer than its entry"],
)
def test_a_damaged_leaf_is_noticed(data):
    with pytest.raises(es.Unreadable):
        es.leaf_entries(data)
