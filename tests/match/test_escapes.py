"""Escapes are undone in any order, and text that only looks like one keeps its letters."""

import base64
import json
import random
import urllib.parse

import pytest
from support import MAIL, NAME, prose, verdict_on

import erasure_selfcheck as es

TOM, ABEL = "tom.brandvold@example.org", "abel.quennell@example.org"
FILLER = prose(random.Random(0), 9000)


def quoted(value):
    return "".join(f"%{byte:02X}" for byte in value.encode())


CASES = {
    "an attribute": (MAIL, f'<a href="mailto:{MAIL}">write</a>'),
    "after a backslash": (TOM, f"C:\\{TOM}"),
    "a short start after a backslash": ("n.brandvold@example.org", "C:\\n.brandvold@example.org"),
    "without its accent after a backslash": ("Néstor Brandvold", "C:\\nestor brandvold\\notes"),
    "a code page among many escapes": (NAME, "line\\n" * 2000 + urllib.parse.quote(NAME, encoding="cp1250")),
    "a pair of surrogates behind a backslash": ("𠮷田太郎", "line\\n" * 2000 + json.dumps("C:\\𠮷田太郎")),
    "RTF far from its start": ("Jörg Krüger", "J\\'f6rg Kr\\'fcger"),
    "after a percent sign": (ABEL, f"100%{ABEL}"),
    "escaped after a backslash": (TOM, "C:\\" + urllib.parse.quote(TOM)),
    "hex after a percent sign": (MAIL, "100%" + MAIL.encode().hex()),
    "escaped hex after a percent sign": (MAIL, "100%" + MAIL.encode().hex()[:-1] + "=37"),
    "JSON": (NAME, json.dumps(NAME)),
    "bytes among many escapes": (NAME, "line\\n" * 2000 + repr(NAME.encode())),
    "an escape cut by a colour": (MAIL, MAIL.replace("@", "%4\x1b[0m0")),
    "escapes in escaped UTF-16": (NAME, repr(json.dumps(NAME).encode("utf-16-le")) + " &amp;"),
    "escapes in UTF-16": (MAIL, quoted(MAIL).encode("utf-16-le")),
    "a short name behind escapes": ("王伟芳", urllib.parse.quote("王伟芳", encoding="gbk")),
    "a short word in UTF-16": ("Aiko7", "\1\2Aiko7\1\2".encode("utf-16-le")),
    "a code page behind escapes": (NAME, urllib.parse.quote(NAME, encoding="cp1250")),
    "base64 behind a UUID": (
        MAIL,
        "0f8fad5b-d9cb-469f-a165-70867728950e" + base64.b64encode(MAIL.encode()).decode(),
    ),
}


@pytest.mark.parametrize("module", [None, pytest.param("numpy", marks=pytest.mark.libraries)])
@pytest.mark.parametrize("case", CASES)
def test_a_value_amid_ordinary_text(tmp_path, case, module):
    value, stored = CASES[case]
    parts = (part if isinstance(part, bytes) else part.encode() for part in (FILLER, stored, FILLER))
    (tmp_path / "data").write_bytes(b" ".join(parts))
    assert es.read_folder(tmp_path, es.Matcher([value], module and pytest.importorskip(module)), False).hits


def test_an_opaque_format_behind_what_looks_like_an_escape(tmp_path):
    data = b"Salted__".ljust(22).hex() + "a=37"
    assert verdict_on(tmp_path, f"100%{data}", MAIL) == "inconclusive"
