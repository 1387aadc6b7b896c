"""Undo escapes in the haystack, so that they may be nested in any order."""

from __future__ import annotations

import binascii
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from ..model.errors import PAST_LIMIT, Unreadable
from .sieve import HEX, NUMPY_PAYS, SEPARATOR, base64_end, compiled, membership


def decode_word(word: bytes) -> bytes:
    """A mail header is cut into words, each encoded on its own (RFC 2047)."""
    _, _, kind, text, _ = word.split(b"?")
    with suppress(binascii.Error):
        return binascii.a2b_qp(text, header=True) if kind in b"Qq" else binascii.a2b_base64(text + b"==")
    return text


@functools.lru_cache(maxsize=1 << 14)
def decode_escape(escape: bytes) -> bytes:
    lead, body = escape[:1], escape[1:]
    if escape.startswith(b"=?"):
        return decode_word(escape)
    if lead == b"\x1b":  # a colour
        return b""
    if lead == b"<":  # the end of a line, or of a field
        return b"\n" if re.match(rb"(?i)/(?:\w+:)?(?:p|tr|li|div|row)>|br\b", body) else b"\t"
    if lead == b"&":
        import html.entities

        known = body[:1] == b"#" or body.decode() in html.entities.html5
        return html.unescape(escape.decode()).encode("utf-8", "replace") if known else escape
    if body[:1] in (b"\r", b"\n"):  # a soft line break
        return b""
    if body[:1] in (b"u", b"U"):
        points = [min(int(digits, 16), 0x10FFFF) for digits in re.findall(rb"[\da-fA-F]+", body)]
        pairs = "".join(map(chr, points)).encode("utf-16-le", "surrogatepass")
        return pairs.decode("utf-16-le", "replace").encode()
    if lead != b"\\" or body[:1] == b"x":
        return binascii.unhexlify(body[-2:])
    if body.isdigit():
        return bytes([int(body, 8)])
    return {b"n": b"\n", b"r": b"\r", b"t": b"\t"}.get(body, body)


def narrow(text: bytes) -> bytes:
    """UTF-16 as UTF-8, and the ASCII of any wide encoding, so that escapes in it can be undone."""
    decoded = (text[shift:].decode("utf-16-le", "replace") for shift in (0, 1))
    # The wrong alignment reads as Chinese, with hardly a letter of ASCII.
    readable = [part.encode().replace(b"\0", b"\1") for part in decoded if re.search("[ -~]{6}", part)]
    if not readable or compiled(rb"(?:[ -~]\0\0\0){4}").search(text):  # UTF-32
        readable.append(text.replace(bytes(4), SEPARATOR).replace(b"\0", b""))
    return SEPARATOR.join(readable)


# (a byte that every match has, what its second byte can be if that tells, a pattern whose first is literal).
# H is a hexadecimal digit. What may cut another escape in two comes first, and what ordinary text
# resembles most comes last.
ESCAPES = (
    (b"?", b"?", rb"=\?[\w*-]{1,40}\?[BbQq]\?[!->@-~]*\?=(?:(?:\s|\\[nrt])+(?==\?))?"),
    (b"\n", b"\r\n", rb"=\r?\n"),
    (b"\\", b"", rb"\\(?:[nrt -/:-<>-@\[-`{-~]|u(?![dD][89abAB])HHHH|uHHHH\\uHHHH|u\{H{1,6}\}|UH{8}|xHH"
                 rb"|[0-3][0-7]{2}|\r?\n[ \t]*)"),
    (b"&", b"", rb"&(?:#\d{1,7}|#[xX]H{1,6}|[A-Za-z]\w{1,31});"),
    (b"%", HEX + b"u", rb"%(?:HH|u[dD][89abAB]HH%uHHHH|uHHHH)"),
    (b"=", HEX.upper(), rb"=[0-9A-F]{2}"),  # quoted-printable
    (b"\x1b", b"", b"\x1b\\[[0-9;]*[mK]"),
    (b"<", b"", rb"</?[A-Za-z][\w:-]*(?:\s[^<>\0-\x08]{0,2000})?/?>"),
)  # fmt: skip
WIDE_TEXT = rb"\0[ -~](?:\0{1,3}[ -~]){5}"
SPARSE = 1000  # bytes from one sign to the next
GOES, STAYS = -1, -2
Undone = dict[bytes, bytes]  # each escape that a round met -> what it stands for
MOST_ROUNDS = 24  # of one kind of escape
ESCAPED_BASE64 = re.compile(rb"\\(?:[nr/]|u002[bBfF])[\w\\+/]|%2[bBfF]|%0[aAdD]")


# What a view of a text is. One that takes some escapes for plain text garbles base64 where they were not.
WHOLE_TEXT, MADE_NARROW, EXCERPTS, PARTLY_UNDONE = "whole", "narrowed", "excerpts", "partly undone"
RTF_LETTER = rb"\\'[89a-f][0-9a-f]"
RTF_CONTROL = rb"\\'([0-9a-f]{2})|\\u(-?\d{1,5}) ?(?:\\'[0-9a-f]{2}|\?)?|\\([a-z]+)-?\d* ?|[{}]|\r?\n"


def rtf_text(text: bytes) -> bytes:
    """Its bytes stay in their code page."""

    def meaning(control: re.Match[bytes]) -> bytes:
        byte, point, word = control.groups()
        if point:
            return chr(int(point) % 0x10000).encode("utf-8", "replace")
        return (
            binascii.unhexlify(byte) if byte else b"\n" if word in (b"par", b"line", b"cell", b"tab") else b""
        )

    return compiled(RTF_CONTROL).sub(meaning, text)


def rtf_stretches(text: bytes, reach: int) -> bytes:
    """All of a document. Far from its start, only its escaped letters show that it is RTF."""
    if b"{\\rtf" in text[:64]:
        return text
    return around(text, compiled(RTF_LETTER), None, reach) if b"\\" in text and b"\\'" in text else b""


def around(text: bytes, pattern: re.Pattern[bytes], starts: Iterable[int] | None, reach: int) -> bytes:
    """The parts of a text within `reach` of a match, never ending inside base64."""
    spans: list[list[int]] = []
    at = 0
    searched = iter(lambda: pattern.search(text, at), None)
    for match in searched if starts is None else matches_at(pattern, text, starts):
        if not spans or match.start() - reach > spans[-1][1]:
            start = max(0, match.start() - reach)
            word_start = text.rfind(b" ", max(0, start - 64), start)
            spans.append([max(0, start - 64, word_start), 0])
        at = match.start() + reach
        spans[-1][1] = base64_end(text, max(at + reach, spans[-1][1]))
    return SEPARATOR.join(text[start:end] for start, end in spans)


def few_signs(text: bytes, sign: bytes, follows: bytes, numpy: Any) -> list[int] | None:
    """Where a sign has one of `follows` behind it, if that is rare enough to beat a regular expression."""
    if not (numpy and len(text) > NUMPY_PAYS):
        return None
    data = numpy.frombuffer(text, "u1")
    at = (data[:-1] == sign[0]).nonzero()[0]
    if follows:
        at = at[numpy.frombuffer(membership(follows), bool).take(data.take(at + 1))]
    return at.tolist() if len(at) * SPARSE < len(text) else None


def matches_at(pattern: re.Pattern[bytes], text: bytes, starts: Iterable[int]) -> Iterator[re.Match[bytes]]:
    end = 0
    for match in filter(None, map(pattern.match, itertools.repeat(text), starts)):
        if match.start() >= end:
            end = match.end()
            yield match


def undo(pattern: re.Pattern[bytes], text: bytes, starts: list[int] | None) -> tuple[bytes, Undone]:
    """One round of one kind."""
    if starts is None:
        parts = pattern.split(text)
    else:
        edges = [
            0,
            *(edge for match in matches_at(pattern, text, starts) for edge in match.span()),
            len(text),
        ]
        parts = [text[start:end] for start, end in zip(edges, edges[1:])]
    undone = {escape: decode_escape(escape) for escape in set(parts[1::2])}
    parts[1::2] = map(undone.__getitem__, parts[1::2])
    return b"".join(parts), undone


def undo_json(pattern: re.Pattern[bytes], text: bytes, numpy: Any) -> tuple[bytes, Undone]:
    """The escapes of two or six bytes, all at once. A chat log has one every few words."""
    data = numpy.frombuffer(bytearray(text + bytes(8)), "u1")
    at = (data == ord("\\")).nonzero()[0]
    run_starts = numpy.maximum.accumulate(at * (numpy.diff(at, prepend=-2) > 1))
    at = at[(at - run_starts) % 2 == 0]  # of two backslashes, the first escapes the second
    doubled = at[(data[at + 1] == ord("\\")) & (data[at + 2] == ord("\\"))]
    if numpy.isin(data[doubled + 3], list(b"x0123")).any():  # one left for later would join the backslash
        return undo(pattern, text, None)
    is_long = (data[at + 1] == ord("u")) & (data[at + 2] | 32 != ord("d"))  # not half of a pair
    words = numpy.ndarray(len(text), "<i8", data, 0, (1,))[at] & numpy.where(is_long, (1 << 48) - 1, 0xFFFF)
    kinds = numpy.unique(words)
    kind_at = kinds.searchsorted(words)
    escapes = [word.to_bytes(6, "little").rstrip(b"\0") for word in kinds.tolist()]
    undone = {escape: decode_escape(escape) for escape in escapes if pattern.fullmatch(escape)}
    # For each byte of an escape: what takes its place, or whether it goes or stays.
    rows = [[*undone[e], *[GOES] * (len(e) - len(undone[e]))] if e in undone else [] for e in escapes]
    kept = numpy.ones(len(data), bool)
    for offset, column in enumerate(itertools.zip_longest(*rows, fillvalue=STAYS)):
        new = numpy.array(column)[kind_at]
        data[at[new >= 0] + offset], kept[at[new == GOES] + offset] = new[new >= 0], False
    return data[kept].tobytes()[:-8], undone


def false_escapes(values: Iterable[str], encoded: int) -> dict[bytes, re.Pattern[bytes]]:
    """For each sign, where it may be plain text: before a value, or before so much base64 or hex."""
    pieces = (piece for value in values for piece in value.lower().split(":"))  # user_id: 42 as user_id=42
    starts = (re.match(r"\W*([0-9a-fnrtx][0-9a-z]{0,2})", piece) for piece in pieces)
    groups = itertools.groupby(sorted({start[1] for start in starts if start}), key=lambda start: start[0])
    value = "|".join(f"{first}(?:{'|'.join(start[1:] for start in group)})" for first, group in groups)
    eaten = rf"(?=(?i:{value or '(?!)'})|[\w+/-]{{{min(encoded, 40)}}})"
    kinds = {
        "\\": rf"\\(?=[nrtx0-3])(?=(?:[x0-3][\dA-Fa-f]?)??{eaten})",
        "%": rf"%(?=[\dA-Fa-f]{{2}})(?=.??{eaten})",
        "=": rf"=(?=[\dA-F]{{2}})(?=.??{eaten})",
    }
    return {sign.encode(): re.compile(source.encode()) for sign, source in kinds.items()}


def views_of(
    text: bytes,
    reach: int,
    false: Mapping[bytes, re.Pattern[bytes]] = {},
    wide: bool = True,
    numpy: Any = None,
) -> Iterator[tuple[bytes, str]]:
    """(view, what it is): the text with all escapes undone, and what that would eat.

    One kind is undone at a time, and a kind is looked for again only if its sign has come to light.
    """
    given, waiting, rounds = text, {sign for sign, *_ in ESCAPES}, Counter[bytes]()
    new_nul = False
    while waiting:
        sign, follows, source = next(kind for kind in ESCAPES if kind[0] in waiting)
        waiting.remove(sign)
        if sign not in text:
            continue
        pattern = compiled(b"(%s)" % source.replace(b"H", b"[0-9a-fA-F]"))
        before, starts = text, few_signs(text, source[:1], follows, numpy)
        if sign == b"\\" and starts is None and numpy and len(text) > NUMPY_PAYS and not rounds[sign]:
            text, undone = undo_json(pattern, text, numpy)
            waiting.add(sign)  # for the others
            rounds[sign] += not undone
        else:
            text, undone = undo(pattern, text, starts)
        if not (revealed := [new for old, new in undone.items() if new != old]):
            continue
        rounds[sign] += 1
        if rounds[sign] > MOST_ROUNDS:
            raise Unreadable("escapes are nested past the limit", PAST_LIMIT)
        if sign == b"<":  # attributes are text too
            yield SEPARATOR.join(undone), EXCERPTS
        elif sign in false and (near := around(before, false[sign], starts, reach)):  # C:\tom%40example.org
            guesses = views_of(false[sign].sub(b" ", near), reach, wide=False)
            yield from ((view, PARTLY_UNDONE) for view, _ in guesses)
        signs = b"".join(revealed)
        waiting |= {one for one, *_ in ESCAPES if one in signs or b"" in revealed}
        new_nul = new_nul or b"\0" in signs
        waiting |= {b"?", b"\n"} if b"=" in signs else set()
    yield text, WHOLE_TEXT
    if rtf := rtf_stretches(given, reach):
        yield rtf_text(rtf), EXCERPTS
    sources = [given, text] if new_nul else [given]
    for source in sources if wide else ():
        if b"\0" in source and (stretches := around(source, compiled(WIDE_TEXT), None, 4 * reach)):
            views = views_of(narrow(stretches), reach, false, wide=False)
            yield from ((view, MADE_NARROW if extent == WHOLE_TEXT else extent) for view, extent in views)
