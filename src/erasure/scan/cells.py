"""The values in one cell of a request file. What is taken off a value only widens the search."""

from __future__ import annotations

import re

from ..model.values import EMAIL, ID, NAME, PHONE_NUMBER, POSTAL_ADDRESS, Value
from .values import EMAIL_IN_TEXT, unwrapped

# +49 30 2055 5785, (030) 2055-5785 or 415.555.0132. Bare digits could be any number.
PLAIN_PHONE = r"(?:\+|\(\+?|0)\d[\d ()./-]{7,}\d|\d{3}[ .-]\d{3}[ .-]\d{4}"
PHONE_IN_TEXT = r"\(?\+?\d[\d \xa0()./\u2010-\u2015-]*\d"
PHONE_EXTENSION = r"(?i)(?:\bext\.?|(?<![a-z])x) ?\d{1,5}\b"
DATE_START = r"\d\d?[./-]\d\d?[./-](?:19|20)\d\d\b"  # 02.03.2026
CELL_CAPTION = r"(?m)^[^\W\d][\w -]{0,15}: "  # "Mobile: " or "User ID: "
BETWEEN_VALUES = r"[;\r\n\uff1b]|\s[|/]\s"
NAME_JOINER = r"\s(?:and|or|und|oder|et|&|aka|a\.k\.a\.|née|geb\.)\s|[/|\u3001]"
NAME_TITLES = (
    r"^(?:(?:Mrs?|Ms|Miss|Mx|Dr|Prof|Herr|Frau|Mme|Sra?)\b\.? +)+(?=\S+ \S)|,? (?:Jr|Sr|PhD|MD)\.?$"
    r"|\s*(?:様|さん|先生|女士)$"
)
SEVERAL_NAMES = r"\S+ \S+, \S+ \S+"  # Tom Berg, Ida Holm; but also García López, María José
MOST_PHONE_DIGITS = 15


def digits_in(text: str) -> int:
    return sum(map(str.isdigit, text))


def plain_cell(cell: str) -> str:
    """Without what Excel (="0170"), pandas (4711.0) and web forms (O&#39;Holm, <b>) add to it."""
    import html

    cell = re.sub(r'^="(.*)"$|^(\d+)\.0$|</?[a-z]{1,6}>', r"\1\2", cell)
    cell = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), cell)
    return re.sub(r"[^\S\r\n]+", " ", cell)


def is_whole_name(text: str) -> bool:
    """A first name alone would find everybody who has it. Chinese and its neighbours need no space."""
    return " " in text or text >= "\u2e80"


def kind_by_content(text: str) -> str:
    if re.search(EMAIL_IN_TEXT, text):
        return EMAIL
    if re.fullmatch(PLAIN_PHONE, text) and not re.match(DATE_START, text):
        return PHONE_NUMBER
    if not digits_in(text):
        return ID if text.isascii() and " " not in text and not text.istitle() else NAME
    return POSTAL_ADDRESS if " " in text and re.search(r"[^\W\dA-Z_]{2}", text) else ID


def is_contact(cell: str) -> bool:
    """Whether it is an e-mail address or a phone number, and no sentence that has one in it."""
    first = unwrapped(re.split(BETWEEN_VALUES, cell)[0])
    beside = re.sub(rf"^[^<@]*<|{EMAIL_IN_TEXT}|\(.*\)|mailto:", "", first)
    kind = kind_by_content(first)
    return kind == PHONE_NUMBER or (kind == EMAIL and not re.search(r"\w{4}", beside))


def phones_in(text: str) -> list[str]:
    """A slash may stand inside one number, as in 030/2055 5785, or between two."""
    phones: list[str] = []
    for run in re.findall(PHONE_IN_TEXT, re.sub(PHONE_EXTENSION, "", text)):
        parts = run.split("/")
        phones += parts if min(map(digits_in, parts)) > 6 else [run]
    return phones


class CellValues:
    """`values` are searched for. `is_unclear` says that the cell may hold more than those."""

    def __init__(self, cell: str, kind: str) -> None:
        """With no `kind`, the content decides."""
        self.values: list[Value] = []
        self.is_unclear = False
        cell = unwrapped(re.sub(CELL_CAPTION, "", plain_cell(cell)))
        parts = [part for part in map(unwrapped, re.split(BETWEEN_VALUES, cell)) if part]
        if (kind or kind_by_content(cell)) == POSTAL_ADDRESS:  # whose lines are parts of one value
            parts = [", ".join(filter(None, map(unwrapped, one.splitlines()))) for one in cell.split(";")]
        elif kind == NAME and not all(is_whole_name(part) or is_contact(part) for part in parts):
            parts = [" ".join(parts)]
        for part in filter(None, parts):
            self.add(part, kind)

    def add(self, text: str, kind: str) -> None:
        found = kind_by_content(text)
        if found == EMAIL:
            self.add_addresses(text, kind)
        elif PHONE_NUMBER in (kind, found) and kind != ID and digits_in(text):
            phones = phones_in(text) or [text]
            self.values += [Value(phone.strip(), PHONE_NUMBER) for phone in phones]
            self.is_unclear |= max(map(digits_in, phones)) > MOST_PHONE_DIGITS
        elif kind in (EMAIL, PHONE_NUMBER):  # such as "not given", or a mistyped address
            self.is_unclear |= "@" in text or bool(re.search(r"\w\.\w", text))
        elif (kind or found) == POSTAL_ADDRESS:
            self.values.append(Value(text, POSTAL_ADDRESS))
        elif (kind or found) == NAME and not re.fullmatch(r"\S*\d\S*", text):  # "User" may hold ids
            self.add_names(text)
        else:
            self.add_ids(text)

    def add_addresses(self, text: str, kind: str) -> None:
        """E-mail addresses, and the name in `Ida Holm <ida@example.org>`."""
        addresses = re.findall(EMAIL_IN_TEXT, text)
        self.values += [Value(address, EMAIL) for address in addresses]
        self.values += [Value(phone, PHONE_NUMBER) for phone in re.findall(rf"(?=\+){PHONE_IN_TEXT}", text)]
        name = unwrapped(text.partition(addresses[0])[0].removesuffix("mailto:").rstrip(" ,-<(["))
        if (kind == NAME or "<" in text) and is_whole_name(name):
            self.add_names(name)

    def add_names(self, text: str) -> None:
        remarks = re.findall(r"\((.*?)\)", text)
        self.is_unclear |= any(" " in remark and not remark.islower() for remark in remarks)  # another name?
        names = [name.strip() for name in re.split(NAME_JOINER, re.sub(r"\s*\(.*?\)", "", text))]
        whole = [name for name in names if len(names) == 1 or is_whole_name(name)]  # "Anna and Tom Berg"
        self.values += [Value(re.sub(NAME_TITLES, "", unwrapped(name)), NAME) for name in whole]
        self.is_unclear |= whole != names or any(re.search(SEVERAL_NAMES, name) for name in names)

    def add_ids(self, text: str) -> None:
        if re.fullmatch(r"\d{1,3}(?:,\d{3})+", text):  # 1,234,567
            text = text.replace(",", "")
        is_grouped = re.search(r"\b\w{1,4}(?: |$)", text)  # as an IBAN is; other spaces part two ids
        between = r",|\s\(.*\)" if is_grouped else r",|\s\(.*\)|\s"
        ids = (unwrapped(part).removeprefix("#") for part in re.split(between, text))
        self.values += [Value(id, ID) for id in ids if id]
