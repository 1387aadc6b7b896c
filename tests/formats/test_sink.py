"""A format needs no reader: a list will do."""

import gzip

from support import tarred

import erasure_selfcheck as es


class ListSink(es.Sink):
    def __init__(self):
        super().__init__(es.Sought())
        self.added = []

    def search(self, data, place):
        self.added.append((place.file, data))

    def search_raw(self, pieces, place, *_, **__):
        self.search(b"".join(pieces), place)

    search_and_open = nested = search_raw
    read = open_head = cross_check = records = indexed = search_parsed_bytes = None


def test_a_tar_adds_its_members():
    es.read_tars(sink := ListSink(), es.Source([tarred(b"hello", "a.txt")]), es.Place("t"))
    assert ("t!a.txt", b"hello") in sink.added and not sink.reading.gaps


def test_a_cut_off_stream_adds_what_it_has_and_a_gap():
    es.read_compressed("gzip", sink := ListSink(), es.Source([gzip.compress(b"hello")[:-4]]), es.Place("z"))
    assert sink.added == [("z", b"hello")]
    assert [gap.code for gap in sink.reading.gaps] == [es.DAMAGED]
