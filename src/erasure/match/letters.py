"""Text reduced to what decides a match."""

from __future__ import annotations

import codecs
import functools
import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from .masks import numpy_for
from .sieve import positions

# Plain text is UTF-8 in which an accent is one of these bytes, which UTF-8 never uses.
ACCENTS = bytes(range(0xF8, 0x100))
CAPITAL = b"\xc1"  # nor this one, which follows a capital letter of a script other than Latin
MARKS = ACCENTS + CAPITAL
CONTINUATIONS = bytes(range(0x80, 0xC0))  # of a character in UTF-8
NO_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum()) + MARKS
SKELETON_FOLD = bytes(0 if byte in NO_LETTERS else byte for byte in range(256)).lower()
ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\ufe00-\ufe0f]")
# What Unicode does not take apart. A stroke counts as an accent.
TAKEN_APART = str.maketrans(
    {"\u2019": "'", "\u02bc": "'", "\u2122": "~", "\xe6": "ae", "\u0153": "oe"}
    | {char: base + "\u0338" for char, base in zip("\xf8\u0142\u0111\xf0\u0127", "olddh")}
)
INVISIBLE = "\ufeff\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069"  # copy and paste picks these up
NEVER_IN_UTF8_TEXT = bytes(range(8))
NOT_ASCII = re.compile(b"([\x80-\xff][\x80-\xff]*)")


def has_binary_bytes(data: bytes) -> bool:
    """In much data, a pass for each of them is quicker than one for all."""
    if len(data) < 256:
        return len(data.translate(None, NEVER_IN_UTF8_TEXT)) < len(data)
    return any(map(data.__contains__, NEVER_IN_UTF8_TEXT))


def is_plain_text(data: bytes) -> bool:
    """UTF-8 without binary bytes. Its ends may be cut inside a character."""
    if has_binary_bytes(data):
        return False
    try:
        return data.isascii() or bool(codecs.utf_8_decode(data.lstrip(CONTINUATIONS))[0])
    except UnicodeError:
        return False


def stray_bytes_in(data: bytes) -> Iterator[int]:
    """Where it is not plain text, in no order."""
    for byte in NEVER_IN_UTF8_TEXT:
        yield from positions(data, bytes([byte]))
    at = 0
    while at < len(data):
        try:  # a little at a time, as the error copies all that it was given
            at += codecs.utf_8_decode(data[at : at + (1 << 14)], "strict", at + (1 << 14) >= len(data))[1]
        except UnicodeDecodeError as error:
            yield at + error.start
            at += error.end


NEVER_IN_TEXT = bytes([*range(0x09), *range(0x0E, 0x1B)])  # each is found faster alone than all by a pattern


def looks_like_text(head: bytes) -> bool:
    """Whether a file that starts so is text, in any encoding."""
    return head.startswith((b"\xff\xfe", b"\xfe\xff")) or not any(map(head.__contains__, NEVER_IN_TEXT))


def canonical(text: str) -> str:
    """One spelling for all letter cases and Unicode forms, the Turkish i included."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", folded.replace("\u0131", "i").replace("i\u0307", "i"))


class PlainLetters(dict[int, str]):
    """A table for `str.translate` that fills itself. It gives bytes, as Latin-1."""

    def __missing__(self, point: int) -> str:
        char, stray = chr(point), point - 0xDC00
        if 0x80 <= stray <= 0xFF:  # no UTF-8: a letter or sign of Windows-1252, or else binary
            char = bytes([stray]).decode("cp1252") if stray >= 0xC0 or stray in b"\x92\x96\xa0" else "\1"
        if point > 0x1FFFF:  # noise would fill the table with these
            return char.encode().decode("latin-1")
        if "\u3400" <= char <= "\u9fff":
            char = char.encode().decode("latin-1")
        elif not char.isascii():
            parts = unicodedata.normalize("NFKD", canonical(char.translate(TAKEN_APART)))
            plain = "".join(map(self.plain, parts.translate(TAKEN_APART)))
            if char.isupper():
                plain = plain[0].upper() + plain[1:] if plain[0].isascii() else plain + chr(CAPITAL[0])
            char = plain
        self[point] = char
        return char

    @staticmethod
    def plain(char: str) -> str:
        kind = unicodedata.category(char)
        if ACCENT.match(char):
            return chr(ACCENTS[ord(char) % len(ACCENTS)])
        if char.isascii() or kind[0] in "LMN" or ord(char) > 0xFFFF:
            return char.encode().decode("latin-1")
        return {"Cf": "", "Pd": "-", "Zs": " ", "Zl": "\n", "Zp": "\n"}.get(kind, "~")


PLAIN_LETTERS = PlainLetters()


def plain_of(text: bytes, numpy: Any = None) -> bytes:
    """Accents and ligatures taken apart, other scripts in lower case, and all punctuation as ASCII."""
    if text.isascii():
        return text
    if numpy_for(text, numpy):
        parts, others = taken_apart(b" " + text + b" ", numpy)
    else:
        parts = NOT_ASCII.split(b" " + text + b" ")
        others = b"\0".join(parts[1::2])
    letters = others.decode("utf-8", "surrogateescape").translate(PLAIN_LETTERS)
    parts[1::2] = letters.encode("latin-1").split(b"\0")
    return b"".join(parts)[1:-1]


def taken_apart(text: bytes, numpy: Any) -> tuple[list[bytes], bytes]:
    """The stretches of ASCII with room between them, and the other stretches with a NUL between them."""
    marked = bytearray(text)
    data = numpy.frombuffer(marked, "u1")
    at = (data > 127).nonzero()[0]
    others = numpy.insert(data[at], (numpy.diff(at) > 1).nonzero()[0] + 1, 0).tobytes()
    data[at] = 0xFF
    stretches = list(filter(None, bytes(marked).split(b"\xff")))
    parts = [b""] * (2 * len(stretches) - 1)
    parts[::2] = stretches
    return parts, others


def readable(plain: bytes) -> str:
    """Plain text as the judge reads it: without accents, and with its capitals."""
    if plain.isascii():
        return plain.decode()
    text = plain.translate(None, ACCENTS).replace(CAPITAL, "\ue000".encode()).decode("utf-8", "ignore")
    return unicodedata.normalize("NFC", re.sub("(.?)\ue000", lambda match: match[1].upper(), text))


def skeleton_of(plain: bytes) -> bytes:
    """The letters and digits alone."""
    return plain.translate(SKELETON_FOLD, NO_LETTERS)


def letters_in(text: str) -> bytes:
    return skeleton_of(plain_of(text.encode("utf-8", "surrogateescape")))


@functools.cache
def script_of(char: str) -> str:
    """LATIN, CYRILLIC, CJK and so on; DIGIT; or nothing for what is neither letter nor digit."""
    if not char or unicodedata.category(char)[0] not in "LMN":
        return ""
    name = unicodedata.name(char, "CJK").replace("IDEOGRAPHIC", "CJK")  # as in 佐々木
    return "DIGIT" if char.isdigit() else re.split("[ -]", name)[0]


def is_unspaced(text: str) -> bool:
    """Whether it starts in a script that puts no space after a name."""
    return script_of(text[:1]) in ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR")
