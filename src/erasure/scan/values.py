"""Read and check the user's values and vectors."""

from __future__ import annotations

import array
import json
import os
import re
import sys
import unicodedata
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from ..match.letters import INVISIBLE, letters_in
from ..match.vectors import vector_fault
from ..model.errors import UsageError, describe
from ..model.values import MAX_VALUE

MOST_TEXT_MB, MOST_VECTORS_MB, MOST_LINES = 16, 128, 200_000
SEPARATORS = "\t,;|\uff0c\uff1b"
LOST_LETTER = "has a ? where a letter was lost in saving; type it again, and save the file as UTF-8"
NOT_A_VALUE = (
    r'[\[{]\s*(?:["{\\].*)?',  # JSON or RTF
    r"\d[.,]\d+E\+\d+",  # a number that a spreadsheet has rounded
    r'"[^"]*',  # a quote that does not end
)
SEVERAL_VALUES = (
    rf"(?!, )[{SEPARATORS}]",  # a separator, except as in "Smith, John"
    r"\S {3,}\S",  # aligned columns
    r"\w@\S+\s|\s\S+@\w",  # an e-mail address beside other words
)
EMAIL_IN_TEXT = r"""[^\s<>()[\]{},;:|/"'`\u2018-\u201f«»][^\s<>()[\]{},;:|/"`]{0,99}@[\w-]+(?:\.[\w-]+)+"""
# What a value is pasted with: quotes and brackets, a list's mark, and a word such as `tel:` or `Name: `.
QUOTES = "\"'`\u2018-\u201f«»\u2039\u203a「」<>[\\]*"
PREFIX = r"[-\u2013\u2022] |(?i:mailto|tel|sms|phone|e-?mail|name|id)[:=]"
PADDING = rf"[\s{INVISIBLE}{QUOTES},;]"
WRAPPING = rf"^(?:{PADDING}|{PREFIX})+|(?<!{PADDING}){PADDING}+$"


def unwrapped(text: str) -> str:
    return re.sub(WRAPPING, "", text)


def typed_value(value: str, name: str, literal: bool) -> str:
    """A value of --value or --values, without what it was pasted with."""
    text = checked_value(value, name)
    if len(addresses := re.split(r"[\s,;]+", text)) > 1 and all(
        re.fullmatch(EMAIL_IN_TEXT, a) for a in addresses
    ):
        raise UsageError(f"{name} is several e-mail addresses; give each as a value of its own")
    bare = unwrapped(re.sub(r"^(\d+)\.0$| # .*", r"\1", text))  # a float of pandas, and a remark
    return text if literal or is_too_short(bare) else bare


def is_too_short(value: str) -> bool:
    raw = unicodedata.normalize("NFC", value).encode("utf-8", "replace")
    return len(raw) < (6 if raw.isdigit() else 5) or len(letters_in(value)) < 3


def checked_value(value: str, name: str) -> str:
    """A value without stray spaces. One that was misread would give a false `absent`."""
    if not isinstance(value, str):
        raise UsageError(f"{name} has to be text")
    try:  # in a non-UTF-8 locale, arguments arrive as escaped bytes
        value = value.encode("utf-8", "surrogateescape").decode()
    except UnicodeError:
        value = "\ufffd"
    value = re.sub(rf"^[\s{INVISIBLE}]+|[\s{INVISIBLE}]+$", "", value)
    if re.search("[\0-\x08\x0e-\x1f\ufffd]", value):
        raise UsageError(f"{name} has control characters or a wrong encoding; save it as UTF-8")
    if is_too_short(value):
        raise UsageError(f"{name} is too short to tell from chance; use the full name or address")
    if value.lower().endswith((".txt", ".csv")) and os.path.isfile(value):
        raise UsageError(f"{name} is the name of a file; a file of values goes with --values")
    if len(unicodedata.normalize("NFC", value).encode()) > MAX_VALUE:
        raise UsageError(f"{name} is over {MAX_VALUE} bytes; search for a telling part of it")
    return value


def read_input(source: str, flag: str, most: int = MOST_TEXT_MB) -> bytes:
    """A file or standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else open(source, "rb") as file:
            data = file.read((most << 20) + 1)
    except OSError as error:  # not named: it may be a value that was meant for --value
        raise UsageError(f"{flag}: cannot read the file: {describe(error)}") from None
    if len(data) > most << 20:
        raise UsageError(f"{flag}: the file is over {most} MB; split it, and scan with each part")
    return data


def text_of(data: bytes, flag: str) -> str:
    """In an encoding that is certain."""
    wide = data.startswith((b"\xff\xfe\0\0", b"\0\0\xfe\xff"))
    marked = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        text = data.decode("utf-32" if wide else "utf-16" if marked else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"{flag}: the file's encoding is ambiguous, or it is not text; save it as UTF-8")
    if not text or text.isspace():
        raise UsageError(f"{flag}: the file is empty")
    return text


def read_values(source: str) -> list[str]:
    """One value a line. A spreadsheet's quotes and empty columns are taken off."""
    padding = rf'^(?:[\s{SEPARATORS}{INVISIBLE}]|""(?![^,;\t]))+|(?:[\s{SEPARATORS}]|(?<=[,;\t])"")+$'
    raw = text_of(read_input(source, "--values"), "--values").splitlines()
    if sum(map(bool, raw)) > MOST_LINES:
        raise UsageError(
            f"--values: the file has over {MOST_LINES:,} lines; split it, and scan with each part"
        )
    lines = {number: line for number, text in enumerate(raw, 1) if (line := re.sub(padding, "", text))}
    if not lines:
        raise UsageError("--values: the file has no values")
    # "Smith, John" is one value, unless every line has a comma.
    divided = len(lines) > 1 and all("," in raw[number - 1] for number in lines)
    return [value_on(line, f"--values: line {number}", divided) for number, line in lines.items()]


def value_on(line: str, name: str, divided: bool) -> str:
    """What is taken off only widens the search. What may be several values is refused."""
    line = re.sub(r"^(?:\W*\[[xX]\] |\d+[.)] +|=(?=\")|mailto:)", "", line)  # a list's own letters
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', line):
        return checked_value(quoted[1].replace('""', '"'), name)
    if re.fullmatch("|".join(NOT_A_VALUE), line):
        raise UsageError(f"{name} is JSON, RTF, a broken quote or a rounded number, not a plain value")
    if "?" in line and not re.search("[=/]", line):  # from Excel's CSV or PowerShell's pipe; no URL
        raise UsageError(f"{name} {LOST_LETTER}; if the ? is meant, put the value in double quotes")
    if re.search("|".join(SEVERAL_VALUES), line) or (divided and "," in line):
        raise UsageError(
            f"{name} looks like a table row with several columns; keep one column, or put "
            "a value that contains the separator in double quotes"
        )
    return checked_value(line, name)


def read_vectors(source: str) -> list[Sequence[float]]:
    """A JSON array of arrays, or one array a line. They are packed one by one, to save memory."""
    text = text_of(read_input(source, "--vectors", MOST_VECTORS_MB), "--vectors")
    vectors: list[Sequence[float]] = []

    def take(match: re.Match[str]) -> str:
        if len(vectors) == MOST_LINES or len(match[0]) > MOST_TEXT_MB << 20:
            raise UsageError(f"--vectors: over {MOST_LINES:,} vectors, or one of over {MOST_TEXT_MB} MB")
        vectors.append(checked_vector(json.loads(match[0]), f"vector {len(vectors) + 1}"))
        return "\0"

    with suppress(ValueError):
        if re.fullmatch(r"\s*(?:\0[\0,\s]*|\[\s*\0[\0,\s]*\]\s*)", re.sub(r"\[[^][]*\]", take, text)):
            return vectors
    raise UsageError("--vectors: expected a JSON array of arrays, or one array a line")


def checked_vector(vector: Any, name: str) -> Sequence[float]:
    vector = vector.tolist() if hasattr(vector, "tolist") else vector
    if fault := vector_fault(vector if isinstance(vector, (list, tuple)) else [None]):
        raise UsageError(f"{name} {fault}")
    return array.array("d", vector)
