"""Lance, Parquet and Arrow files, by way of their libraries."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

from ..match.indexes import Vocabulary
from ..match.sieve import Sieve
from ..model.errors import (
    DAMAGED,
    IN_DOUBT,
    OPAQUE,
    Unreadable,
    library_errors,
    needs_package,
    optional_module,
)
from ..model.places import Place
from .base import Source
from .binary import CHUNK, IN_MEMORY, descriptor_path, ends_of, pieces_of, read_at, spooled
from .columns import Cells, check_columns
from .fields import Fields
from .lance.files import fsst_text
from .parquet import Dictionary, dictionary_of
from .sink import Sink

NO_TEXT_TYPE = r"^(?:\w*list<\w+: )+(?:float|double|halffloat|u?int8)|^(?:time|date|duration)"
NO_ROWS = "the words of the name are there, perhaps in several rows; to read rows, pip install {}"


def batch_rows(rows: int, size: int) -> int:
    """How many of these rows make about two megabytes."""
    return max(1, min(2048, (rows << 21) // max(size, 1)))


def lance_batches(library: Any, file: IO[bytes], path: str | None) -> Iterator[Any]:
    with spooled(() if path else pieces_of(file)) as copy:
        table = library.LanceFileReader(path or descriptor_path(copy))
        rows = table.num_rows()
        step = batch_rows(rows, 4 * file.seek(0, 2))
        for at in range(0, rows, step):
            yield from table.read_range(at, min(step, rows - at)).to_batches()


def parquet_batches(library: Any, file: IO[bytes], path: str | None) -> Iterator[Any]:
    table = library.ParquetFile(file, buffer_size=CHUNK, pre_buffer=False)
    groups = list(map(table.metadata.row_group, range(table.num_row_groups)))
    step = min((batch_rows(group.num_rows, group.total_byte_size) for group in groups), default=1)
    yield from table.iter_batches(step, use_threads=False)
    for number, group in enumerate(groups):
        for at in (at for at in range(group.num_columns) if group.column(at).has_dictionary_page):
            batches = table.reader.iter_batches(step, [number], [at], use_threads=False)
            yield dictionary_of(file, group.column(at), (batch.column(0) for batch in batches))


def arrow_batches(library: Any, file: IO[bytes], path: str | None) -> Iterator[Any]:
    table = library.open_file(file)
    for batch in map(table.get_batch, range(table.num_record_batches)):
        step = batch_rows(batch.num_rows, batch.nbytes)
        yield from (batch.slice(at, step) for at in range(0, batch.num_rows, step))


# format -> (module, package, how to read it)
COLUMNAR_READERS = {
    "Lance": ("lance.file", "pylance", lance_batches),
    "Parquet": ("pyarrow.parquet", "pyarrow", parquet_batches),
    "Arrow": ("pyarrow.ipc", "pyarrow", arrow_batches),
}


def from_library(batches: Iterator[Any]) -> Iterator[Any]:
    with library_errors(BaseException):  # a panic in a library written in Rust is not an Exception
        for batch in batches:
            if not isinstance(batch, Dictionary):
                batch.validate()
            yield batch


def batch_bytes(batch: Any) -> bytes:
    """Uncompressed, with its schema."""
    arrow = optional_module("pyarrow")
    buffer = arrow.BufferOutputStream()
    with arrow.ipc.new_stream(buffer, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(buffer.getvalue())


def batch_records(batch: Any) -> Iterator[Fields]:
    """Its rows, and then as plain bytes the columns that are vectors or times, and its schema."""
    is_packed = [bool(re.search(NO_TEXT_TYPE, str(field.type))) for field in batch.schema]
    rows = batch.select([n for n, packed in enumerate(is_packed) if not packed])
    with library_errors(BaseException):
        columns = [column.to_pylist() for column in rows.columns]
    yield from (zip(rows.schema.names, row) for row in zip(*columns))
    yield [("", batch_bytes(batch.select([n for n, packed in enumerate(is_packed) if packed])))]


def batch_cells(batch: Any) -> Cells:
    for name, column in zip(batch.schema.names, batch.columns):
        if re.search("^[a-z_]*(?:binary|string)", str(column.type)):
            with library_errors(BaseException):
                values = column.to_pylist()
            yield from ((name, value) for value in values)


def with_columns_checked(sink: Sink, batch: Any, place: Place) -> Place:
    if place.depth < place.accounted_from:  # an index
        return place
    has_bits = any("uint8" in str(field.type) for field in batch.schema)  # as binary vectors are kept
    has_keys = check_columns(sink, batch_cells(batch.slice(0, 32)), batch_cells(batch), place, has_bits)
    return place.with_keys() if has_keys else place


def read_rows(sink: Sink, source: Source, place: Place, format: str) -> bool:
    """By way of the library that knows the format. Returns whether that is there."""
    module, _, batches = COLUMNAR_READERS[format]
    if not (library := sink.libraries and optional_module("pyarrow") and optional_module(module)):
        return False
    source.file.seek(0)
    for batch in from_library(batches(library, source.file, str(source.path) if source.path else None)):
        raw = batch.page if isinstance(batch, Dictionary) else batch_bytes(batch)
        sink.spend(len(raw))
        if isinstance(batch, Dictionary):
            sink.records(batch.unused, place.with_keys())
            sink.search_parsed_bytes([raw], place)
        else:
            sink.records_from(raw, batch_records(batch), with_columns_checked(sink, batch, place))
    sink.search_parsed_bytes(pieces_of(source.file), place)  # for what no row has, such as statistics
    return True


def read_without_rows(sink: Sink, pieces: Iterable[bytes], place: Place, format: str) -> None:
    """In a plain file, a first and a last name lie a whole column apart."""
    names = {needle: sink.sought.texts[needle] for needle in sink.sought.names}
    words, own_words = Vocabulary(names), re.findall(r"\w+", " ".join(names.values()))
    sieves = Sieve.by_length({form.encode() for word in own_words for form in (word, word.title())}, None)

    def with_words(piece: bytes) -> bytes:
        words.add({word.decode() for sieve in sieves for word, _ in sieve.find(piece)})
        return piece

    sink.search_and_open(map(with_words, pieces), place)
    for needle in words.needles():
        package = COLUMNAR_READERS[format][1]
        sink.gap(place, IN_DOUBT, NO_ROWS.format(package), needle=needle, install=package)


def is_plain_lance(file: IO[bytes]) -> bool:
    """Lance 2.0 compresses only on request."""
    size = file.seek(0, 2)
    footer = read_at(file, max(0, size - 40), 40)
    encodings = int.from_bytes(footer[:8], "little")
    if not footer.endswith((b"\0\0\3\0LANC", b"\2\0\0\0LANC")) or not 0 < size - encodings < IN_MEMORY:
        return False
    return not re.search(b"TSSF|lz4|zstd", read_at(file, encodings, IN_MEMORY))


def read_lance(sink: Sink, source: Source, place: Place) -> bool:
    """A blob column lies in the file as it is, and the library returns only where."""
    size = source.file.seek(0, 2)
    if is_plain_lance(source.file):
        return read_plain_columns(sink, source, place, "Lance", size - len("LANC"))
    if b"lance-encoding:blob" in read_at(source.file, max(0, size - IN_MEMORY), IN_MEMORY):
        sink.search_and_open(pieces_of(source.file, 0, size - len("LANC")), place)
    return read_columnar(sink, source, place._replace(format="Lance"))


def read_parquet(sink: Sink, source: Source, place: Place) -> bool:
    return read_columnar(sink, source, place._replace(format="Parquet"))


def read_arrow(sink: Sink, source: Source, place: Place) -> bool:
    """An Arrow file is plain, but for zstd or LZ4 frames, and those are found anywhere."""
    size = source.file.seek(0, 2)
    if not ends_of(source.file, size)[1].endswith(b"ARROW1"):
        raise Unreadable("it is cut off")
    return read_plain_columns(sink, source, place, "Arrow", size)


def read_plain_columns(sink: Sink, source: Source, place: Place, format: str, end: int) -> bool:
    """Its bytes can be searched without the library, also where that fails on them."""
    with suppress(Unreadable):
        if read_rows(sink, source, place, format):
            return True
    read_without_rows(sink, pieces_of(source.file, 0, end), place, format)
    return True


def read_columnar(sink: Sink, source: Source, place: Place) -> bool:
    trouble = Unreadable(f"{place.format} may be compressed")
    try:
        if read_rows(sink, source, place, place.format):
            return True
        if sink.libraries:
            trouble = needs_package(COLUMNAR_READERS[place.format][1], f"{trouble}; to read it")
    except Unreadable:
        sink.gap(place, DAMAGED, f"{place.format}: it is damaged, or too new for the library")
    sink.gap(place, OPAQUE, str(trouble), place.format, install=trouble.install)
    sink.search_raw(pieces_of(source.file), place)
    if place.format == "Lance":
        with sink.guard(place, "Lance"):  # its texts follow each other, so they must not pass for one
            sink.search_raw(sink.metered(itertools.chain([b"\0"], fsst_text(source.file))), place)
    return True


def read_row_numbers(sink: Sink, source: Source, place: Place) -> bool:
    """The frames in a Lance deletion list hold only numbers, so they need no library."""
    sink.search_raw(pieces_of(source.file), place)
    return True
