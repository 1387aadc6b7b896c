"""The rows of an Excel workbook. It keeps each text once, and its sheets have only the texts' numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import IO

from ..model.errors import IN_DOUBT, OPAQUE, PAST_LIMIT, Unreadable
from ..model.places import Place
from .base import Source
from .binary import IN_MEMORY, pieces_of, read_at, spooled
from .fields import Fields
from .sink import Sink

WORKBOOK_PART = r"xl/(?:sharedStrings|worksheets/[^/]+)\.xml"
LARGEST_PART = 8 * IN_MEMORY
NO_SHARED_TEXTS = "a sheet's texts are not beside it; save each sheet as CSV, and scan those"
SHEET_ROW, SHEET_CELL = rb"(?s)<row\b.*?</row>", rb"(?s)<c\b([^>]*?)(?:/>|>(.*?)</c>)"
SHARED_TEXT = rb"(?s)<si\b[^>]*?(?:/>|>(.*?)</si>)"


def without_tags(xml: bytes) -> bytes:
    """A formula, or the reading beside a Japanese name, is a text of its own."""
    return re.sub(rb"<[^>]*>", b"", re.sub(rb"</f>|<rPh\b[^>]*>", b"\t", xml))


def sheet_records(xml: bytes, shared: Sequence[bytes]) -> Iterator[Fields]:
    """The first row names the columns."""
    header: dict[bytes, str] = {}
    for row in re.finditer(SHEET_ROW, xml):
        cells = {}
        for number, (attributes, inside) in enumerate(re.findall(SHEET_CELL, row[0])):
            text, column = without_tags(inside), re.search(rb'\br="([A-Z]+)', attributes)
            is_shared = b't="s"' in attributes and text.isdigit() and int(text) < len(shared)
            cells[column[1] if column else b"%d" % number] = shared[int(text)] if is_shared else text
        yield [(header.get(column, ""), text) for column, text in cells.items()]
        header = header or {column: text[:40].decode("utf-8", "replace") for column, text in cells.items()}


def part_xml(file: IO[bytes]) -> bytes:
    if file.seek(0, 2) > LARGEST_PART:
        raise Unreadable(
            f"a part is over {LARGEST_PART >> 20} MiB; save it as CSV, and scan that", PAST_LIMIT
        )
    return read_at(file, 0, LARGEST_PART)


def read_workbook_part(sink: Sink, source: Source, place: Place) -> bool:
    """A sheet waits for the texts, which may come later in the archive."""
    if not sink.sought.texts:
        return False
    xml, folder = part_xml(source.file), re.sub(WORKBOOK_PART + "$", "", place.file)
    texts_name = folder + "xl/sharedStrings.xml"
    if place.file != texts_name and b't="s"' not in xml:
        return False
    kept = sink.keep(place.file, spooled(pieces_of(source.file)))
    if place.file == texts_name:
        with sink.excusing(lambda gap: gap.code == IN_DOUBT):  # its rows settle those
            sink.records(([("", without_tags(text))] for text in re.findall(SHARED_TEXT, xml)), place)
        sheets = [name for name in kept if name != texts_name and name.startswith(folder + "xl/worksheets/")]
    else:
        sink.gap(place, OPAQUE, NO_SHARED_TEXTS)
        sheets = [place.file] if texts_name in kept else []
    sink.search_and_open([re.sub(SHARED_TEXT if place.file == texts_name else SHEET_ROW, b"", xml)], place)
    shared = list(map(without_tags, re.findall(SHARED_TEXT, part_xml(kept[texts_name])))) if sheets else []
    for sheet in (place._replace(file=name) for name in sheets):
        sink.records(sheet_records(part_xml(kept[sheet.file]), shared), sheet)
        sink.withdraw(sheet, OPAQUE, NO_SHARED_TEXTS)
    return True
