"""Ranges of a file."""

import errno
import io
import os

import erasure_selfcheck as es


def test_a_file_system_that_cannot_find_holes_is_read_to_the_end():
    class WithoutHoles(io.BytesIO):
        def seek(self, offset, whence=os.SEEK_SET):
            if whence > os.SEEK_END:
                raise OSError(errno.EINVAL, "not supported")
            return super().seek(offset, whence)

    data = bytes(2 * es.CHUNK) + b"the end"
    assert b"".join(es.pieces_of(WithoutHoles(data), skip_holes=True)) == data
