"""Rows that hold a value in another shape: a row for each word, an id as an integer, a vector as JSONB."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping

from ...match.sieve import SEPARATOR, Runs, compiled
from ...match.spellings import word_spellings
from .tables import Database, Table, select

WORD_COLUMN = r"(?i)[(,]\s*\W?(?:term|(?:key)?word|token|lemma|stem)\b"
PERSON = "(?i)user|customer|client|member|account|contact|person|owner|subject|phone"
SHORT_ID = "[0-9]{6,8}"  # as an integer it is a few bytes, which turn up anywhere
LONGEST_ENDING = 3  # letters that a stemmer may have taken off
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


def short_ids_in(db: Database, table: Table, texts: Mapping[int, str]) -> Iterator[int]:
    """The needles that are an integer in a column named for people, or the id in a table that is."""
    sought = {needle: int(text) for needle, text in texts.items() if re.fullmatch(SHORT_ID, text)}
    columns = [c for c in table.columns if re.search(PERSON, table.name if c.lower() == "id" else c)]
    keys, numbers, seen = re.search(r"(?i)PRIMARY\s+KEY", table.sql), set(sought.values()), set()
    for rowid, *cells in select(db, table.name, "rowid", *columns) if sought and columns else ():
        seen |= numbers.intersection(rowid if cell is None and keys else cell for cell in cells)  # its alias
    return (needle for needle, number in sought.items() if number in seen)


def word_columns(db: Database, table: Table) -> Iterator[int]:
    """By its first rows: single words in lower case, of many kinds unless a column is named for them."""
    is_named = re.search(WORD_COLUMN, table.sql)
    for number, column in enumerate(zip(*(row for _, _, row in itertools.islice(db.rows(table.root), 32)))):
        texts = [cell.decode(db.codec, "replace") if isinstance(cell, bytes) else "" for cell in column]
        are_words = all(re.fullmatch(r"[\w.'@-]{1,32}", text) for text in texts)
        are_varied = 3 * len(set(texts)) > len(texts) and any(t.isalpha() and t.islower() for t in texts)
        if are_words and (is_named or are_varied):
            yield number


def spread_over_rows(db: Database, table: Table, texts: Mapping[int, str]) -> Iterator[int]:
    """The needles of which every word has a row, in one column. Such an index keeps no word order."""
    for column in word_columns(db, table):
        spelled = [
            (n, re.findall(r"[^\W_]+", one.lower())) for n in texts for one in word_spellings(texts[n])
        ]
        stems = {word: stems_of(word) for _, words in spelled for word in words}
        sought, seen = set().union(*stems.values()), set()
        for _, _, row in db.rows(table.root):
            if column < len(row) and isinstance(row[column], bytes):
                seen |= sought & {*re.findall(r"[^\W_]+", row[column].decode(db.codec, "replace").lower())}
        yield from (n for n, words in spelled if words[1:] and all(stems[word] & seen for word in words))


def stems_of(word: str) -> set[str]:
    cuts = range(1, LONGEST_ENDING + 1) if word.isalpha() else ()
    return {word, *(word[:-cut] for cut in cuts if len(word) - cut > LONGEST_ENDING + 1)}
