"""PDF documents, with pypdf and without."""

import base64
import io
import random
import zlib

import pytest
from support import MAIL, NAME, assert_only_finds, binary, database, read, verdict, verdict_on

import erasure_selfcheck as es

pytestmark = pytest.mark.libraries

pypdf = es.optional_module("pypdf")
HELVETICA = b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica/Encoding/WinAnsiEncoding>>"
NUMBERED = b"<</Type/Font/Subtype/Type0/BaseFont/A/Encoding/Identity-H/DescendantFonts[<</DW 500>>]%s>>"
CMAP = b"1 beginbfrange\n<0003> <0061> <0020>\nendbfrange"


def stream(data, more=b""):
    packed = base64.a85encode(zlib.compress(data)) + b"~>"
    head = b"<</Filter[/ASCII85Decode/FlateDecode]/Length %d%s>>" % (len(packed), more)
    return head + b"stream\n%s\nendstream" % packed


def shown(text):
    """Kerned, as a typesetter writes it."""
    return b"BT /F 9 Tf [%s] TJ ET" % b" 5 ".join(
        b"(%s)" % text[at : at + 3].encode() for at in range(0, 99, 3)
    )


def glyphs(text):
    return b"BT /F 9 Tf <%s> Tj ET" % "".join(f"{ord(letter) - 29:04x}" for letter in text).encode()


def document(content, font=HELVETICA, picture=10):
    resources = b"/Resources<</Font<</F 5 0 R>>/XObject<</I 7 0 R>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 4 0 R%s>>" % resources,
        stream(content + b" /I Do"),
        font,
        stream(CMAP),
        stream(b"", b"/Subtype/Image/Width %d/Height %d" % (picture, picture)),
    ]
    data, index = b"%PDF-1.4\n", b"xref\n0 8\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        index += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, body)
    return data + index + b"trailer\n<</Size 8/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(data)


def edited(data, edit, **how):
    writer = pypdf.PdfWriter(io.BytesIO(data), **how) if how else pypdf.PdfWriter(clone_from=io.BytesIO(data))
    edit(writer)
    writer.write(out := io.BytesIO())
    return out.getvalue()


def locked(data, password=""):
    return edited(data, lambda writer: writer.encrypt(password, "owner", algorithm="RC4-128"))


def fill_in(writer):
    name, text = pypdf.generic.NameObject, pypdf.generic.TextStringObject
    field = {"/Subtype": name("/Widget"), "/FT": name("/Tx"), "/V": text(MAIL)}
    writer.add_annotation(0, pypdf.generic.DictionaryObject({name(key): v for key, v in field.items()}))


def redact(writer):
    writer.pages[0]["/Contents"].update({pypdf.generic.NameObject("/Filter"): pypdf.generic.ArrayObject()})
    writer.pages[0]["/Contents"]._data = shown("redacted")


INVOICE, TELLING = document(shown("An invoice")), document(shown(f"Bill to {MAIL} today"))
PLACES = {
    "page": lambda: TELLING,
    "glyph numbers": lambda: document(glyphs(MAIL), NUMBERED % b"/ToUnicode 6 0 R"),
    "no password": lambda: locked(TELLING),
    "metadata": lambda: locked(edited(INVOICE, lambda writer: writer.add_metadata({"/Author": MAIL}))),
    "form field": lambda: locked(edited(INVOICE, fill_in)),
    "attachment": lambda: locked(edited(INVOICE, lambda writer: writer.add_attachment("a.pdf", TELLING))),
    "plain attachment": lambda: edited(INVOICE, lambda writer: writer.add_attachment("a.pdf", TELLING)),
    "earlier revision": lambda: edited(TELLING, redact, incremental=True),
    "a stream": lambda: INVOICE.replace(stream(CMAP), stream(MAIL.encode())),
    "two in a row": lambda: INVOICE + TELLING,
}


@pytest.mark.parametrize("place", PLACES)
def test_read_with_pypdf_and_no_verdict_without(tmp_path, monkeypatch, place):
    (tmp_path / "data").write_bytes(PLACES[place]())
    assert_only_finds(tmp_path, MAIL)
    monkeypatch.setattr(es, "optional_module", lambda *_: None)
    reading = read(tmp_path, MAIL)
    assert not reading.hits and any("pip install pypdf" in spot.reason for spot in reading.gaps)


@pytest.mark.parametrize("wrap", [bytes, base64.b64encode, base64.encodebytes])
def test_in_the_rows_of_a_database(tmp_path, wrap):
    noise = binary(random.Random(0), 9000)
    long = edited(TELLING, lambda writer: writer.add_attachment("noise", noise))
    with database(tmp_path / "m.db", "secure_delete=ON") as db:
        db.execute("CREATE TABLE t(name, body)")
        db.executemany("INSERT INTO t VALUES ('a file: ', ?)", zip(map(wrap, [INVOICE, long, INVOICE])))
    assert_only_finds(tmp_path, MAIL)


@pytest.mark.parametrize(
    "make",
    [
        lambda: document(b""),
        lambda: document(shown("Scanned with an app"), picture=2000),
        lambda: document(glyphs(MAIL), NUMBERED % b""),
        lambda: TELLING.replace(b"/Contents 4", b"/Contents 6").replace(stream(CMAP), stream(shown("x"))),
        lambda: document(shown("An invoice"), HELVETICA.replace(b"WinAnsi", b"Unknown")),
        lambda: document(shown("An invoice"), HELVETICA.replace(b"Type1", b"Type3")),
        lambda: locked(TELLING, "secret"),
        lambda: TELLING[:300],
        lambda: TELLING.replace(b"stream\n", b"stream\n!!!!!", 1),
        lambda: edited(INVOICE, lambda writer: writer.add_attachment("notes.br", b"packed")),
    ],
    ids=[
        "no text",
        "a stamped scan",
        "unnamed glyphs",
        "a dropped page",
        "an unknown encoding",
        "drawn glyphs",
        "password",
        "cut off",
        "damaged",
        "opaque attachment",
    ],
)
def test_what_cannot_be_read_is_no_verdict(tmp_path, capfd, make):
    assert verdict_on(tmp_path, make(), MAIL) == "inconclusive"
    assert verdict(tmp_path, NAME) == "inconclusive"
    assert capfd.readouterr() == ("", "")


def test_the_bytes_between_its_objects(tmp_path):
    assert (
        verdict_on(tmp_path, INVOICE.replace(b"trailer", b"%% %s\ntrailer" % MAIL.encode()), MAIL)
        == "PRESENT"
    )
