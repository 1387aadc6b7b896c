"""Undo escapes in the haystack, so that they may be nested in any order."""

from __future__ import annotations

import binascii
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ..model.errors import PAST_LIMIT, Unreadable
from .letters import letters_in
from .masks import few_places, numpy_for
from .sieve import HEX, SEPARATOR, base64_end, compiled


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


class EscapeKind(NamedTuple):
    sign: bytes  # a byte that every such escape has
    second: bytes  # what its second byte can be, if that tells
    source: bytes  # a pattern that starts with a fixed byte. H is a hexadecimal digit

    @property
    def pattern(self) -> re.Pattern[bytes]:
        return compiled(b"(%s)" % self.source.replace(b"H", b"[0-9a-fA-F]"))


# What may cut another escape in two comes first, and what ordinary text resembles most comes last.
ESCAPES = (
    EscapeKind(b"?", b"?", rb"=\?[\w*-]{1,40}\?[BbQq]\?[!->@-~]*\?=(?:(?:\s|\\[nrt])+(?==\?))?"),
    EscapeKind(b"\n", b"\r\n", rb"=\r?\n"),
    EscapeKind(b"\\", b"", rb"\\(?:[nrt -/:-<>-@\[-`{-~]|u(?![dD][89abAB])HHHH|uHHHH\\uHHHH|u\{H{1,6}\}|UH{8}"
                           rb"|xHH|[0-3][0-7]{2}|\r?\n[ \t]*)"),
    EscapeKind(b"&", b"", rb"&(?:#\d{1,7}|#[xX]H{1,6}|[A-Za-z]\w{1,31});"),
    EscapeKind(b"%", HEX + b"u", rb"%(?:HH|u[dD][89abAB]HH%uHHHH|uHHHH)"),
    EscapeKind(b"=", HEX.upper(), rb"=[0-9A-F]{2}"),  # quoted-printable
    EscapeKind(b"\x1b", b"", b"\x1b\\[[0-9;]*[mK]"),
    EscapeKind(b"<", b"", rb"</?[A-Za-z][\w:-]*(?:\s[^<>\0-\x08]{0,2000})?/?>"),
)  # fmt: skip
WIDE_TEXT = rb"\0[ -~](?:\0{1,3}[ -~]){5}"
Undone = dict[bytes, bytes]  # each escape that a round met -> what it stands for
FalseEscapes = Mapping[bytes, re.Pattern[bytes]]
View = tuple[bytes, str]  # a text, and what it is
MOST_ROUNDS = 24  # of one kind of escape
# The letter of a true escape, as in \n\n or \n", and in \nHowever. No value or base64 starts so.
BEFORE_AN_END, BEFORE_A_WORD = r'[nrt](?:\\+[nr]|\\*")', r"[nrt][A-Z]?[a-z_-]+(?![\w+/-])"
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


def around(text: bytes, pattern: re.Pattern[bytes], reach: int, starts: list[int] | None = None) -> bytes:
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


def matches_at(pattern: re.Pattern[bytes], text: bytes, starts: Iterable[int]) -> Iterator[re.Match[bytes]]:
    end = 0
    for match in filter(None, map(pattern.match, itertools.repeat(text), starts)):
        if match.start() >= end:
            end = match.end()
            yield match


def undo(pattern: re.Pattern[bytes], text: bytes, starts: list[int] | None = None) -> tuple[bytes, Undone]:
    """One round of one kind."""
    if starts is None:
        parts = pattern.split(text)
    else:
        edges = [edge for match in matches_at(pattern, text, starts) for edge in match.span()]
        parts = [text[start:end] for start, end in zip([0, *edges], [*edges, len(text)])]
    undone = {escape: decode_escape(escape) for escape in set(parts[1::2])}
    parts[1::2] = map(undone.__getitem__, parts[1::2])
    return b"".join(parts), undone


@functools.cache
def short_meanings(pattern: re.Pattern[bytes]) -> bytes:
    """For each byte, what it stands for behind a backslash, or else 0."""
    escapes = (b"\\%c" % byte for byte in range(256))
    return b"".join((pattern.fullmatch(escape) and decode_escape(escape)) or b"\0" for escape in escapes)


def undo_short(pattern: re.Pattern[bytes], text: bytes, numpy: Any) -> tuple[bytes, Undone]:
    """The escapes of two bytes, all at once. A chat log has one every few words."""
    data, meanings = numpy.frombuffer(bytearray(text + bytes(4)), "u1"), short_meanings(pattern)
    at = (data == ord("\\")).nonzero()[0]
    run_starts = numpy.maximum.accumulate(at * (numpy.diff(at, prepend=-2) > 1))
    at = at[(at - run_starts) & 1 == 0]  # of two backslashes, the first escapes the second
    codes = data.take(at + 1)
    new = numpy.frombuffer(meanings, "u1").take(codes)
    if ((codes[:-1] == ord("\\")) & (new[1:] == 0) & (numpy.diff(at) == 2)).any():
        return undo(pattern, text)  # a longer escape, left for later, would join the backslash before it
    at, kept = at[new > 0], numpy.ones(len(data), bool)
    data[at + 1], kept[at] = new[new > 0], False
    seen = numpy.bincount(codes).nonzero()[0].tolist()
    undone = {b"\\%c" % code: meanings[code : code + 1] for code in seen if meanings[code]}
    return data[kept][:-4].tobytes(), undone


def eaten_starts(value: str) -> Iterator[str]:
    """Patterns for its first three letters. Those of "né" or "n.li" may be written in several ways."""
    if start := re.match(r"\W*([0-9a-fnrtx][0-9a-z]{0,2})", value):
        if len(start[1]) == 3:
            yield start[1]
        else:
            yield start[1] + "(?![0-9a-z])"
            yield start[1][0] + re.sub("[^0-9a-z].*", "", letters_in(value).decode("latin-1")[1:3])


def false_escapes(values: Iterable[str], encoded: int) -> FalseEscapes:
    """For each sign, where it may be plain text: before a value, or before so much base64 or hex."""
    pieces = (piece for value in values for piece in value.lower().split(":"))  # user_id: 42 as user_id=42
    starts = sorted({start for piece in pieces for start in eaten_starts(piece)})
    groups = itertools.groupby(starts, key=lambda start: start[0])
    value = "|".join(f"{first}(?:{'|'.join(start[1:] for start in group)})" for first, group in groups)
    base64 = rf"[\w+/-]{{{min(encoded, 40)}}}"
    eaten = f"(?=(?!{BEFORE_AN_END})(?i:{value or '(?!)'})|(?!{BEFORE_A_WORD}){base64})"
    kinds = {
        "\\": rf"\\(?=[nrtx0-3])(?=(?:[x0-3][\dA-Fa-f]?)??{eaten})",
        "%": rf"%(?=[\dA-Fa-f]{{2}})(?=.??{eaten})",
        "=": rf"=(?=[\dA-F]{{2}})(?=.??{eaten})",
    }
    return {sign.encode(): re.compile(source.encode()) for sign, source in kinds.items()}


class Unescaping:
    """Undoes one kind of escape at a time. A kind is looked for again only if its sign has come to light."""

    def __init__(self, text: bytes, reach: int, false: FalseEscapes, numpy: Any) -> None:
        self.text, self.reach, self.false, self.numpy = text, reach, false, numpy
        self.waiting = {kind.sign for kind in ESCAPES}
        self.rounds = Counter[bytes]()
        self.undone: Undone = {}  # in all rounds

    def side_views(self) -> Iterator[View]:
        """Undo them all in `text`, and yield what that would eat."""
        while self.waiting:
            kind = next(kind for kind in ESCAPES if kind.sign in self.waiting)
            self.waiting.remove(kind.sign)
            if kind.sign in self.text:
                yield from self.round_of(kind)

    def round_of(self, kind: EscapeKind) -> Iterator[View]:
        before, starts = self.text, few_places(self.text, kind.source[0], kind.second, self.numpy)
        are_many = starts is None and numpy_for(before, self.numpy)
        if are_many and kind.sign == b"\\" and not self.rounds[kind.sign]:
            self.text, undone = undo_short(kind.pattern, before, self.numpy)
            self.waiting.add(kind.sign)  # for the longer ones
            self.rounds[kind.sign] += not undone
        else:
            self.text, undone = undo(kind.pattern, before, starts)
        if not (revealed := [new for old, new in undone.items() if new != old]):
            return
        self.rounds[kind.sign] += 1
        if self.rounds[kind.sign] > MOST_ROUNDS:
            raise Unreadable("escapes are nested past the limit", PAST_LIMIT)
        self.undone.update(undone)
        self.wait_for(revealed)
        if kind.sign == b"<":  # attributes are text too
            yield SEPARATOR.join(undone), EXCERPTS
        elif (false := self.false.get(kind.sign)) and (near := around(before, false, self.reach, starts)):
            guesses = views_of(false.sub(b" ", near), self.reach, wide=False)  # C:\tom%40example.org
            yield from ((view, PARTLY_UNDONE) for view, _ in guesses)

    def wait_for(self, revealed: list[bytes]) -> None:
        """Where an escape stood for nothing, its two sides may now make any other."""
        signs = b"".join(revealed)
        self.waiting |= {kind.sign for kind in ESCAPES if kind.sign in signs or b"" in revealed}
        if b"=" in signs:
            self.waiting |= {b"?", b"\n"}


def views_of(
    text: bytes, reach: int, false: FalseEscapes | None = None, wide: bool = True, numpy: Any = None
) -> Iterator[View]:
    """The text with all escapes undone, and what that would eat or could not read."""
    unescaping = Unescaping(text, reach, false or {}, numpy)
    yield from unescaping.side_views()
    yield unescaping.text, WHOLE_TEXT
    if b"{\\rtf" in text[:64]:
        yield rtf_text(text), EXCERPTS
    elif b"\\'" in unescaping.undone and (letters := around(text, compiled(RTF_LETTER), reach)):
        yield rtf_text(letters), EXCERPTS  # far from its start, only these show that a text is RTF
    has_new_nul = any(b"\0" in meaning for meaning in unescaping.undone.values())
    sources = [text, unescaping.text] if has_new_nul else [text]
    for source in sources if wide else ():
        if b"\0" in source and (stretches := around(source, compiled(WIDE_TEXT), 4 * reach)):
            views = views_of(narrow(stretches), reach, false, wide=False)
            yield from ((view, MADE_NARROW if extent == WHOLE_TEXT else extent) for view, extent in views)
