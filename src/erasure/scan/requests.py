"""Read a table of erasure requests, in which one row is one person."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Union

from ..model.errors import UsageError, as_list, printable
from ..model.values import EMAIL, ID, NAME, PHONE_NUMBER, POSTAL_ADDRESS, Value
from .values import LOST_LETTER, checked_value, read_text

RequestSource = Union[str, "os.PathLike[str]", Iterable[Mapping[str, Any]]]
NumberedRow = tuple[str, list[str]]  # "line 3", and its cells

# What a header says, in lower case and without spaces or punctuation.
WHOSE = (
    "(?:customer|user|client|contact|member|requester|datasubject|full|display|legal|maiden|home|work"
    "|private|personal|primary|secondary|alternate|postal|mailing|street|billing|shipping|mobile|cell)*"
)
FIRST_NAME = WHOSE + "(?:first|given|fore)names?|first"
LAST_NAME = WHOSE + "(?:last|family|sur)name|last"
IDENTIFYING = (
    rf"{FIRST_NAME}|{LAST_NAME}|(?:user|customer)(?:id|number|no)"
    rf"|{WHOSE}(?:name|e?mail(?:address)?|address|(?:phone|telephone|tel|mobile)(?:number|no)?)\d?"
)
REFERENCE = "(?:ticket|request|case|reference|ref)(?:id|number|no)?"  # of the request, not of the person
NO_VALUE = ("", "-", "n/a", "N/A", "#N/A", "NA", "NULL", "null", "nan", "NaN", "None", "<NA>", "unknown")
SPOILT = r"\d(?:[.,]\d+)?[Ee]\+\d+|#[A-Z/0]+[!?]|###+"  # 4.9E+11, or a phone number taken for a formula
MOST_PEOPLE, MOST_COLUMNS, MOST_VALUES = 20_000, 200, 100_000


class Request(NamedTuple):
    """One person."""

    label: str
    values: list[tuple[str, Value]]  # (column, value)
    unsearched: list[str]  # why a cell could not be searched for


class RequestTable(NamedTuple):
    people: Sequence[Request] = ()
    searched: Sequence[str] = ()  # columns
    passed_over: Sequence[str] = ()


def header_key(header: str) -> str:
    return "".join(filter(str.isalnum, header.casefold()))


def rows_in_file(source: str) -> Iterator[NumberedRow]:
    import csv

    text, delimiter, line = read_text(source, "--requests"), ",", 1
    first = next(filter(header_key, io.StringIO(text[: 1 << 16], newline="")), "")
    with suppress(csv.Error):  # a single column has no delimiter
        delimiter = csv.Sniffer().sniff(first[:4096], ",;\t").delimiter
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    try:
        for cells in reader:
            yield f"line {line}", cells
            line = reader.line_num + 1
    except csv.Error:
        raise UsageError(
            f"--requests: line {line} has a misplaced quote, or a cell that is too long"
        ) from None


def rows_in_dicts(people: Iterable[Any]) -> Iterator[NumberedRow]:
    people = as_list(people)
    if not all(isinstance(person, Mapping) for person in people):
        raise UsageError(
            "requests takes a file's path, or a dict for each person, as to_dict('records') gives"
        )
    header = list(dict.fromkeys(column for person in people for column in person))
    yield "the header", list(map(str, header))
    for number, person in enumerate(people, 1):
        yield f"row {number}", [str(person.get(column, "")) for column in header]


def columns_named(name: str, header: Sequence[str], option: str, line: str) -> list[int]:
    found = [n for n, column in enumerate(header) if header_key(column) == header_key(name) != ""]
    if not found:
        raise UsageError(
            f"{option}: {line} of the requests has no column {name!r}; "
            "the header has to come first, with no title above it"
        )
    return found


def default_columns(
    header: Sequence[str], rows: Sequence[NumberedRow], labels: Sequence[int], line: str
) -> list[int]:
    """A column that is passed over in silence could be the one that finds the person."""
    keys = {n: header_key(column) for n, column in enumerate(header) if n not in labels}
    chosen = [n for n, key in keys.items() if re.fullmatch(IDENTIFYING, key)]
    if not chosen:  # the line may be a person, so none of it is shown
        raise UsageError(
            f"--requests: {line} is no header that says name, e-mail, phone, address or customer id; "
            "remove a title above the header, add a header, or name the columns with --columns"
        )
    for n, key in keys.items():
        cells = [row[n] for _, row in rows if row[n]]
        row_numbers = key in ("", "unnamed0") and all(re.fullmatch(r"\d{1,5}", cell) for cell in cells)
        if cells and not (n in chosen or row_numbers or re.fullmatch(REFERENCE, key)):
            raise UsageError(
                f"--requests: {line}: column {repr(header[n]) if key else n + 1} is not known to identify a "
                "person, and a date or a country is found everywhere; choose with --columns A,B and --label C"
            )
    return chosen


def joined_columns(header: Sequence[str], chosen: Sequence[int]) -> list[tuple[int, ...]]:
    """The columns of each value. A first and a last name make one."""
    firsts, lasts = (
        [n for n in chosen if re.fullmatch(part, header_key(header[n]))] for part in (FIRST_NAME, LAST_NAME)
    )
    names: list[tuple[int, ...]] = [(first, last) for first in firsts for last in lasts]
    return names + [(n,) for n in chosen if not any(n in name for name in names)]


def kind_of(column: str, text: str) -> str:
    if "@" in text:
        return EMAIL
    if text.startswith("+") or re.search("tel|phone|mobile", header_key(column)):
        return PHONE_NUMBER
    if "name" in header_key(column) or not any(map(str.isdigit, text)):
        return NAME
    return POSTAL_ADDRESS if " " in text else ID


def request_on(line: str, label: str, cells: Iterable[tuple[str, str]]) -> Request:
    request = Request(label, [], [])
    for column, cell in (pair for pair in cells if pair[1]):
        if re.fullmatch(SPOILT, cell):
            raise UsageError(
                f"--requests: {line}: a spreadsheet has spoilt {column!r}; save that column as text"
            )
        if "?" in cell and "=" not in cell:
            raise UsageError(f"--requests: {line}: {column!r} {LOST_LETTER}")
        # Excel's way to keep a leading zero, and what pandas makes of whole numbers beside an empty cell.
        cell = re.sub(r'^="(.*)"$|^(\d+)\.0$', r"\1\2", cell)
        try:
            text = checked_value(cell, f"column {column!r}")
            request.values.append((column, Value(text, kind_of(column, text))))
        except UsageError as error:
            request.unsearched.append(f"not searched: {error}")
    if not request.values:
        raise UsageError("; ".join([f"--requests: {line} has no value to search for", *request.unsearched]))
    return request


def filled_rows(source: RequestSource) -> list[NumberedRow]:
    rows = (
        rows_in_file(os.fspath(source)) if isinstance(source, (str, os.PathLike)) else rows_in_dicts(source)
    )
    filled = []
    for line, cells in (row for row in rows if any(map(str.strip, row[1]))):
        filled.append((line, [cell.strip() for cell in cells[:MOST_COLUMNS]]))
        if len(filled) > MOST_PEOPLE + 1 or any(map(str.strip, cells[MOST_COLUMNS:])):
            raise UsageError(
                f"--requests: {line} is past the limit of {MOST_PEOPLE:,} people or {MOST_COLUMNS} columns"
            )
    return filled


def read_requests(
    source: RequestSource, columns: Iterable[str] | str | None, label: str | None
) -> RequestTable:
    """The people in a CSV or TSV file, or in a list of dicts. No message shows a cell."""
    rows = filled_rows(source)
    if len(rows) < 2:
        raise UsageError("--requests: expected a header, and below it one row for each person")
    first, header = rows[0][0], list(map(printable, rows.pop(0)[1]))
    rows = [
        (line, ["" if c in NO_VALUE else c for c in row] + [""] * (len(header) - len(row)))
        for line, row in rows
    ]
    labels = [] if label is None else columns_named(label, header, "--label", first)[:1]
    if columns is None:
        chosen = default_columns(header, rows, labels, first)
    else:
        names = columns.split(",") if isinstance(columns, str) else columns
        chosen = sorted({n for name in names for n in columns_named(name, header, "--columns", first)})
    if set(labels) & set(chosen):
        raise UsageError("--label is printed and not searched, so it cannot be one of --columns")
    parts = [(" + ".join(header[n] for n in part), part) for part in joined_columns(header, chosen)]
    if len(parts) * len(rows) > MOST_VALUES:
        raise UsageError(
            f"--requests: people times columns is over the limit of {MOST_VALUES:,}; split the file"
        )
    people, lines = list[Request](), dict[str, str]()
    for number, (line, row) in enumerate(rows, 1):
        if any(row[len(header) :]):
            raise UsageError(
                f"--requests: {line} has more cells than the header on {first}; remove a title above the "
                "header, or put a value that contains the separator in double quotes"
            )
        name = (row[labels[0]] if labels else "") or f"request {number}"
        if lines.setdefault(name, line) != line:
            raise UsageError(
                f"--requests: {line} repeats the label of {lines[name]}; each person needs their own"
            )
        cells = ((column, " ".join(row[n] for n in part).strip()) for column, part in parts)
        people.append(request_on(line, name, cells))
    others = [column for n, column in enumerate(header) if column and n not in chosen]
    return RequestTable(people, [column for column, _ in parts], others)
