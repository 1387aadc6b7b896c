"""Text reduced to what decides a match, and the spellings of a value in that form."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..errors import Unreadable
from .escapes import views_of
from .sieve import NUMPY_PAYS, split_by

# Plain text is UTF-8 in which an accent is one of these bytes, which UTF-8 never uses.
ACCENTS = bytes(range(0xF8, 0x100))
CONTROLS = bytes(byte for byte in range(32) if byte not in b"\t\n\r")
LOWER = bytes(range(256)).lower()
NO_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalnum()) + ACCENTS
ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\ufe00-\ufe0f]")
# What Unicode does not take apart. A stroke counts as an accent.
TAKEN_APART = str.maketrans(
    {"\u2019": "'", "\u02bc": "'", "\u2122": "~", "\xe6": "ae", "\u0153": "oe"}
    | {char: base + "\u0338" for char, base in zip("\xf8\u0142\u0111\xf0\u0127", "olddh")}
)
INVISIBLE = "\ufeff\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069"  # copy and paste picks these up
SPELLED_OUT = {"\xe4": "ae", "\xf6": "oe", "\xfc": "ue", "\xe5": "aa", "\xf8": "oe"}
NOT_ASCII = re.compile(b"([\x80-\xff][\x80-\xff]*)")

AS_GIVEN, RESPACED, REACCENTED = "", "other spacing or punctuation", "other accents"
REORDERED, RENUMBERED, MISDECODED = "other word order", "other form of the number", "doubly encoded"
ONE_OF_SEVERAL = "one of several things in the value is there; give each as a value of its own"
MIDDLE_NAME = "the name is there but for a middle name; if that is the person, search for it as it is stored"
DOUBTFUL = ONE_OF_SEVERAL, MIDDLE_NAME
TITLE = r"(?i)\b\w{1,4}\.(?:\s|$)|^(?:mrs?|ms|miss|dr|prof|herr|frau|mme)\s"
LONGEST_NUMBER = 15  # digits of one phone number
COUNTRY_CODE = r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[2-9]\d\d"
ADDRESS, PHONE = r"[\w.%+'-]+@[\w-]+(?:\.[\w-]+)+", r"\+?\d(?:[ ()/.-]{0,3}\d){7,}"


def canonical(text: str) -> str:
    """One spelling for all letter cases and Unicode forms, the Turkish i included."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return unicodedata.normalize("NFKC", folded.replace("\u0131", "i").replace("i\u0307", "i"))


class PlainLetters(dict[int, str]):
    """A table for `str.translate` that fills itself. It gives bytes, as Latin-1."""

    def __missing__(self, point: int) -> str:
        char, stray = chr(point), point - 0xDC00
        if 0x80 <= stray <= 0xFF:  # no UTF-8: a letter or sign of Windows-1252, or else binary
            char = bytes([stray]).decode("cp1252") if stray >= 0xC0 or stray in b"\x92\x96\xa0" else "\x1f"
        if point > 0x1FFFF:  # noise would fill the table with these
            return char.encode().decode("latin-1")
        if "\u3400" <= char <= "\u9fff":
            char = char.encode().decode("latin-1")
        elif not char.isascii():
            parts = unicodedata.normalize("NFKD", canonical(char.translate(TAKEN_APART)))
            plain = "".join(map(self.plain, parts.translate(TAKEN_APART)))
            char = plain[0].upper() + plain[1:] if char.isupper() and plain[0].isascii() else plain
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
    if numpy and len(text) > NUMPY_PAYS:
        parts = split_by(text, numpy.frombuffer(text, "u1") > 127)
    else:
        parts = NOT_ASCII.split(text)
    others = b"\0".join(parts[1::2]).decode("utf-8", "surrogateescape")
    parts[1::2] = others.translate(PLAIN_LETTERS).encode("latin-1").split(b"\0")
    return b"".join(parts)


def skeleton_of(plain: bytes) -> bytes:
    """The letters and digits alone."""
    return plain.translate(LOWER, NO_LETTERS)


def letters_in(text: str) -> bytes:
    return skeleton_of(plain_of(text.encode("utf-8", "surrogateescape")))


class Spelling(NamedTuple):
    """One way in which a store may have written a value."""

    text: str
    how: str = AS_GIVEN
    needs_accents: bool = False  # without them it would be another name: Michal is not Michael
    lead: str = ""  # of a national phone number: a pattern for the country codes that may precede it


def is_name(text: str) -> bool:
    return 2 <= len(text.split()) <= 5 and not re.search(r"[\d@:]", text)


def number_readings(value: str) -> Iterator[tuple[str, str]]:
    """(country code, national digits) of what may be a phone number. The code is empty if unknown.

    Without a plus sign, the first digits may be a country's or an area's.
    """
    digits, has_code = letters_in(value).decode(), re.match(r"\W*(?:\+|00)", value)
    if not digits.isdigit() or len(digits) < 8:
        return
    bare = digits.lstrip("0")
    if (has_code or re.fullmatch(r"[1-9]\d{10,14}", digits)) and (code := re.match(COUNTRY_CODE, bare)):
        yield code[0], bare[code.end() :].removeprefix("0")
    if not has_code:
        yield "", bare
    if not has_code and re.fullmatch(r"8[3489]\d{9}", digits):  # Russia writes 8 in place of +7
        yield "7", digits[1:]


def number_spellings(value: str) -> Iterator[Spelling]:
    """A phone number with its country code and without, and an id without its leading zeros."""
    for code, national in (reading for reading in number_readings(value) if len(reading[1]) >= 7):
        any_code = letters_in(value).startswith(b"0") or len(national) >= 10
        no_plus = "[78]" if code == "7" else code or (COUNTRY_CODE if any_code else "1")
        yield Spelling(code + national, RENUMBERED)
        yield Spelling(national, RENUMBERED, lead=rf"(?:\+|00)(?:{code or COUNTRY_CODE})|{no_plus}")
    if padded := re.fullmatch(r"'?0+([1-9]\d{5,})", value):
        yield Spelling(padded[1], RENUMBERED)


def with_umlauts(value: str) -> Iterator[Spelling]:
    """Each umlaut spelled out, and each pair of letters that may be one put back."""
    if (spelled := value.lower().translate(str.maketrans(SPELLED_OUT))) != value.lower():
        yield Spelling(spelled, REACCENTED)
    parts = re.split("([aou]e|aa)", value.lower(), maxsplit=3) if "@" not in value else []
    umlauts = {pair: char for char, pair in reversed(SPELLED_OUT.items())}
    for chosen in itertools.product(*({part, umlauts.get(part, part)} for part in parts)):
        if list(chosen) != parts:
            yield Spelling("".join(chosen), REACCENTED, needs_accents=True)


def pieces_in(value: str) -> set[str]:
    """The values that may have been pasted as one, and a value without its label, remark or title."""
    marks = r"[\t;|:#=<>()\[\]{}\uff1b]|\s(?:[-\u2013/&]|and|or)\s|\s{3}"
    cells = [cell.strip() for cell in re.split(marks + r"|[\r\n]", value)]
    listed = [cell.strip() for cell in re.split(marks + "|[\r\n,\uff0c]", value) if cell.strip()]
    pieces = set(listed if not re.search(r"\d", re.sub(f"{ADDRESS}|{PHONE}", "", value)) else cells)
    pieces.add(re.sub(TITLE, "", value).strip(" ,") if is_name(value) else "")
    whole = len(letters_in(value))
    pieces = {p for p in pieces if (is_name(p) and p == p.title()) or (not p.isascii() and " " not in p)}
    pieces |= {cell for cell in cells if 2 * len(letters_in(cell)) > whole}
    pieces |= {line for line in value.splitlines() if not re.match(r"\d{4,5} \D+$", line)}  # no mere town
    pieces |= set(re.findall(f"{ADDRESS}|{PHONE}", f"{value};{value.replace('/', ';')}"))
    return {piece for piece in pieces if 6 <= len(letters_in(piece)) < whole}


def in_doubt(value: str) -> Iterator[Spelling]:
    """What is not the whole value, and yet may be the person."""
    for piece in sorted(pieces_in(value)):
        yield from (one._replace(how=ONE_OF_SEVERAL) for one in [Spelling(piece), *number_spellings(piece)])
    names = " ".join(reversed(value.split(",", 1))).split()
    if is_name(value) and names[2:] and all(name[0].isupper() for name in names):
        yield Spelling(f"{names[0]} {names[-1]}", MIDDLE_NAME)


def spellings_for(value: str) -> list[Spelling]:
    """The value as given comes first."""
    composed = unicodedata.normalize("NFC", value)
    value = re.sub(r"^(\d+)\.0$", r"\1", value)  # pandas makes it a float
    if numbers := list(number_spellings(value)):
        are_several = len(letters_in(value)) > LONGEST_NUMBER
        return [Spelling(value), *numbers, *(in_doubt(value) if are_several else ())]
    spellings = [Spelling(value), *with_umlauts(composed)]
    for cased in {value, value.lower(), value.upper()} if re.search(r"[\\%&=<]", value) else ():
        with suppress(Unreadable):  # what looks like an escape in it is undone with the store's own
            undone = (view for view, whole in views_of(cased.encode(), 0, wide=False) if whole)
            spellings += (Spelling(view.decode("utf-8", "surrogateescape")) for view in undone)
    for text, _, needs_accents, _ in list(spellings) if is_name(value) else ():
        words = text.split()
        turned = (" ".join(words[n:] + words[:n]) for n in range(1, len(words)))
        spellings += (Spelling(other, REORDERED, needs_accents) for other in turned)
    if not value.isascii() and max(composed) < "\u0530":
        misread = {composed.encode().decode(codec, "replace") for codec in ("cp1252", "latin-1")}
        spellings += (Spelling(text, MISDECODED, needs_accents=True) for text in sorted(misread))
    return [*spellings, *in_doubt(value)]


def groupings(value: str, national: str) -> Iterator[str]:
    """The usual ways to write a national number: in the value's own groups, or as North America does."""
    own = re.findall(r"\d+", "".join(re.findall(r"\D*".join(national) + r"\D*$", value)))
    for groups in [own, *[[national[:3], national[3:6], national[6:]]] * (len(national) == 10)]:
        if groups[1:]:
            yield from (*(gap.join(groups) for gap in " -."), f"{groups[0]}) {'-'.join(groups[1:])}")
    yield from ["0" + national, letters_in(value).decode(), *[national] * (len(national) >= 10)]


def word_spellings(value: str) -> set[str]:
    """For an index of words, which has only its tokenizer's idea of letters."""
    spellings = {value}
    for one in spellings_for(value):
        if one.how not in DOUBTFUL and not one.needs_accents and one.text.isprintable():
            spellings.update(groupings(value, one.text) if one.lead else [one.text])
    if not value.isascii():
        spellings |= {unicodedata.normalize(form, value.casefold()) for form in ("NFC", "NFD", "NFKC")}
        spellings.add(plain_of(value.encode()).translate(None, ACCENTS).decode())
    return spellings
