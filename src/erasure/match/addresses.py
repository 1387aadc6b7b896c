"""Postal addresses: find the street, and compare what its record has of the rest."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .candidates import CONTEXT, STREET, Candidate, Form, Stretch
from .letters import is_unspaced, letters_in, readable
from .sieve import compiled
from .surroundings import record_around

# A number with its letter, or a word. In scripts without spaces, a number ends a word.
TOKEN = r"[a-z]{0,2}\d[a-z\d]{0,2}(?![a-z\d])|\d+|[^\0-@\[-`{-\x7f]+"
UNIT_WORDS = set("apt apartment flat suite studio unit floor piso puerta кв".split())
# These are in many addresses, and are often shortened or left out.
COMMON_WORDS = UNIT_WORDS | set(
    """street road lane avenue drive boulevard place court way north south east west the box rue chemin
    calle avenida rua via viale ulica aleja plac del las los des dos das улица дом проспект""".split()
)
ABBREVIATION = r"(?<![\w.])([^\W\d]{1,4})\."  # Av. or бул.
BRITISH_POSTCODE = r"[a-z]{1,2}\d[a-z\d]? \d[a-z]{2}"
ANCHOR_LETTERS = 7  # so many are left of Hauptstraße in Hauptstr.
LONGEST_ABBREVIATION = 4  # letters
OTHER_KEYED_NUMBER = r"""(?i)\b(?!\w*(?:zip|post|plz|city|town))\w+["']? ?[:=] ?["'#]?\d+"""  # "order": 48151
NEAR_TOKENS = 8
STREET_CONTEXT = 1024  # bytes of a record on either side of a street
NUMBER_FIELD = r"""(?:[\t\x1e\x1f"|,;=]|[a-z"]: ?)#?(\d{1,5}[a-z]?)(?=[\t\r\n\x1e\x1f"|,;}]|\Z)"""
FIELD_BREAK = r"""[\t\x1e\x1f"|]"""


def tokens_in(text: str) -> list[str]:
    return compiled(TOKEN).findall(text.lower())


def has_digit(token: str) -> bool:
    return any(map(str.isdigit, token))


def is_telling_word(token: str) -> bool:
    return not has_digit(token) and token not in COMMON_WORDS and len(letters_in(token)) > 2


def is_same_token(stored: str, sought: str) -> bool:
    """A long word may be cut short, and one in a script without spaces may run on."""
    if is_unspaced(sought):
        return sought in stored or (len(stored) > 1 and stored in sought)
    short, long = sorted((stored, sought), key=len)
    is_shortened = len(short) >= ANCHOR_LETTERS and long.startswith(short) and not has_digit(long)
    return short == long or (is_shortened and short.endswith(("str", "pl", "g", "v", "kt")))


class Street(NamedTuple):
    words: list[str]
    number: str = ""
    number_first: bool = False


def telling_words(tokens: list[str]) -> list[str]:
    return list(filter(is_telling_word, tokens))


def is_house_number(piece: list[str], at: int, is_last_piece: bool) -> bool:
    """A number may also be a flat's, or a postcode. A piece is what stands between two commas."""
    token, previous = piece[at], piece[at - 1] if at else ""
    starts_town = len(token) >= 4 and is_last_piece and not telling_words(piece[:at]) and piece[at + 1 :]
    is_long_code = len(token) > 4 and (previous or not piece[1:])
    is_postcode = starts_town or is_long_code or re.fullmatch(BRITISH_POSTCODE, f"{previous} {token}")
    return token[0].isdigit() and not is_postcode and previous not in UNIT_WORDS


def possible_streets(pieces: list[list[str]]) -> Iterator[Street]:
    """The words beside each house number, which may be in the next piece: 8, Rue Hanovre. Then any words."""
    for n, piece in enumerate(pieces):
        previous, following = pieces[n - 1] if n else [], pieces[1] if pieces[1:] and not n else []
        for at, number in enumerate(piece):
            if is_house_number(piece, at, is_last_piece=0 < n == len(pieces) - 1):
                left = piece[:at] if telling_words(piece[:at]) else []
                if not left:
                    yield Street(
                        telling_words(words_until_number(piece[at + 1 :] or following))[:2], number, True
                    )
                yield Street(telling_words(words_until_number((left or previous)[::-1]))[:3][::-1], number)
    yield from (Street(telling_words(piece)) for piece in pieces[:-1])


class Address:
    """A street's own words, its house number, and the rest: the flat, the postcode and the town."""

    def __init__(self, text: str) -> None:
        text = re.sub(ABBREVIATION, lambda short: short[0] if short[1].lower() in UNIT_WORDS else "", text)
        pieces = [tokens for piece in re.split("[,;\n]", text) if (tokens := tokens_in(piece))]
        street = next((street for street in possible_streets(pieces) if street.words), Street([]))
        self.street, self.number, self.number_first = street
        self.rest = [token for token in tokens_in(text) if has_digit(token) or is_telling_word(token)]
        for token in filter(None, [self.number, *self.street]):
            self.rest.remove(token)
        # Its words and its postcode.
        self.town = [token for token in self.rest if len(token) > 3 or is_unspaced(token)] or self.rest

    def may_be_in(self, letters: bytes) -> bool:
        """A house number in a column of integers is not among them, but then the postcode is."""
        return any(part.encode() in letters for part in (self.digits, *filter(has_digit, self.town)))

    @property
    def anchors(self) -> set[bytes]:
        """Either of its two longest words may be abbreviated."""
        words = sorted(self.street, key=len)[-2:]
        return {letters_in(word[-3:] if is_unspaced(word) else word[:ANCHOR_LETTERS]) for word in words}

    @property
    def digits(self) -> str:
        return re.sub(r"\D", "", self.number)


def words_until_number(tokens: list[str]) -> list[str]:
    """A word such as "Lane" ends the street's name too."""
    ends = (
        n
        for n, token in enumerate(tokens)
        if has_digit(token)
        or token in UNIT_WORDS
        or (token in COMMON_WORDS and any(map(is_telling_word, tokens[:n])))
    )
    return tokens[: next(ends, len(tokens))]


address_in = functools.cache(Address)


def streets_at(spot: Stretch, forms: Sequence[Form]) -> Iterator[Candidate]:
    """Where the house number is near. The judge gets the whole record, and no more."""
    letters = spot.letters_around(CONTEXT)
    forms = [] if spot.is_inside_a_word else [f for f in forms if address_in(f.text).may_be_in(letters)]
    low, high = record_around(spot) if forms else (0, 0)
    for found in (spot.candidate(form, STREET) for form in forms):
        if found.has_edges:
            found.before = readable(spot.plain[max(low, spot.start - STREET_CONTEXT) : spot.start])
            found.after = readable(spot.plain[spot.end : min(high, spot.end + STREET_CONTEXT)])
        yield found


def record_tokens(found: Candidate) -> list[str]:
    return tokens_in(found.before + found.stored + found.after)


def among(stored: list[str], sought: list[str]) -> list[str]:
    return [token for token in sought if any(is_same_token(other, token) for other in stored)]


def street_ends(found: Candidate) -> tuple[list[str], list[str]]:
    """The tokens of the street's own field, on either side of the word that was found, and with it."""
    left = compiled(FIELD_BREAK).split(found.before)[-1]
    right = compiled(FIELD_BREAK).split(found.after)[0]
    tokens, at = tokens_in(left + found.stored + right), len(tokens_in(left + found.stored)) - 1
    return tokens[max(0, at - NEAR_TOKENS) : at + 1][::-1], tokens[at : at + NEAR_TOKENS]


def number_beside(tokens: list[str], address: Address) -> str:
    """The first number that only the street's own words, or short and common ones, part from it."""
    for token in tokens:
        if token in UNIT_WORDS:
            break
        if has_digit(token):
            return token
        if (
            is_telling_word(token)
            and len(token) > 4
            and not among([token], tokens_in(" ".join(address.street)))
        ):
            break
    return ""


def is_abbreviation(one: str, other: str) -> bool:
    """As Str is of Straße, and Pkwy of Parkway."""
    short, long = sorted((one, other), key=len)
    is_short = 1 < len(short) <= LONGEST_ABBREVIATION < len(long) and short.isalpha()
    return is_short and bool(re.match(".*".join(short), long))


def is_another_street(found: Candidate) -> bool:
    left, right = street_ends(found)
    touching = "" if found.has_edges else " ".join(left + right)  # another field may be joined to a word
    missing = [
        w for w in address_in(found.form.text).street if not (among(left + right, [w]) or w in touching)
    ]
    neighbours = left[1:2] + right[1:2]
    return bool(missing[1:]) or not all(any(is_abbreviation(w, near) for near in neighbours) for w in missing)


def numbers_beside(found: Candidate) -> tuple[str, str]:
    """On the side of the street where the value has its number, and on the other."""
    address, (left, right) = address_in(found.form.text), street_ends(found)
    usual, other = (left, right) if address.number_first else (right, left)
    return number_beside(usual, address), number_beside(other, address)


def numbers_in_own_fields(found: Candidate) -> list[str]:
    return compiled(NUMBER_FIELD).findall((found.before + "," + found.after).lower())


def has_the_number(found: Candidate) -> bool:
    address, (usual, other) = address_in(found.form.text), numbers_beside(found)
    if usual and usual not in address.rest:
        return usual == address.number or (not found.has_edges and address.number in usual)
    return address.number in (usual, other, *numbers_in_own_fields(found))


def is_another_house(found: Candidate) -> bool:
    """9 and 9a may be the same house. So may a street without any number, in the same town."""
    address = address_in(found.form.text)
    there = among(record_tokens(found), address.town)
    if not address.number:
        return not there
    if has_the_number(found):
        return False
    numbers = {*numbers_beside(found), *numbers_in_own_fields(found)} - {"", *address.rest}
    has_letter_only_once = address.digits in numbers or any(
        n[:-1] == address.number for n in numbers if n[-1].isalpha()
    )
    is_in_town = any(len(token) > 4 or has_digit(token) for token in there)  # many start with Lake or Port
    return not (is_in_town and (has_letter_only_once or not numbers))


def is_in_another_town(found: Candidate) -> bool:
    """Nothing of the rest is there, and another postcode of the same shape is."""
    address = address_in(found.form.text)
    postcode = max(filter(has_digit, address.rest), key=len, default="")
    after = tokens_in(compiled(OTHER_KEYED_NUMBER).sub("", found.after[:CONTEXT]))[: 2 * NEAR_TOKENS]
    has_postcode = re.sub(r"\d", "0", postcode) in {re.sub(r"\d", "0", token) for token in after}
    return len(postcode) > 2 and has_postcode and not among(record_tokens(found), [postcode, *address.town])


def has_the_whole_address(found: Candidate) -> bool:
    """Every number of it, such as the flat and the postcode; or else most of its words."""
    address = address_in(found.form.text)
    if address.number and not has_the_number(found):
        return False
    there, numbers = among(record_tokens(found), address.rest), list(filter(has_digit, address.rest))
    return set(numbers) <= set(there) if numbers else 2 * len(there) > len(address.rest) or not address.rest
