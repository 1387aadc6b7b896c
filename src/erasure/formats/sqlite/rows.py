"""The live rows of a table as records, and the columns that spread a value over many rows."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...match.masks import Runs
from ...match.numbers import PERSON_KEY, SHORT_NUMBER
from ...match.sieve import SEPARATOR, compiled
from ..binary import IN_MEMORY
from ..fields import Fields
from .tables import TABLE_INTERIOR, Database, Table, record_values

WORD_COLUMN = r"(?i)[(,]\s*\W?(?:term|(?:key)?word|token|lemma|stem)\b"
KEY_COLUMN = "(?i)(?:meta_?|attr(?:ibute)?_?|field_?)?key|attr(?:ibute)?(?:_?name)?|field(?:_?name)?|property"
PRIMARY_KEY = r"(?i)PRIMARY\s+KEY\s*\(([^)]*)|[(,]\s*\W?(\w+)\W?\s[^,(]*PRIMARY\s+KEY(?!\s*\()"
LONG_NUMBER = 10**SHORT_NUMBER  # no table has so many rows
SAMPLED_ROWS = 32
LONGEST_PARSED_ROW = IN_MEMORY // 2  # a longer one is searched as it streams by
MOST_FRAGMENTS = 60  # bytes of a page that may lie between its cells
# An integer or a float: its type and size, then its digits. https://www.sqlite.org/jsonb.html
JSONB_NUMBER = b"|".join(
    b"%s[-+.0-9eE]{%d}" % (re.escape(bytes([size << 4 | type] if size < 12 else [0xC0 | type, size])), size)
    for size, type in [(1, 3), (2, 3), *zip(range(3, 26), itertools.repeat(5))]
)


JSONB_BYTES = b"-+.0123456789eE#" + bytes([*range(12, 26), *range(0x35, 0xD0, 16)])


def jsonb_numbers(data: bytes, shortest: int) -> bytes:
    """The arrays of numbers that take at least so many bytes, as JSON writes them."""
    data = SEPARATOR.join(Runs(JSONB_BYTES, shortest).cut(data))
    arrays = map(compiled(JSONB_NUMBER).findall, compiled(b"(?:%s){4,}" % JSONB_NUMBER).findall(data))
    return SEPARATOR.join(b", ".join(number[1 + (number[0] >= 0xC0) :] for number in one) for one in arrays)


class RowNames:
    """Says what each value of a table's rows is called, and leaves out the integers that only count rows."""

    def __init__(self, db: Database, table: Table) -> None:
        columns = table.columns if table.type == "table" else []
        declared = " ".join(map("".join, re.findall(PRIMARY_KEY, table.sql)))
        primary = [name for name in re.findall(r"\w+", declared) if name in columns]
        if re.search(r"(?i)\bWITHOUT\s+ROWID\b", table.sql):  # which stores its key first
            columns = primary + [name for name in columns if name not in primary]
        self.labels = [f"{table.name} id" if name.lower() == "id" else name for name in columns]
        self.rowid_column = columns.index(primary[0]) if len(primary) == 1 else None
        things = {
            other.name.lower().rstrip("s") for other in db.tables if not re.search(PERSON_KEY, other.name)
        }
        self.counters = {label for label in self.labels if re.sub(r"s?[ _]?id$", "", label.lower()) in things}
        keys = (number for number, name in enumerate(columns) if re.fullmatch(KEY_COLUMN, name))
        self.key_column = next(keys, 0) if any("value" in name.lower() for name in columns) else 0

    def fields(self, rowid: int, values: list[Any]) -> Iterator[tuple[str, Any]]:
        key = values[self.key_column] if 0 < self.key_column < len(values) else None
        for number, (label, value) in enumerate(
            zip(itertools.chain(self.labels, itertools.repeat("")), values)
        ):
            if (
                value is None
                and number == self.rowid_column
                and (rowid >= LONG_NUMBER or re.search(PERSON_KEY, label))
            ):
                value = rowid
            if isinstance(key, bytes) and "value" in label.lower():
                label = key[:40].decode("utf-8", "replace")
            if isinstance(value, bytes) or (
                value is not None and label and (label not in self.counters or value >= LONG_NUMBER)
            ):
                yield label, value

    def owner_of(self, row: tuple[int, list[Any]]) -> Any:
        """The column before the key. Where that is the rowid, each row is its own."""
        owner = row[1][self.key_column - 1 : self.key_column]
        return row[0] if owner == [None] else owner

    def records(self, rows: Iterable[tuple[int, list[Any]]]) -> Iterator[Fields]:
        """In a table of keys and values, the rows that follow each other for one owner are one record."""
        if not self.key_column:
            return itertools.starmap(self.fields, rows)
        groups = itertools.groupby(rows, self.owner_of)
        return ([field for row in group for field in self.fields(*row)] for _, group in groups)


def rows_on(db: Database, images: Iterable[int]) -> Iterator[tuple[int, list[Any]]]:
    """(rowid, values) for the rows of some pages. A page with bytes that no row has comes whole too."""
    for image in images:
        page, header, cells, _ = db.page_at(image, image == db.pages.live(1))
        if header.type == TABLE_INTERIOR:
            continue
        unused = db.pages.usable - (header.content or 65536)
        unused -= sum(end - start for start, end in db.free_blocks(page, header.first_free))
        for at in cells:
            cell = db.cell(page, header.type, at)
            unused -= max(4, cell.end - at + (4 if cell.spilled else 0))
            if cell.spilled <= LONGEST_PARSED_ROW:
                yield cell.rowid, record_values(db.payload(page, cell), db.codec)
        if unused > MOST_FRAGMENTS:
            yield 0, [page[header.content : db.pages.usable]]


def first_columns(db: Database, table: Table) -> list[Sequence[str]]:
    rows = (row for _, _, row in itertools.islice(db.rows(table.root), SAMPLED_ROWS))
    return [[text_of_cell(db, cell) for cell in column] for column in zip(*rows)]


def text_of_cell(db: Database, cell: Any) -> str:
    return cell[:256].decode(db.codec, "replace") if isinstance(cell, bytes) else ""


def column_texts(db: Database, table: Table, column: int) -> Iterator[str]:
    return (text_of_cell(db, row[column]) for _, _, row in db.rows(table.root) if column < len(row))


def holds_words(texts: Sequence[str], table: Table) -> bool:
    """Single words in lower case, of many kinds unless a column is named for them."""
    are_words = all(re.fullmatch(r"[\w.'@-]{1,32}", text) for text in texts)
    are_varied = 3 * len(set(texts)) > len(texts) and any(text.isalpha() and text.islower() for text in texts)
    return are_words and (are_varied or bool(re.search(WORD_COLUMN, table.sql)))


def holds_tokens(texts: Sequence[str]) -> bool:
    """A streamed reply with a row for each token, which carries the space before its word."""
    return 4 * sum(text.startswith(" ") and len(text) < 24 for text in texts) >= len(texts)
