"""The words in a Lance full-text index. They are lower-cased, stemmed, and kept as an FST.

https://github.com/lance-format/lance (rust/lance-index) and https://github.com/BurntSushi/fst
"""

from __future__ import annotations

import functools
import io
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from ...match.indexes import ANYWHERE, IN_ONE_ROW, word_spellings
from ...model.errors import OPAQUE, Unreadable, library_errors, optional_module
from ...model.places import Place
from ..base import Source
from ..binary import IN_MEMORY, descriptor_path, expect, parse_json, pieces_of, read_at, spooled, unpack
from ..columnar import read_lance
from ..sink import Sink
from .files import leb128

LANCE_TERMS = "a Lance full-text index"
UNKNOWN_LAYOUT = "its layout is not known here; drop it, and prune the old versions"
FST_START = b"\3".ljust(16, b"\0")
FST_COMMON = b"te/oasripcnw.hlm-du012g=:bf3y5&_4v9678k%?xCDASFIBEjPTzRNM+LOqHG"  # named by six bits
FST_FINAL, FST_ONE_EDGE, FST_EDGE_TO_NEXT = 1, 2, 3
POSTING_BLOCK = 128
ENGLISH_ENDING = "(?:[esyl]|.?ed|.?ing|er|a[lt]|i[cvzt]|[ae]n[ct]|[ai]bl|ion|is[mt]|i|ment|ous|ful|ness){0,5}"


def fst_value(fst: bytes, key: bytes) -> int | None:
    """A node is read backwards from its last byte, and the value adds up along the way."""
    at, total = int.from_bytes(fst[-12:-4], "little"), 0
    for byte in (*key, None):
        if not at:
            return total if byte is None else None
        if not 0 < at < len(fst):
            raise Unreadable
        (kind, short), long = divmod(fst[at], 64), fst[at - 1]
        at -= 1 if short else 2
        count = 1 if kind >= FST_ONE_EDGE else short or (256 if long == 1 else long)
        edges = bytes([FST_COMMON[short - 1] if short else long])
        if kind == FST_EDGE_TO_NEXT and byte == edges[0]:
            continue
        link_size, value_size = divmod(fst[at], 16)
        if kind < FST_ONE_EDGE:
            at -= count + 256 if count > 32 else count
            edges = fst[at : at + count]
        links = at - count * link_size
        values = links - count * value_size
        end = values - value_size if kind == FST_FINAL else values
        if byte is None or byte not in edges:
            ends_here = byte is None and kind == FST_FINAL
            return total + int.from_bytes(fst[end:values], "little") if ends_here else None
        total += number_at(fst, values, edges.index(byte), value_size)
        distance = number_at(fst, links, edges.index(byte), link_size)
        at = distance and end - distance
    return None


def number_at(data: bytes, start: int, index: int, size: int) -> int:
    return int.from_bytes(data[start + index * size : start + (index + 1) * size], "little")


def posted_rows(blocks: Sequence[bytes], count: int, are_varints: bool) -> Iterator[int]:
    """A block starts with a score. A full one packs the steps between its rows into four lanes."""
    full, rest = divmod(count, POSTING_BLOCK)
    if len(blocks) < full + bool(rest):
        raise Unreadable
    for block in blocks[:full]:
        first, bits = unpack("<4xIB", block)
        words = unpack(f"<{4 * bits}I", block, 9)
        lanes = [sum(word << 32 * n for n, word in enumerate(words[lane::4])) for lane in range(4)]
        steps = (lane >> bits * n & (1 << bits) - 1 for n in range(POSTING_BLOCK // 4) for lane in lanes)
        yield from itertools.accumulate(steps, initial=first)
    if rest and are_varints:
        yield from itertools.accumulate(map(leb128, itertools.repeat(io.BytesIO(blocks[full][4:]), rest)))
    elif rest:
        yield from unpack(f"<{rest}I", blocks[full], 4)


def index_of(lance: Any, paths: Sequence[str]) -> tuple[Callable[[str], Any], Callable[[int], set[int]]]:
    """The index's own tokenizer, and the rows that have a word."""
    with library_errors(BaseException):  # a panic in Rust is not an Exception
        settings, postings = map(lance.file.LanceFileReader, paths)
        params = expect(parse_json(settings.metadata().schema.metadata[b"params"]), dict)
        codec = (postings.metadata().schema.metadata or {}).get(b"posting_tail_codec", b"fixed32_v1")
    layout = params.get("block_size", POSTING_BLOCK), params.get("lance_tokenizer") or "text"
    if layout != (POSTING_BLOCK, "text") or codec not in (b"fixed32_v1", b"varint_delta_v1"):
        raise Unreadable(UNKNOWN_LAYOUT, OPAQUE)

    def rows(word: int) -> set[int]:
        with library_errors(BaseException):
            (row,) = postings.take_rows([word]).to_table().select(["_posting", "_length"]).to_pylist()
        return set(posted_rows(row["_posting"], row["_length"], codec.startswith(b"varint")))

    options = {name: params[name] for name in params if f" {name}=" in lance.tokenize.__text_signature__}

    def tokenize(text: str) -> Any:
        with library_errors(ValueError, OSError):  # it lacks the tokenizer, or its dictionary
            return lance.tokenize(text, **options)

    return tokenize, functools.lru_cache(64)(rows)


def came_together(fst: bytes, text: str) -> bool:
    """Without pylance. Words are numbered as they first turn up, so the newest has to follow another."""
    numbers, plain = set(), re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.lower()))
    for word in re.findall(r"[^\W_]+", plain):
        lengths = range(len(word), min(len(word), 4) - 1, -1)
        cuts = [n for n in lengths if re.fullmatch(ENGLISH_ENDING, word[n:])]
        known = (fst_value(fst, (word[:n] + end).encode()) for n in cuts for end in ("", "i", "e"))
        numbers.add(next((number for number in known if number is not None), -2))
    return min(numbers, default=-2) >= 0 and (len(numbers) == 1 or max(numbers) - 1 in numbers)


def partners_of(tokens: str) -> list[str]:
    stem = tokens.removesuffix("tokens.lance")
    return [re.sub(r"part_\d+_$", "", stem) + "metadata.lance", stem + "invert.lance"]


def read_lance_terms(sink: Sink, source: Source, place: Place) -> bool:
    """One of the index's three files. In an archive they are kept until the last has come."""
    read_lance(sink, source, place)
    place = place._replace(kind="index", format=LANCE_TERMS)
    if sink.sought.texts and source.path and source.name.endswith("tokens.lance"):
        search_terms(sink, fst_in(source.file), partners_of(str(source.path)), place)
    elif sink.sought.texts and not source.path:
        files = sink.keep(place.file, spooled(pieces_of(source.file)))
        for name, file in files.items():
            if name.endswith("tokens.lance") and place.file in (name, *partners_of(name)):
                kept = [descriptor_path(files[partner]) for partner in partners_of(name) if partner in files]
                search_terms(sink, fst_in(file), kept, place._replace(file=name))
    return True


def fst_in(file: IO[bytes]) -> bytes:
    """It lies uncompressed near the start, after its size, and ends with the address of its root."""
    start = read_at(file, 0, 80).find(FST_START, 8)
    size = number_at(read_at(file, 0, 80), 0 if start == 64 else start - 8, 0, 8)
    fst = read_at(file, start, size) if start > 0 and size < 8 * IN_MEMORY else b""
    if not fst or number_at(fst, size - 12, 0, 8) != size - 21:
        raise Unreadable(UNKNOWN_LAYOUT, OPAQUE)
    return fst


def search_terms(sink: Sink, fst: bytes, partners: Sequence[str], place: Place) -> None:
    """A value counts where one row has all its words."""
    spellings = [(needle, one) for needle, text in sink.sought.texts.items() for one in word_spellings(text)]
    lance = sink.libraries and optional_module("lance")
    if not hasattr(lance, "tokenize"):
        reason = f"{LANCE_TERMS} is not read; pip install -U pylance"
        sink.gap(place, OPAQUE, reason, LANCE_TERMS, install="pylance")
        for needle in (needle for needle, text in spellings if came_together(fst, text)):
            sink.indexed(needle, IN_ONE_ROW, place)
        return
    lacking = f"{LANCE_TERMS} lacks its other files"
    if len(partners) < 2:
        sink.gap(place, OPAQUE, lacking)
        return
    tokenize, rows = index_of(lance, partners)
    for needle, text in spellings:
        words = {fst_value(fst, token.text.encode()) for token in tokenize(text)}
        if words and None not in words and set.intersection(*map(rows, words)):  # type: ignore[arg-type]
            has_lost_words = len(words) == 1 < len(text.split())  # as an index drops "will" and "an"
            sink.indexed(needle, ANYWHERE if has_lost_words else IN_ONE_ROW, place)
    sink.withdraw(place, OPAQUE, lacking)
