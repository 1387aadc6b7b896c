"""A value is found in every form, and a value that differs by a letter is not."""

import base64
import email.charset
import email.header
import html
import json
import pickle
import quopri
import random
import struct
import unicodedata
import urllib.parse

import pytest
from support import MAIL, NAME, assert_only_finds, binary, near_miss, prose, read, verdict, verdict_on

import erasure_selfcheck as es
from erasure.match.judge import Found
from erasure.match.matcher import Matcher

VALUES = [
    MAIL,
    NAME,
    'Dora "Dee" O\'Neil & Sons, 12/4',
    "Дарья Ёлкина-Шумская",
    "Γιώργος Παπαδόπουλος",
    "Արամ Խաչատրյան",
    "Nguyễn Thị Đào",
    "คุณสมชาย ใจดี",
    "𠮷田伟芳娜敏",
    "김민준 서울특별시",
    "がぎぐ パピプ太郎",
    "محمد عبد الله",
    "Jürgen Großstraße",
]
ESCAPES = {
    "json": json.dumps,
    "json raw": lambda text: json.dumps(text, ensure_ascii=False),
    "json php": lambda text: json.dumps(text).replace("/", "\\/"),
    "csv": lambda text: text.replace('"', '""'),
    "sql": lambda text: text.replace("'", "''"),
    "html": lambda text: html.escape(text).encode("ascii", "xmlcharrefreplace").decode(),
    "html named": lambda text: text.replace("&", "&amp;").replace("ü", "&uuml;").replace("á", "&aacute;"),
    "percent": urllib.parse.quote,
    "form": urllib.parse.quote_plus,
    "bytes": lambda text: repr(text.encode()),
    "ascii": ascii,
    "octal": lambda text: "".join(f"\\{byte:03o}" for byte in text.encode()),
    "quoted-printable": lambda text: quopri.encodestring(text.encode()).decode(),
    "wrapped": lambda text: text.replace(" ", "\r\n    "),
}
ENCODINGS = {
    "utf-8": str.encode,
    **{codec: lambda text, codec=codec: text.encode(codec) for codec in es.WIDE_CODECS},
    "base64": lambda text: base64.b64encode(text.encode()),
    "base64 url": lambda text: base64.urlsafe_b64encode(text.encode()),
    "base64 indented": lambda text: base64.encodebytes(text.encode()).replace(b"\n", b"\n    "),
    "base64 in json": lambda text: json.dumps(base64.encodebytes(text.encode()).decode()).encode(),
    "base64 twice": lambda text: base64.b64encode(base64.b64encode(text.encode())),
    "base64 utf-16": lambda text: base64.b64encode(text.encode("utf-16")),
    "hex": lambda text: text.encode().hex().upper().encode(),
    "pickle 0": lambda text: pickle.dumps(text, 0),
}


def respell(rng, value):
    """Any mix of letter cases, in one Unicode form."""
    mixed = "".join(rng.choice([char.lower(), char.upper()]) for char in value)
    return unicodedata.normalize(rng.choice(["NFC", "NFD"]), rng.choice([value, value.upper(), mixed]))


@pytest.mark.parametrize("value", VALUES, ids=range(len(VALUES)))
def test_any_spelling_escape_and_encoding(tmp_path, value):
    rng, matcher = random.Random(value), es.Matcher([value, near_miss(value)])
    for encoding in ENCODINGS:
        for escape in ["none", *ESCAPES] if "16" not in encoding and "32" not in encoding else ["none"]:
            text = f"{prose(rng, rng.randrange(90))} {respell(rng, value)} {prose(rng, rng.randrange(9))}"
            data = ENCODINGS[encoding](ESCAPES.get(escape, str)(text))
            (tmp_path / "data").write_bytes(binary(rng, rng.randrange(50)) + data + rng.randbytes(9))
            reading = es.read_folder(tmp_path, matcher, False)
            unread = [spot for spot in reading.gaps if spot.needle != 0]
            assert ({needle for needle, _ in reading.hits}, unread) == ({0}, []), (escape, encoding)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_form_at_a_chunk_border(tmp_path, seed, monkeypatch):
    monkeypatch.setattr(es, "CHUNK", 1 << 15)
    rng = random.Random(seed)
    value, encoding = rng.choice(VALUES), rng.choice(list(ENCODINGS))
    text = respell(rng, value)
    for _ in range(0 if "16" in encoding or "32" in encoding else rng.randrange(3)):
        text = ESCAPES[rng.choice(["json", "percent", "html", "ascii"])](text)
    data = ENCODINGS[encoding](text)
    start = rng.choice([1, 2, 3]) * es.CHUNK - rng.randrange(len(data) + 1)
    filler = rng.choice([lambda size: binary(rng, size), bytes, lambda size: prose(rng, size).encode()])
    (tmp_path / "data").write_bytes(filler(start) + data + filler(rng.randrange(es.CHUNK)))
    assert_only_finds(tmp_path, value)


@pytest.mark.parametrize(
    "value, stored",
    [
        (NAME, NAME.upper().encode("cp1250")),
        ("Дарья Ёлкина", "ДАРЬЯ ёлКИНА".encode("cp1251")),
        ("Γιώργος Παππάς", "ΓΙΏΡΓΟΣ ΠΑΠΠΆΣ".encode("cp1253")),
        ("ΓΙΏΡΓΟΣ ΠΑΠΠΆΣ", "Γιώργος Παππάς".encode("utf-16")),
        ("Ali Işık Çelik", "ALİ IŞIK ÇELİK".encode("cp1254")),
        ("Ali Işık Çelik", "ALİ IŞIK ÇELİK".encode()),
        ("ALİ IŞIK", "ali ışık".encode()),
        ("Nguyễn Văn", "Nguyê\u0303n Văn".encode("cp1258")),
        ("山田太郎です", "山田太郎です".encode("cp932")),
        ("JURGEN STRASSE", "Jurgen Straße".encode()),
        ("HANS STRAUSS", "Hans Strauß".encode("cp1252")),
        ("HANS STRAUSS", "Hans Strauß".encode("utf-16")),
        ("Weiss Strauss Gross", "Weiß Strauß Groß".encode("cp1252")),
        ("AYLA YILDIZ", "Ayla Yıldız".encode("cp1254")),
        ("Dora Velikan", "Dora\xa0Velikan".encode("cp1252")),
        ("Dora\u200b Velikan", b"Dora Velikan"),
        ("Seán O'Brien", '{"name": "Seán O\\u0027Brien"}'.encode("utf-16")),
        (MAIL, base64.b64encode(MAIL.encode()).decode().encode("utf-32-be")),
        ("Sean O’Brien", b"Sean O''Brien"),
        ("Sean O'Brien", "Sean O’Brien".encode()),
        ("+49 151 1234-5678", b"+4915112345678"),
        ("田伟芳娜", "田伟芳娜".encode("utf-16-be")),
        (MAIL, b"x" * 300 + base64.b64encode(b"\\/" + MAIL.encode()) + b"\\/x"),
        (MAIL, base64.b64encode(MAIL.encode() + bytes(3000)) + b"\\nx"),
        ("Sofia Griffin", "So\ufb01a\xa0Gri\ufb03n".encode()),
        ("john smith 1984", "ＪＯＨＮ\u3000ｓｍｉｔｈ １９８４".encode()),
        ("Renée Müller", "Rene\u0301e Müller".encode()),
        ("محمد پارسا", "\ufee3\ufea4\ufee4\ufeaa \ufb58\ufe8e\ufead\ufeb3\ufe8e".encode()),  # from a PDF
        ("100%25 café", json.dumps("100%25 café").encode()),
        ("david@example.org", b"NAME=DAVID%40EXAMPLE.ORG"),
        ("4915112345678", struct.pack("<q", 4915112345678)),
        ("4915112345678", struct.pack(">q", 4915112345678)[2:]),
    ],
)
def test_spellings_that_need_their_own_rule(tmp_path, value, stored):
    assert verdict_on(tmp_path, b"\x01" + stored + b"\x01", value) == "PRESENT"


@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1", "cp1250"])
@pytest.mark.parametrize("encoding", [email.charset.QP, email.charset.BASE64])
@pytest.mark.parametrize("width", [30, 76])
def test_a_mail_header_cut_into_encoded_words(tmp_path, charset, encoding, width):
    how = email.charset.Charset(charset)
    how.header_encoding = encoding
    header = email.header.Header("Re: the order of Renée van Müller", how, width).encode()
    (tmp_path / "mail").write_text(f"Subject: {header}\n\nRenée van Müllner")
    assert_only_finds(tmp_path, "Renée van Müller")
    assert verdict(tmp_path, "Renée van Küller") == "absent"


@pytest.mark.parametrize("stored", ["Renate Müller", "Renée Miller", "Renée Möller"])
def test_a_similar_name_is_another_name(tmp_path, stored):
    assert verdict_on(tmp_path, stored, "Renée Müller") == "absent"


@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "gbk", "unicode_escape"])
def test_a_two_character_name(tmp_path, codec):
    assert verdict_on(tmp_path, "客户王伟来电".encode(codec), "王伟") == "PRESENT"
    assert verdict(tmp_path, "王芳") == "absent"


def test_four_bytes_among_noise_are_chance(tmp_path):
    noise = binary(random.Random(0), 5000)
    assert verdict_on(tmp_path, noise + "王伟".encode("gbk") + noise, "王伟") == "absent"
    assert verdict_on(tmp_path, noise + "王伟".encode() + noise, "王伟") == "PRESENT"


def test_a_match_after_many_near_ones(tmp_path):
    text = ("Renée Müllner " + " " * 3000) * 50
    assert verdict_on(tmp_path, text + "Renée Müller", "Renée Müller") == "PRESENT"
    assert verdict_on(tmp_path, " " * 90_000 + "x Renée Müller", "Renée Müller") == "PRESENT"


def test_many_kinds_of_escape_together_are_within_the_limit(tmp_path):
    text = json.dumps(json.dumps("a%2520b &amp;lt; =3D \xa0 ß ı İ e\u0301 \ufb01 \u2009 C:\\temp"))
    assert verdict_on(tmp_path, text, MAIL) == "absent"


def test_escapes_past_the_limit_are_no_verdict(tmp_path):
    assert verdict_on(tmp_path, "&" + "amp;" * 100, MAIL) == "inconclusive"


@pytest.mark.parametrize("length", [6, 9, 17, 30])
def test_many_values_at_once(tmp_path, length):
    rng = random.Random(length)
    values = ["".join(rng.choices("ghijklmnopqrstuvwxyz", k=length)) for _ in range(200)]
    (tmp_path / "data").write_text("".join(f"{prose(rng, rng.randrange(900))} {v}" for v in values[::2]))
    assert {needle for needle, _ in read(tmp_path, *values).hits} == set(range(0, 200, 2))


# ---- Vectors


def packed(code, tag=b""):
    return lambda vector: b"".join(tag + struct.pack(code, x) for x in vector)


VECTOR_FORMS = {
    **{order + code: packed(order + code) for order in "<>" for code in "efd"},
    "bfloat16": lambda vector: b"".join(struct.pack("<f", x)[2:] for x in vector),
    "cbor": packed(">f", b"\xfa"),
    "cbor half": packed(">e", b"\xf9"),
    "pickle": pickle.dumps,
    "pickle 0": lambda vector: pickle.dumps(vector, 0),
    "base64": lambda vector: base64.b64encode(b"x" + packed("<e")(vector)),
    "hex": lambda vector: packed("<f")(vector).hex().encode(),
    "json": lambda vector: json.dumps(vector, separators=(",", ":")).encode(),
    "json rounded": lambda vector: json.dumps([round(x, 5) for x in vector], indent=8).encode(),
    "json in json": lambda vector: json.dumps(json.dumps(vector, indent=1)).encode(),
    "three digits": lambda vector: " ".join(f"{x:.3g}" for x in vector).encode(),
    "numpy repr": lambda vector: ", ".join(f"np.float32({x})" for x in vector).encode(),
    "exponents": lambda vector: " ".join(f"{x:.6e}" for x in vector).encode(),
}


def unit(vector):
    norm = sum(x * x for x in vector) ** 0.5
    return [x / norm for x in vector]


@pytest.mark.parametrize("dimensions", [4, 8, 32, 100, 1536])
def test_a_vector_in_any_form_as_given_or_normalised(tmp_path, dimensions, monkeypatch):
    monkeypatch.setattr(es, "CHUNK", 1 << 15)
    rng = random.Random(dimensions)
    for name, form in VECTOR_FORMS.items():
        vector, other = ([rng.gauss(0, 1) for _ in range(dimensions)] for _ in range(2))
        data = form(rng.choice([vector, unit(vector)]))
        before = rng.randbytes(es.CHUNK - rng.randrange(min(len(data), 9000))) + b"\0"
        (tmp_path / "data").write_bytes(before + data + b"\0" + rng.randbytes(99))
        half = min(dimensions // 2, 50)
        lookalikes = [other, vector[:half] + other[half:], [x * rng.uniform(0.8, 1.2) for x in vector]]
        reading = read(tmp_path, vector, *lookalikes)
        assert {needle for needle, _ in reading.hits} == {0}, name


def test_a_vector_that_was_rounded_sparse_or_cut(tmp_path):
    rng = random.Random(1)
    vector = unit([rng.gauss(0, 1) for _ in range(768)])
    data = packed("<f")(vector)
    assert verdict_on(tmp_path, data, [round(x, 3) for x in vector]) == "PRESENT"
    assert verdict_on(tmp_path, data, [float(f"{x:.3g}") for x in vector]) == "PRESENT"
    assert verdict_on(tmp_path, json.dumps([round(x, 3) for x in vector]), vector) == "PRESENT"
    assert verdict_on(tmp_path, data[:1000], vector) == "PRESENT"
    assert verdict_on(tmp_path, bytes(1000) + data[1000:], vector) == "PRESENT"
    peaked = [1, *(rng.random() / 1e5 for _ in range(99))]
    assert verdict_on(tmp_path, packed("<f")(peaked), peaked) == "PRESENT"
    sparse = [rng.random() if i % 40 == 39 else 0 for i in range(300)]
    assert verdict_on(tmp_path, packed("<f")(sparse), sparse) == "PRESENT"
    assert verdict_on(tmp_path, bytes(9000), sparse) == "absent"


@pytest.mark.parametrize("data", [b"a" + b"\n" * 99, b"ab" + b"\r\n" * 99, b"S" + b"\xdf" * 99])
def test_long_repeats_are_no_blind_spot(tmp_path, data):
    assert verdict_on(tmp_path, data, MAIL) == "absent"


def test_a_very_short_form_beside_a_value_with_sharp_s(tmp_path):
    (tmp_path / "data").write_text("Vanessa Ross")
    assert {needle for needle, _ in read(tmp_path, "นก", "Vanessa Ross").hits} == {1}


def test_a_short_vector_with_a_zero(tmp_path):
    vector = [0.11, 0.0, -0.52, 0.93, 0.24, 0.0]
    assert verdict_on(tmp_path, b"x" + struct.pack("<6f", *vector), vector) == "PRESENT"


@pytest.mark.parametrize("module", [None, pytest.param("numpy", marks=pytest.mark.libraries)])
@pytest.mark.parametrize("size", range(6, 14))
def test_a_short_word_of_base64_among_prose(module, size):
    value, filler = "zqkvxjwbmfhgp"[:size], b"some ordinary words, and extraordinary ones " * 200
    matcher = Matcher([value], module and pytest.importorskip(module))
    word = base64.b64encode(value.encode()).rstrip(b"=")
    for data in (word + b" " + filler, filler + word + b" " + filler, filler + word):
        assert any(value.encode() in hidden.data for hidden in matcher.search(data, Found()))


@pytest.mark.parametrize("seed", range(12))
def test_a_vector_whose_tiny_numbers_were_rounded_away(tmp_path, seed):
    rng = random.Random(seed)
    vector = [rng.gauss(0, 1) if i % 12 else 1e-4 for i in range(48)]
    stored = [x if i % 12 else x * rng.uniform(-3, 3) for i, x in enumerate(vector)]
    assert verdict_on(tmp_path, packed("<f")(stored), vector) == "PRESENT"


@pytest.mark.parametrize(
    "value, stored",
    [
        ("Noemie Lefevre", "Noémie Lefèvre".encode("cp1252")),
        ("O'Brien, Sean", "Sean O\u2019Brien".encode("cp1252")),
        ("ab \U0001f98a\U0001f98b cd", "ab\U0001f98a\U0001f98bcd".encode()),
    ],
)
def test_letters_that_the_table_of_plain_letters_has_to_know(tmp_path, monkeypatch, value, stored):
    monkeypatch.setattr(es, "PLAIN_LETTERS", es.PlainLetters())
    assert verdict_on(tmp_path, stored, value) == "PRESENT"
