"""The LZ4 block decoder."""

import random

import pytest

from erasure.formats.lz4 import LZ4_WINDOW, lz4_block

# Literals, a match, a match into its own output with a long length, and the closing literals.
BLOCK = b"\x60Marta \x06\x00" + b"\x1f!\x01\x00\xff\x02" + b"\x50 done"
TEXT = b"Marta Mart" + b"!" * 277 + b" done"


def test_a_block_is_decoded_between_other_data():
    assert lz4_block(b"ab" + BLOCK + b"rest", len(TEXT), at=2) == (TEXT, 2 + len(BLOCK), True)


def test_a_cut_off_block_keeps_its_start_and_is_not_whole():
    for cut in range(len(BLOCK)):
        block = lz4_block(BLOCK[:cut], len(TEXT))
        assert TEXT.startswith(block.text) and not block.whole
    assert lz4_block(BLOCK[:-1], len(TEXT)).text == TEXT[:-1]


def test_a_wrong_size_is_not_whole_and_bounds_the_output():
    for size in (3, 8, 100, len(TEXT) - 1, len(TEXT) + 1):
        assert lz4_block(BLOCK, size)[::2] == (TEXT[:size], False)


def test_a_match_before_the_start_is_an_error_unless_the_start_is_lost():
    tail = b"\x20ab\x09\x00\x20cd"
    assert lz4_block(tail, 8)[::2] == (b"ab", False)
    assert lz4_block(tail, 8, lost=LZ4_WINDOW).text == b"ab\0\0\0\0cd"


def test_noise_never_raises_or_passes_the_size():
    rng = random.Random(1)
    for _ in range(500):
        noise = bytes(rng.choices(b"\0\1\x0f\x1f\xf0\xff", k=40))
        assert len(lz4_block(noise, 300, lost=rng.choice((0, LZ4_WINDOW))).text) <= 300


@pytest.mark.libraries
def test_it_agrees_with_the_reference_encoder():
    import pyarrow

    rng = random.Random(2)
    words = [rng.randbytes(rng.randint(1, 300)) for _ in range(50)] + [b"a" * 700]
    for count in (1, 2, 10, 2000):
        text = b"".join(rng.choices(words, k=count))
        packed = pyarrow.compress(text, "lz4_raw", asbytes=True)
        assert lz4_block(packed, len(text)) == (text, len(packed), True)
