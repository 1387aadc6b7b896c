"""Lance and Parquet files, by way of their libraries."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import IO, Any

from ..match.sieve import SEPARATOR
from ..model.errors import DAMAGED, OPAQUE, Unreadable, library_errors, needs_package, optional_module
from ..model.places import Place
from .base import Source
from .binary import CHUNK, IN_MEMORY, descriptor_path, ends_of, pieces_of, read_at, spooled
from .lance.files import fsst_text, packed_numbers
from .sink import Sink

END_OF_ROW = "}" + SEPARATOR.decode()  # parts of a value are not joined across a brace
SHORT_TEXT = 24  # bytes of a cell on average, with its offset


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
    for column in (group.column(number) for group in groups for number in range(group.num_columns)):
        if column.has_dictionary_page and column.compression != "UNCOMPRESSED":
            yield dictionary_page(file, column)


def dictionary_page(file: IO[bytes], column: Any) -> Any:
    """It may hold values that no row uses. Its header starts with its type and two sizes, each tagged."""
    arrow, header = optional_module("pyarrow"), read_at(file, column.dictionary_page_offset, 24)
    _, _, _, size, _, packed, *_ = (number // 2 for number in packed_numbers(header[:-1] + b"\0"))
    end = column.data_page_offset or column.dictionary_page_offset + column.total_compressed_size
    codec = "lz4_raw" if "LZ4" in column.compression else column.compression.lower()
    page = arrow.decompress(read_at(file, end - packed, packed), size, codec, asbytes=True)
    return arrow.record_batch({"page": [page]})


# format -> (module, package, how to read it)
COLUMNAR_READERS = {
    "Lance": ("lance.file", "pylance", lance_batches),
    "Parquet": ("pyarrow.parquet", "pyarrow", parquet_batches),
}


def short_texts_by_row(batch: Any) -> bytes:
    """A first and a last name lie a whole column apart, so they are put side by side again."""
    texts = (column for column in batch.columns if str(column.type).endswith("string"))
    short = [column for column in texts if column.nbytes < SHORT_TEXT * len(column)]
    if len(short) < 2:
        return b""
    join = optional_module("pyarrow.compute").binary_join_element_wise
    rows = join(*(column.cast("string") for column in short), END_OF_ROW, "\t", null_handling="skip")
    return SEPARATOR + bytes(rows.buffers()[2])


def from_library(batches: Iterator[Any]) -> Iterator[Any]:
    with library_errors(BaseException):  # a panic in a library written in Rust is not an Exception
        for batch in batches:
            batch.validate()
            yield batch


def arrow_bytes(format: str, file: IO[bytes], path: str | None) -> Iterator[bytes]:
    """The rows of a columnar file, uncompressed, by way of the library that knows it."""
    module, package, batches = COLUMNAR_READERS[format]
    library, arrow = optional_module(module), optional_module("pyarrow")
    if not library or not arrow:
        raise needs_package(package, f"{format} may be compressed; to read it")
    file.seek(0)
    for batch in from_library(batches(library, file, path)):
        # Four bytes among such numbers could be chance, and eight cannot.
        narrow = (column for column in batch.columns if str(column.type) in ("int32", "uint32"))
        yield from (column.cast("int64").buffers()[1].to_pybytes() for column in narrow if len(column))
        yield short_texts_by_row(batch)
        step = batch_rows(batch.num_rows, batch.nbytes)
        for at in range(0, batch.num_rows, step):
            buffer = arrow.BufferOutputStream()
            with arrow.ipc.new_stream(buffer, batch.schema) as writer:
                writer.write_batch(batch.slice(at, step))
            yield from pieces_of(arrow.BufferReader(buffer.getvalue()))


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
    size, is_plain = source.file.seek(0, 2), is_plain_lance(source.file)
    if is_plain or b"lance-encoding:blob" in read_at(source.file, max(0, size - IN_MEMORY), IN_MEMORY):
        sink.search_and_open(pieces_of(source.file, 0, size - len("LANC")), place)
    return is_plain or read_columnar(sink, source, place._replace(format="Lance"))


def read_parquet(sink: Sink, source: Source, place: Place) -> bool:
    return read_columnar(sink, source, place._replace(format="Parquet"))


def read_columnar(sink: Sink, source: Source, place: Place) -> bool:
    file, path = source.file, source.path
    sink.search_raw(pieces_of(file), place)
    trouble = Unreadable(f"{place.format} may be compressed")
    if sink.libraries:
        try:
            sink.search_and_open(sink.metered(arrow_bytes(place.format, file, path)), place)
            return True
        except Unreadable as error:
            if error.code == OPAQUE:
                trouble = error
            else:
                sink.gap(place, DAMAGED, f"{place.format}: it is damaged, or too new for the library")
    sink.gap(place, OPAQUE, str(trouble), place.format, install=trouble.install)
    if place.format == "Lance":
        with sink.guard(place, "Lance"):
            sink.search_raw(sink.metered(fsst_text(file)), place)
    return True


def check_arrow_end(sink: Sink, source: Source, place: Place) -> None:
    """An Arrow file is plain, but for zstd or LZ4 frames, and those are found anywhere."""
    if not ends_of(source.file, source.file.seek(0, 2))[1].endswith(b"ARROW1"):
        raise Unreadable("it is cut off")


def read_row_numbers(sink: Sink, source: Source, place: Place) -> bool:
    """The frames in a Lance deletion list hold only numbers, so they need no library."""
    sink.search_raw(pieces_of(source.file), place)
    return True
