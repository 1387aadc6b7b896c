"""The rows of a request file: CSV, .xlsx, or a dict for each person."""

from __future__ import annotations

import io
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Union

from ..model.errors import UsageError
from ..model.values import as_list
from .columns import HEADER_WITHIN, known_headers
from .values import MOST_TEXT_MB, read_input, text_of

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

RequestSource = Union[str, "os.PathLike[str]", Iterable[Mapping[str, Any]]]
MOST_PEOPLE, MOST_COLUMNS = 20_000, 200
SAVE_AS = "save it as .xlsx without a password, or as CSV UTF-8"


class SheetRow(NamedTuple):
    at: str  # such as "line 3"
    cells: list[str]
    hidden: bool = False  # by a spreadsheet's filter


def filled_rows(rows: Iterable[SheetRow]) -> list[SheetRow]:
    filled = []
    for row in (row for row in rows if any(map(str.strip, row.cells))):
        filled.append(row._replace(cells=[cell.strip() for cell in row.cells[:MOST_COLUMNS]]))
        if len(filled) > MOST_PEOPLE + 1 or any(map(str.strip, row.cells[MOST_COLUMNS:])):
            limit = f"{MOST_PEOPLE:,} people or {MOST_COLUMNS} columns"
            raise UsageError(f"--requests: {row.at} is past the limit of {limit}")
    return filled


def delimiter_of(text: str) -> str:
    """The one that shows most known headers in a line, and else most cells. A title may have any."""
    lines = text[: 1 << 16].splitlines()[:HEADER_WITHIN]

    def best_line(delimiter: str) -> tuple[int, int]:
        rows = (line.split(delimiter)[:MOST_COLUMNS] for line in lines)
        return max((known_headers(cells), len(cells)) for cells in rows)

    return max(",;\t|", key=best_line)


def csv_rows(text: str) -> Iterator[SheetRow]:
    import csv

    if declared := re.match(r'"?sep=([^\r\n"])"?[,;\t]*(?=[\r\n])', text, re.I):  # for Excel
        text = text[declared.end() :]
    delimiter, line = declared[1] if declared else delimiter_of(text), 1
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield SheetRow(f"line {line}", cells)
            line = reader.line_num + 1
    except csv.Error:
        fault = "has a misplaced quote, or a cell that is too long"
        raise UsageError(f"--requests: line {line} {fault}") from None


def xlsx_text(item: Element) -> str:
    """Without the reading aids (`rPh`) that Japanese Excel keeps beside a name."""
    text = "".join(part.text or "" for part in [*item.findall("{*}t"), *item.findall("{*}r/{*}t")])
    return re.sub("_x([0-9A-F]{4})_", lambda escape: chr(int(escape[1], 16)), text)


def xlsx_cell(cell: Element, shared: list[str]) -> str:
    kind, stored, inline = cell.get("t", "n"), cell.findtext("{*}v"), cell.find("{*}is")
    if inline is not None:
        return xlsx_text(inline)
    if not stored:
        return "#FORMULA!" if kind != "str" and cell.find("{*}f") is not None else ""  # never worked out
    if kind == "n":  # 15 digits are all that a spreadsheet keeps; a longer number comes out as 1.2E+15
        return f"{float(stored):.15G}"
    return shared[int(stored)] if kind == "s" else stored


def xlsx_rows(sheet: Element, shared: list[str]) -> Iterator[SheetRow]:
    for number, row in enumerate(sheet.iterfind("{*}sheetData/{*}row"), 1):
        cells: list[str] = []
        for cell in row.iterfind("{*}c"):
            column = 0
            for letter in cell.get("r", "").rstrip("0123456789")[:3]:
                column = column * 26 + ord(letter) - ord("A") + 1
            cells += [*itertools.repeat("", column - 1 - len(cells)), xlsx_cell(cell, shared)]
        yield SheetRow(f"row {row.get('r', number)}", cells, row.get("hidden") in ("1", "true"))


def xlsx_sheets(data: bytes) -> list[list[SheetRow]]:
    """Those that are not hidden."""
    import zipfile
    from xml.etree.ElementTree import fromstring

    book = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in book.infolist()) > 4 * MOST_TEXT_MB << 20:
        raise UsageError(f"--requests: the workbook unpacks to over {4 * MOST_TEXT_MB} MB; save it as CSV")
    parts, shared = {}, []
    for link in fromstring(book.read("xl/_rels/workbook.xml.rels")):
        target = link.attrib["Target"]
        parts[link.get("Id")] = name = target[1:] if target.startswith("/") else f"xl/{target}"
        if link.attrib["Type"].endswith("/sharedStrings"):
            shared = list(map(xlsx_text, fromstring(book.read(name)).iterfind("{*}si")))
    sheets = fromstring(book.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    visible = (sheet.attrib for sheet in sheets if sheet.get("state", "visible") == "visible")
    names = (parts[value] for sheet in visible for key, value in sheet.items() if key.endswith("}id"))
    return [filled_rows(xlsx_rows(fromstring(book.read(name)), shared)) for name in names]


def dict_rows(people: Iterable[Any]) -> Iterator[SheetRow]:
    people = as_list(people)
    if not all(isinstance(person, Mapping) for person in people):
        raise UsageError(
            "requests takes a file's path, or a dict for each person, as to_dict('records') gives"
        )
    header = list(dict.fromkeys(column for person in people for column in person))
    yield SheetRow("the header", list(map(str, header)))
    for number, person in enumerate(people, 1):
        cells = (person.get(column, "") for column in header)
        texts = ["\n".join(map(str, c)) if isinstance(c, (list, tuple, set)) else str(c) for c in cells]
        yield SheetRow(f"row {number}", texts)


def sheets_of(source: RequestSource) -> list[list[SheetRow]]:
    """The rows that are not empty. Only a workbook has several sheets."""
    if not isinstance(source, (str, os.PathLike)):
        return [filled_rows(dict_rows(source))]
    data = read_input(os.fspath(source), "--requests")
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise UsageError(f"--requests: the file is an old .xls, or has a password; {SAVE_AS}")
    if not data.startswith(b"PK\3\4"):
        return [filled_rows(csv_rows(text_of(data, "--requests")))]
    try:
        return xlsx_sheets(data)
    except UsageError:
        raise
    except Exception:  # zipfile, zlib and the XML parser each have their own
        raise UsageError(f"--requests: the file is damaged, or is no Excel workbook; {SAVE_AS}") from None
