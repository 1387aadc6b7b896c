"""Find where a value may stand in a code page, UTF-16 or UTF-32, and decode the text around it.

Decoding whole files in every code page would take a hundred times as long. So each encoding and letter
case is spelled out in a lossy "anchor", and only the surroundings of a match are decoded.
"""

from __future__ import annotations

import functools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..model.values import NAME
from .candidates import BINARY, Form
from .integers import is_amid_noise
from .letters import INVISIBLE, canonical, letters_in, script_of
from .masks import Folded, folded
from .names import stem_of
from .sieve import Sieve, anchors_of, compiled
from .spellings import AS_GIVEN, REORDERED

WIDE_CODECS = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
CODE_PAGES = (
    *("cp850", "cp852", "cp857", "cp862", "cp866", "cp874", "koi8-r", "koi8-u", "mac-roman", "mac-cyrillic"),
    *(f"cp{number}" for number in range(1250, 1259)),
    *(f"iso8859-{number}" for number in (2, 5, 6, 7, 13, 15)),
)
EAST_ASIAN_CODE_PAGES = ("cp932", "gb18030", "cp949", "cp950", "euc-jp")
MIXED = "mixed"  # Latin-1 beside UTF-8: what unescaping leaves of pickle protocol 0 or ascii()
SURE_SIZE_IN_NOISE = 6  # bytes of a value that a gigabyte of noise does not have
SHORTEST_WORD = 5  # bytes of a name's word that is sought alone
DECODED_REACH = 1024  # bytes on either side of an anchor
ANCHOR_SIZE = 24
ONLY_ASCII = rb"[\s -~]{40}"  # any two of its letters are also a Chinese one in UTF-16
MOST_SCRIPTS = 3  # Japanese has so many

# In most scripts and encodings the two cases of a letter differ only outside the bits 0x0E, so the
# folds keep those. Spacing and punctuation vary, so they drop them.
SPACING = b"\0 \t\r\n+\"'_-.,;"
CASELESS_FOLD = bytes(0 if byte in SPACING else byte for byte in range(256))
NARROW_FOLD = CASELESS_FOLD[:128].lower() + bytes(0x80 | byte & 0x0E for byte in range(128))
WIDE_FOLD = bytes(byte and byte & 0x0E | 1 for byte in CASELESS_FOLD)
Letter = tuple[bytes, ...]  # the byte strings that one character can be in one encoding


@functools.cache
def letter_of(char: str, codec: str) -> Letter:
    variants = {char, char.lower(), char.upper(), char.title(), char.upper().lower()}
    variants |= {"\u03c3": {"\u03c2"}, "\xdf": {"\u1e9e"}}.get(char.lower(), set())
    if char in "'\u2019":
        variants = set("'\u2019")
    if codec == "cp1258":  # Vietnamese keeps the tone as a separate mark
        parts = [unicodedata.normalize("NFD", variant) for variant in variants]
        variants |= {
            unicodedata.normalize("NFC", part.replace(mark, "")) + mark for part in parts for mark in part[1:]
        }
    choices = set()
    for variant in variants:
        with suppress(UnicodeEncodeError):  # this code page has no such letter
            latin = "latin-1" if max(variant) <= "\xff" else "utf-8"
            choices.add(variant.encode(latin if codec == MIXED else codec))
    return tuple(sorted(choices))


def unicode_forms(value: str) -> set[str]:
    forms = {value, re.sub(f"[{INVISIBLE}]", "", value)}
    if canonical(value) != value.lower():
        forms.add(canonical(value))
    if re.search("[\xe7\xf6\xfc\u011f\u0131\u015f]", value.lower()) or value.isupper():  # maybe Turkish
        forms.add(value.replace("i", "\u0130").replace("I", "\u0131"))
    return {unicodedata.normalize(f, text) for text in forms for f in ("NFC", "NFD") if not text.isascii()}


def encodings_of(value: str) -> Iterator[tuple[tuple[Letter, ...], str]]:
    for text in unicode_forms(value):
        codecs = [*WIDE_CODECS, *CODE_PAGES, *(EAST_ASIAN_CODE_PAGES if max(text) >= "\u2e80" else ())]
        for codec in [*codecs, MIXED] if re.search("[\x80-\xff]", text) else codecs:
            if letter_of(max(text), codec):  # which rules out most code pages at once
                letters = tuple([letter_of(char, codec) for char in text])
                if all(letters):
                    yield letters, codec


def fold_for(letters: tuple[Letter, ...], codec: str) -> bytes:
    if all(len(letter) == 1 or b"'" in b"".join(letter) for letter in letters):
        return CASELESS_FOLD
    # Without its NUL bytes, wide Latin text is narrow.
    latin = sum(len(letter[0].strip(b"\0")) == 1 for letter in letters)
    is_wide = codec in WIDE_CODECS and latin < min(len(letters) / 2, 9)
    return WIDE_FOLD if is_wide else NARROW_FOLD


@functools.cache
def folded_letter(letter: Letter, fold: bytes) -> Letter:
    return tuple(sorted({folded(choice, fold) for choice in letter}, key=len))


@functools.lru_cache(64)
def folded_anchors(options: tuple[Letter, ...]) -> set[bytes]:
    """Many encodings of a value fold to the same."""
    few = anchors_of(options, 2, ANCHOR_SIZE)[1]
    return few if len(min(few)) >= 14 else anchors_of(options, 16, ANCHOR_SIZE)[1]


def texts_to_encode(form: Form) -> Iterator[tuple[str, bool]]:
    """(text, whether it is whole). A name's longest word leads to it inflected, or in another field."""
    text = form.spelling.text
    if form.how == AS_GIVEN or (form.how == REORDERED and max(text) > "\xff"):  # plain text covers Latin-1
        yield text, True
    words = [word for word in text.split() if max(word) > "\xff"]
    if form.how == AS_GIVEN and form.kind == NAME and words:
        yield stem_of(max(words, key=len)), False


def decoded_text(data: bytes, codec: str) -> str:
    if codec != MIXED:
        return data.decode(codec, "replace")
    text = data.decode("utf-8", "surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda stray: chr(ord(stray[0]) - 0xDC00), text)


class Encoded(NamedTuple):
    """A value or a word, in one encoding."""

    codec: str
    letters: bytes  # its skeleton
    size: int


class Decoding(NamedTuple):
    text: bytes  # as UTF-8
    in_noise: bool  # what was found is so short that the noise around it could have made it


class EncodingFinder:
    def __init__(self, forms: Iterable[Form], numpy: Any) -> None:
        self.owners: dict[bytes, dict[bytes, set[Encoded]]] = defaultdict(lambda: defaultdict(set))
        self.numpy = numpy
        self.shortest, used = 40, set[Letter]()  # bytes of a whole value
        for text, is_whole in {pair for form in forms for pair in texts_to_encode(form)}:
            skeleton = letters_in(text)
            for letters, codec in dict(encodings_of(text)).items():
                size, fold = sum(len(letter[0]) for letter in letters), fold_for(letters, codec)
                if is_whole or size >= SHORTEST_WORD:
                    self.shortest = min(self.shortest, size if is_whole else 40)
                    used.update(letters)
                    options = tuple([folded_letter(one, fold) for one in letters[:ANCHOR_SIZE]])
                    for anchor in folded_anchors(options):
                        self.owners[fold][anchor].add(Encoded(codec, skeleton, size))
        self.alphabet = b"".join(choice for letter in used for choice in letter)
        self.sieves = {
            fold: Sieve.by_length(filter(None, owners), numpy) for fold, owners in self.owners.items()
        }

    def decodings(self, data: bytes) -> Iterator[Decoding]:
        for fold, sieves in self.sieves.items():
            lossy = Folded(data, fold, self.numpy)
            for at, anchor in sorted((at, one) for sieve in sieves for one, at in sieve.find(lossy.text)):
                start, _ = lossy.span(at, 1)
                for encoded in self.owners[fold][anchor]:
                    yield from decodings_at(data, start, encoded)


def text_around(data: bytes, at: int, reach: int, codec: str) -> str:
    """Each side is decoded alone, so that a stray byte cannot take the first of the value."""
    before, after = data[max(at % 4, at - reach // 4 * 4) : at], data[at : at + reach]
    return decoded_text(before, codec) + decoded_text(after, codec)


def decodings_at(data: bytes, at: int, encoded: Encoded) -> Iterator[Decoding]:
    """Where a character starts is not known, so each offset is tried on a few bytes first."""
    codec, near = encoded.codec, 2 * encoded.size + 64
    unit = 4 if "32" in codec else 2 if codec in (*WIDE_CODECS, *EAST_ASIAN_CODE_PAGES) else 1
    for start in range(at, max(at - unit, -1), -1):
        if encoded.letters in letters_in(text := text_around(data, start, near, codec)):
            is_noise = is_amid_noise(data, at, at + encoded.size) and not is_ordinary_text(text)
            is_ascii = codec in WIDE_CODECS and compiled(ONLY_ASCII).match(data, max(0, at - 16))
            by_chance = (is_noise and encoded.size < SURE_SIZE_IN_NOISE) or (is_ascii and encoded.size < 8)
            wide = text_around(data, start, DECODED_REACH + 4 * near, codec)
            yield Decoding(wide.replace("\ufffd", "\1").encode(), bool(by_chance))
            return


def is_ordinary_text(text: str) -> bool:
    """Its two ends may be cut inside a character."""
    has_junk = compiled(rf"{BINARY}|[\ufffd\ue000-\uf8ff]").search(text[2:-2])
    return not has_junk and len(set(map(script_of, text[2:-2])) - {"", "DIGIT", "LATIN"}) <= MOST_SCRIPTS
