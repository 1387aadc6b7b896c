"""The ways in which a store may have written a value."""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..model.errors import Unreadable
from ..model.values import EMAIL, ID, NAME, PHONE_NUMBER, POSTAL_ADDRESS
from .escapes import WHOLE_TEXT, views_of
from .letters import is_unspaced, letters_in

AS_GIVEN, RESPACED, REACCENTED = "", "other spacing or punctuation", "other accents"
REORDERED, RENUMBERED, MISDECODED = "other word order", "other form of the number", "doubly encoded"
BY_STREET = "street, number and postcode"
ONE_OF_SEVERAL = "one of several things in the value"
NO_MIDDLE_NAME, NO_SECOND_SURNAME = SHORTER_NAMES = "without the middle name", "without the last word"
WITH_INITIAL, ROMANISED = "with an initial", "in Latin letters"
DOUBTFUL = ONE_OF_SEVERAL, *SHORTER_NAMES, WITH_INITIAL, ROMANISED
TITLE = r"(?i)\b\w{1,4}\.(?:\s|$)|^(?:mrs?|ms|miss|dr|prof|herr|frau|mme)\s"
LABEL = r"(?i)\A\D*(?:id|no|nr|number)\Z"  # as in "user_id: 42"
ADDRESS_NUMBER = r"\A\d|\b\d{1,4}[a-z]?\Z|\b\d{4,6}\b|\d.*,|,.*\d"  # at an end, a postcode, or with a comma
LONGEST_NUMBER = 15  # digits of one phone number
COUNTRY_CODE = r"[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|[2-9]\d\d"
MAILBOX, PHONE = r"[\w.%+'-]+@[\w-]+(?:\.[\w-]+)+", r"\+?\d(?:[ ()/.-]{0,3}\d){7,}"
SPELLED_OUT = {"\xe4": "ae", "\xf6": "oe", "\xfc": "ue", "\xe5": "aa", "\xf8": "oe"}
CYRILLIC_LETTERS = "абвгдеёжзийклмнопрстуфхцчшщъыьэюяієї"
LATIN_LETTERS = "a,b,v,g,d,e,e,zh,z,i,y,k,l,m,n,o,p,r,s,t,u,f,kh,ts,ch,sh,shch,,y,,e,yu,ya,i,ye,yi".split(",")
ROMANISING = dict(zip(map(ord, CYRILLIC_LETTERS), LATIN_LETTERS))


class Spelling(NamedTuple):
    """One way in which a store may have written a value."""

    text: str
    how: str = AS_GIVEN
    needs_accents: bool = False  # without them it would be another name: Michal is not Michael
    lead: str = ""  # of a national phone number: a pattern for the country codes that may precede it


def is_name(text: str) -> bool:
    return 2 <= len(text.split()) <= 5 and not re.search(r"[\d@:]", text)


def kind_by_shape(text: str) -> str:
    """For a value that no column names."""
    letters = letters_in(text)
    if re.fullmatch(r"\S+@\S+", text):
        return EMAIL
    if letters.isdigit():
        return PHONE_NUMBER if len(letters) >= 8 else ID
    if is_name(text) or (is_unspaced(text) and text.isalpha() and len(text) <= 5):
        return NAME
    is_address = (
        re.search(ADDRESS_NUMBER, text) and 3 <= len(text.split()) <= 20 and not re.search("[@:]", text)
    )
    return POSTAL_ADDRESS if is_address else ID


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
    pieces = set(listed if not re.search(r"\d", re.sub(f"{MAILBOX}|{PHONE}", "", value)) else cells)
    pieces.add(re.sub(TITLE, "", value).strip(" ,") if is_name(value) else "")
    whole = len(letters_in(value))
    pieces = {p for p in pieces if (is_name(p) and p == p.title()) or (not p.isascii() and " " not in p)}
    pieces |= {cell for cell in cells if 2 * len(letters_in(cell)) > whole and not re.search(LABEL, cell)}
    pieces |= {line for line in value.splitlines() if not re.match(r"\d{4,5} \D+$", line)}  # no mere town
    pieces |= set(re.findall(f"{MAILBOX}|{PHONE}", f"{value};{value.replace('/', ';')}"))
    return {piece for piece in pieces if 6 <= len(letters_in(piece)) < whole}


def name_words(value: str) -> list[str]:
    """In the order of speech. In a script without spaces, the first letter is taken for the surname."""
    words = " ".join(reversed(value.split(",", 1))).split()
    return [value[0], value[1:]] if len(words) == 1 and is_unspaced(value) and value[1:] else words


def in_doubt(value: str) -> Iterator[Spelling]:
    """What is not the whole value, and yet may be the person."""
    for piece in sorted(pieces_in(value)):
        yield from (one._replace(how=ONE_OF_SEVERAL) for one in [Spelling(piece), *number_spellings(piece)])
    prefix = re.match(TITLE, value)
    without_title = value[prefix.end() :] if prefix else value
    words = name_words(without_title if is_name(value) else "")
    if words[2:] and not any(word.islower() for word in words):
        for pair, how in (([words[0], words[-1]], NO_MIDDLE_NAME), (words[:2], NO_SECOND_SURNAME)):
            if not any(re.fullmatch(r"\w\.?", word) and word.isascii() for word in pair):
                yield from (Spelling(" ".join(order), how) for order in (pair, pair[::-1]))
    if words and len(words[0].strip(".")) > 1 and len(words[-1]) > 3 and not is_unspaced(value):
        yield Spelling(f"{words[0][0]}. {words[-1]}", WITH_INITIAL)
    yield from romanised(words)


def romanised(words: list[str]) -> Iterator[Spelling]:
    """A Cyrillic name as people write it, and as passports do: Yuliya and Iuliia."""
    usual = " ".join(words).lower().translate(ROMANISING)
    if usual.isascii() and not all(map(str.isascii, words)):
        for parts in (
            text.split() for text in sorted({usual, re.sub(r"y(?=[aeu])|(?<=[aeio])y", "i", usual)})
        ):
            yield from (Spelling(" ".join(order), ROMANISED) for order in (parts, parts[::-1]))


def spellings_for(value: str) -> list[Spelling]:
    """The value as given comes first."""
    if value.isascii() and "%" not in value and re.fullmatch(MAILBOX, value):  # the rest takes time
        return [Spelling(value)]
    composed = unicodedata.normalize("NFC", value)
    value = re.sub(r"^(\d+)\.0$", r"\1", value)  # pandas makes it a float
    if numbers := list(number_spellings(value)):
        are_several = len(letters_in(value)) > LONGEST_NUMBER
        return [Spelling(value), *numbers, *(in_doubt(value) if are_several else ())]
    spellings = [Spelling(value), *with_umlauts(composed)]
    for cased in {value, value.lower(), value.upper()} if re.search(r"[\\%&=<]", value) else ():
        with suppress(Unreadable):  # what looks like an escape in it is undone with the store's own
            undone = (
                view for view, extent in views_of(cased.encode(), 0, wide=False) if extent == WHOLE_TEXT
            )
            spellings += (Spelling(view.decode("utf-8", "surrogateescape")) for view in undone)
    for text, _, needs_accents, _ in list(spellings) if is_name(value) else ():
        words = text.split()
        turned = (" ".join(words[n:] + words[:n]) for n in range(1, len(words)))
        spellings += (Spelling(other, REORDERED, needs_accents) for other in turned)
    if not value.isascii() and max(composed) < "\u0530":
        misread = {composed.encode().decode(codec, "replace") for codec in ("cp1252", "latin-1")}
        spellings += (Spelling(text, MISDECODED, needs_accents=True) for text in sorted(misread))
    return [*spellings, *in_doubt(value)]
