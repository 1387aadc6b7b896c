"""Find the record around a place in plain text: a parsed row, a JSON object, a line, or a form's lines."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from .candidates import Stretch
from .sieve import FIELD_END, SEPARATOR, compiled

LONGEST_RECORD = 1 << 16  # bytes on either side
LONGEST_LINES = 4096  # the same where only line breaks show its ends
UNPARSED_RECORD = 80  # bytes on either side, where nothing shows how far a record goes
FORM_LINES = 40  # on either side, if each has a key
BARE_LINES = 6  # on either side, if a line is only a value
OPENING, CLOSING = b"{[(", b"}])"
TABLE_LINE = rb"""[^\s"',][ "']*[,;|\t][ "']*[^\s"',]|=.* [\w.]+="""  # has several fields
LINE_KEY = rb"""[\s-]*["']?(\w[\w .-]*)["']?\s*[:=]"""
WRAPPED_VALUE = rb"""[^,\x1f]*|.*["']value["']\s*:.*"""  # {"S": "Lopez"} or {"key": "last", "value": "Lopez"}
NEXT_RECIPIENT = rb"; (?=[^\s,;]+, )"  # Lopez, Carlos; Santos, Maria


def record_around(spot: Stretch) -> tuple[int, int]:
    plain, start, end, has_edges, _ = spot
    reach = LONGEST_RECORD if has_edges else UNPARSED_RECORD
    near = enclosing_brackets(*both_sides(spot, min(reach, LONGEST_LINES)))  # which spares a long look
    before, after = (b"", b"") if near else both_sides(spot, reach)
    back, forth = (
        near
        or enclosing_brackets(before, after)
        or parsed_row(before.removesuffix(SEPARATOR[::-1]), after)
        or lines_around(before[:LONGEST_LINES], plain[start:end], after[:LONGEST_LINES])
    )
    low, high = start - back, end + forth
    for divide in compiled(NEXT_RECIPIENT).finditer(plain, low, high):
        low, high = (divide.end(), high) if divide.end() <= start else (low, min(high, divide.start()))
    return low, high


def both_sides(spot: Stretch, reach: int) -> tuple[bytes, bytes]:
    """What stands before and after it in its piece of data. Both read away from it."""
    before, after = (
        spot.plain[max(0, spot.start - reach) : spot.start],
        spot.plain[spot.end : spot.end + reach],
    )
    if SEPARATOR[0] in before:  # one byte is found ten times as fast as two
        before = before[max(0, before.rfind(SEPARATOR)) :]
    return before[::-1], after.partition(SEPARATOR)[0] if SEPARATOR[0] in after else after


def unmatched(text: bytes, inward: bytes) -> Iterator[int]:
    """How far it is to each bracket that leads out."""
    depth = 0
    for bracket in compiled(rb"[][{}()]").finditer(text):
        depth += 1 if bracket[0] in inward else -1
        if depth < 0:
            depth = 0
            yield bracket.start()


def enclosing_brackets(before: bytes, after: bytes) -> tuple[int, int] | None:
    """A JSON object, a list or a row of an SQL dump."""
    for back, forth in itertools.islice(zip(unmatched(before, CLOSING), unmatched(after, OPENING)), 3):
        inside = before[:back][::-1] + after[:forth]
        if not compiled(rb"""\s*["'\d\x1f]|\w+=""").match(inside):  # a bracket in prose
            return None
        if not compiled(WRAPPED_VALUE).fullmatch(inside):
            return back, forth
    return None


def parsed_row(before: bytes, after: bytes) -> tuple[int, int] | None:
    return (len(before), len(after)) if FIELD_END in before or FIELD_END in after else None


def lines_around(before: bytes, middle: bytes, after: bytes) -> tuple[int, int]:
    """One line of a table, or the lines of a form up to an empty one or the next item."""
    start, *above = before.split(b"\n", FORM_LINES + 1)[: FORM_LINES + 1]
    rest, *below = after.split(b"\n", FORM_LINES + 1)[: FORM_LINES + 1]
    line = start[::-1] + middle + rest
    if compiled(TABLE_LINE).search(line):
        return len(start), len(rest)
    upward = [] if starts_item(line) else lines_of_form(line, (other[::-1] for other in above), True)
    downward = lines_of_form(line, below, False)
    return len(b"\n".join([start, *upward])), len(b"\n".join([rest, *downward]))


def starts_item(line: bytes) -> bool:
    return line.lstrip().startswith(b"- ")


def lines_of_form(own: bytes, lines: Iterable[bytes], upward: bool) -> list[bytes]:
    """A key that comes again belongs to the next record."""
    key, taken = compiled(LINE_KEY).match(own), []
    for line in itertools.islice(lines, FORM_LINES if key else BARE_LINES):
        other = compiled(LINE_KEY).match(line)
        if not line.strip() or (key and other and key[1] == other[1]) or (starts_item(line) and not upward):
            break
        taken.append(line)
        if starts_item(line):
            break
    return taken
