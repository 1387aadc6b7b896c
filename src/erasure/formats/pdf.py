"""PDF documents, by way of pypdf."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from ..match.sieve import SEPARATOR
from ..model.errors import OPAQUE, Unreadable, needs_package, optional_module
from ..model.places import Place
from .base import deeper
from .binary import HEAD, Stream, expect, pieces_of, read_at, spooled
from .media import note_picture
from .sink import Sink

PDF_END = b"%%EOF"
PDF_GOES_ON = re.compile(rb"\s*(?:\d+\s+\d+\s+obj|xref|endstream|%(?!PDF))")
SCAN_PIXELS, STAMP_LETTERS = 500_000, 200  # a picture this large with so little text is a stamped scan


def read_pdf(sink: Sink, stream: Stream, place: Place) -> None:
    """An edit is appended to a PDF, so each earlier revision is read too."""
    inside = deeper(place).with_keys(layers=2)  # pypdf accounts for each stream, and fonts look random
    with spooled() as file:
        ends: list[int] = []
        while not ends or PDF_GOES_ON.match(stream.peek(HEAD)):
            for piece in stream.until(PDF_END):
                file.write(piece)
            # Neither the end of an attached PDF, nor that of the first page's index, ends a revision.
            early = re.search(rb"startxref\s+0\s+%%EOF", read_at(file, max(0, file.tell() - 32), 32))
            if not (early or re.match(rb"\s*endstream", stream.peek(64))) or not stream.peek(1):
                ends.append(file.tell())
        sink.search_and_open(pieces_of(file, 1), inside)  # also streams that no index lists
        if not (pypdf := sink.libraries and optional_module("pypdf")):
            raise needs_package("pypdf")
        for end in reversed(ends):
            file.truncate(end)
            sink.spend(end)
            sink.search_and_open(sink.metered(pdf_contents(sink, pypdf, file, place)), inside)


def pdf_contents(sink: Sink, pypdf: Any, file: IO[bytes], place: Place) -> Iterator[bytes]:
    """The text of the pages, then every object: metadata, form fields, notes and attachments."""
    yield b"\0"  # so that no edges are trusted: pypdf may run two cells or lines together
    with pdf_guard(sink, place), pypdf_complaints(sink, place):
        document = pypdf.PdfReader(file)
        if document.is_encrypted and not document.decrypt(""):
            raise Unreadable("it has a password; scan a decrypted copy", OPAQUE)
        shown: set[int] = set()
        for page in document.pages:
            parts = resolved(page, "/Contents")
            shown.update(
                [id(part.get_object()) for part in parts] if isinstance(parts, list) else [id(parts)]
            )
            with pdf_guard(sink, place):
                yield from page_text(page)
        listed = ((number, age) for age, numbers in document.xref.items() for number in numbers if number)
        for number, age in [*listed, *zip(document.xref_objStm, itertools.repeat(0))]:
            with pdf_guard(sink, place):
                item = document.get_object(pypdf.generic.IndirectObject(number, age, document))
                yield from (SEPARATOR + text for text in object_text(sink, item, place))
                is_bare = hasattr(item, "get_data") and {"/Filter", "/Length", "/DecodeParms"} >= set(item)
                if is_bare and id(item) not in shown and re.search(rb"[>)\]]\s*T[jJ]\s", item.get_data()):
                    raise Unreadable("it keeps text that no page shows, so its font is not known", OPAQUE)


@contextmanager
def pdf_guard(sink: Sink, place: Place) -> Iterator[None]:
    """pypdf parses an object when it is first touched, and damage can then raise anything."""
    import traceback

    with sink.guard(place, "PDF"):
        try:
            yield
        except Exception as error:
            modules = (frame.f_globals["__name__"] for frame, _ in traceback.walk_tb(error.__traceback__))
            if any(module.startswith("pypdf") for module in modules):
                raise Unreadable from None
            raise


@contextmanager
def pypdf_complaints(sink: Sink, place: Place) -> Iterator[None]:
    """pypdf passes over much that it cannot decode, and logs it. Only a mended index is harmless."""
    import logging

    class Listener(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name not in ("pypdf._reader", "pypdf.generic._data_structures"):
                sink.gap(place, OPAQUE, "PDF: pypdf could not decode a part of it")

    logger, listener = logging.getLogger("pypdf"), Listener(logging.WARNING)
    logger.addHandler(listener)
    try:
        yield
    finally:
        logger.removeHandler(listener)


def page_text(page: Any) -> Iterator[bytes]:
    runs = []
    text = page.extract_text(visitor_text=lambda text, _, __, font, ___: runs.append((text, font)))
    yield text.encode("utf-8", "replace") + b"\n"
    objects = expect(resolved(resolved(page, "/Resources"), "/XObject"), dict)
    is_scan = any(math.prod(sides_of(resolved(objects, name))) > SCAN_PIXELS for name in objects)
    if len(text.strip()) < (STAMP_LETTERS if is_scan else 1):
        raise Unreadable("a page has no text, and may be a picture of some; look at it", OPAQUE)
    if not all(names_its_letters(font) for text, font in runs if font and text.strip()):
        raise Unreadable("a font does not say which letters it draws; look at the pages", OPAQUE)


def sides_of(picture: Any) -> list[int]:
    return [expect(resolved(picture, side) or 0, int) for side in ("/Width", "/Height")]


def resolved(item: Any, key: str) -> Any:
    """`get` would not follow a reference."""
    return item[key] if isinstance(item, dict) and key in item else {}


def names_its_letters(font: Any) -> bool:
    """Otherwise pypdf returns the numbers of its glyphs, as if they were text."""
    encoding = resolved(font, "/Encoding")
    is_numbered = "Identity" in str(encoding) if encoding else resolved(font, "/Subtype") != "/Type1"
    return "/ToUnicode" in font or not (is_numbered or resolved(font, "/Subtype") == "/Type3")


def object_text(sink: Sink, item: Any, place: Place) -> Iterator[bytes]:
    """The strings in an object, and its stream unless that is a picture. An attachment is a member."""
    if isinstance(item, (str, bytes)):
        yield item if isinstance(item, bytes) else item.encode("utf-8", "replace")
    elif isinstance(item, (list, dict)):
        for part in item.values() if isinstance(item, dict) else item:
            yield from object_text(sink, part, place)
    if isinstance(item, dict):
        for attached in expect(resolved(item, "/EF"), dict).values():
            member = sink.member(place, str(resolved(item, "/UF") or resolved(item, "/F")).encode())
            sink.nested([attached.get_object().get_data()], member, member.file)
        if item.get("/Subtype") == "/Image":
            note_picture(sink, place, *sides_of(item))
        elif hasattr(item, "get_data"):
            yield item.get_data()
