"""Ranges of a file."""

import errno
import io
import os

from support import MAIL, not_on_windows, tarred, verdict_on

import erasure_selfcheck as es


def test_a_file_system_that_cannot_find_holes_is_read_to_the_end():
    class WithoutHoles(io.BufferedReader):
        def seek(self, offset, whence=os.SEEK_SET):
            if whence > os.SEEK_END:
                raise OSError(errno.EINVAL, "not supported")
            return super().seek(offset, whence)

    data = bytes(2 * es.CHUNK) + b"the end"
    assert b"".join(es.pieces_of(WithoutHoles(io.BytesIO(data)), skip_holes=True)) == data


@not_on_windows("Windows cannot seek holes")
def test_zeros_amid_data_are_no_hole_where_seeking_data_skips_a_region(tmp_path):
    class LikeMacOS(io.FileIO):
        def seek(self, at, whence=0):
            return super().seek(0, 2) if whence == os.SEEK_DATA else super().seek(at, whence)

    (tmp_path / "file").write_bytes(data := bytes(es.CHUNK) + b"data")
    with io.BufferedReader(LikeMacOS(tmp_path / "file")) as file:
        assert b"".join(es.pieces_of(file, skip_holes=True)) == data


def test_zeros_amid_data_are_no_hole_where_seeking_a_hole_fails(tmp_path):
    class LikeMacOS(io.FileIO):
        def seek(self, at, whence=0):
            if whence > os.SEEK_END:
                raise OSError(errno.ENXIO, "no hole follows")
            return super().seek(at, whence)

    (tmp_path / "file").write_bytes(data := bytes(es.CHUNK) + b"data")
    with io.BufferedReader(LikeMacOS(tmp_path / "file")) as file:
        assert b"".join(es.pieces_of(file, skip_holes=True)) == data


def test_a_preallocated_log_of_qdrant_in_a_tar(tmp_path):
    log = b"wal\0seed".ljust(1 << 20, b"\0")
    assert verdict_on(tmp_path, tarred(log, "shard/wal/open-1"), MAIL) == "absent"
