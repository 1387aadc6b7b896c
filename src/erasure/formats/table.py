"""All formats in one list, opaque ones too, and their recognition."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any

from ..match.sieve import compiled
from .archives import (
    PRINTED_LEAD,
    read_attachment,
    read_object,
    read_old_pickle,
    read_printed_bytes,
    read_tars,
    read_zip_member,
)
from .base import DECRYPT, UNPACK, Format, ending_in
from .columnar import read_arrow, read_lance, read_parquet, read_row_numbers
from .compressed import read_compressed, read_if_proven, read_zlib
from .git import read_git_pack
from .kuzu.reader import read_kuzu
from .lance.terms import LANCE_TERMS, read_lance_terms
from .media import (
    BMP_START,
    TIFF_START,
    read_bmp,
    read_der,
    read_font,
    read_gif,
    read_jpeg,
    read_plain_font,
    read_png,
    read_recording,
    read_riff,
)
from .objects import MSGPACK_START, PICKLE_START
from .pdf import read_pdf
from .postgres.names import PG_CONTROL_SIGN, PG_FIRST_PAGE, PG_PATH, read_pg_apart
from .qdrant.files import PAYLOAD_START
from .qdrant.reader import (
    QDRANT_INDEX,
    read_qdrant_index,
    read_qdrant_log,
    read_qdrant_payloads,
    read_qdrant_segment,
)
from .qdrant.snapshot import SNAPSHOT_START, TAR_START, read_qdrant_snapshot
from .rdb import REDIS_START, read_redis
from .sqlite.pages import JOURNAL_MAGIC, SQLITE_MAGIC
from .sqlite.reader import read_embedded_sqlite, read_lone_log
from .workbook import WORKBOOK_PART, read_workbook_part


def compressed(name: str, magic: bytes, rest: bytes) -> Format:
    return Format(name, anywhere={magic: rest}, open=functools.partial(read_compressed, name))


def media(name: str, open: Any, anywhere: Mapping[bytes, bytes] = {}, head: bytes = b"") -> Format:
    return Format(name, head, anywhere, open=open, explains=True)


def trailer(name: str, magic: bytes, rest: bytes = b"") -> Format:
    return Format(name, anywhere={magic: rest}, tail=re.escape(magic) + rest)


GZIP_HEADER = b"[\0-\x1f]....[\0\2\4][\0-\x13\xff]"
ZSTD_FRAME = b"[\0-\7@-G\x80-\x87\xc0-\xc7][\0-\xaf]|[ -'`-g\xa0-\xa7\xe0-\xe7]"
ZLIB_SMALL_WINDOW = (
    b"\x08[\x1d[\x99\xd7]|\x18[\x19W\x95\xd3]|\\([\x15S\x91\xcf]|8[\x11O\x8d\xcb]"
    b"|H[\rK\x89\xc7]|X[\tG\x85\xc3]|h[\5C\x81\xde]"
)
LZMA_SIZES = b"(?:[\1\2\4\x08\x10 @\x80]\0|\0[\1\2\4])(?:\xff{8}|(?!\0\0)....\0{4})\0(?:(?!\0\0).){8}"
FAISS_FILLER = b"\x10\0\0\0\0\0\0\0" + b"\x10\0\0\0\0\0"  # after the index's tag, its dimensions and its size
FAISS_NOT_FLAT = rb"(?<=I\w{3}.{28})(?<!I(?:xF[I2l]|xM[p2]|xRF|wF[ld]|HN[fc]|N[SN]f).{28})"
ARCHIVES = {
    b"7z\xbc\xaf'\x1c": b"\0", b"Rar!\x1a\7": b"[\0\1]", b"MSCF\0": b"\0{3}.{16}\3\1", b"LZIP\1": b".\0",
    b"\x89LZO\0\r\n": b"", b"sNaPpY": b"[\0\1]", b"\x82SNAPPY\0": b"", b"\2!L\x18": b"..[\0-\x80]\0[^\0]",
    b"mozLz40\0": b"", b"hsqs": b".{24}\4\0\0\0",
}  # fmt: skip
ARMOUR = rb".{0,200}?[\w+/]{40}"
CIPHERTEXTS = {
    b"Salted__": b".{0,15}[\x80-\xff]", b"age-encryption.org/": rb"v1(?:\n|\\n)-> ", b"LUKS\xba\xbe": b"\0",
    b"gAAAAA": rb"B(?:(?!AAA)[\w-]){90}", b"-BEGIN PGP MESSAGE-": ARMOUR, b"$ANSIBLE_VAULT;": ARMOUR,
    b"INSP\1": b"", b"ENC[AES256_GCM,": b"data:", b"iphertext": rb'\\?": ?\\?"[\w+/-]{24}',
}  # fmt: skip
# One of the first escapes in b'\x1f\x8b...' or b'x\x9c...', with many more behind it.
MORE_ESCAPES = rb"(?:[ -~]{1,24}?\\x){12}"
BYTE_ESCAPES = {b"\\x%c" % digit: MORE_ESCAPES for digit in b"0189d"}
JPEG_STARTS = {
    b"\xff\xd8\xff\xe0": b"..JFIF", b"\xff\xd8\xff\xe1": b"..(?:Exif|http)", b"\xff\xd8\xff\xe2": b"..ICC_",
    b"\xff\xd8\xff\xee": b"..Adobe", b"\xff\xd8\xff\xdb": b"\0[C\x84]\0", b"\xff\xd8\xff\xfe": b"\0.Lavc",
}  # fmt: skip
RECORDINGS = {
    b"OggS\0\2": b"\0{8}", b"fLaC": b'[\0\x80]\0\0"', b"\x1aE\xdf\xa3": b".{1,8}B[\x82\x86]",
    b"ftyp": rb"(?<=\0\0\0.ftyp)[\w ]{4}", b"ID3": b"[\2-\4]\0[\0@\x80][\0-\x7f]{4}[A-Z]{3}",
}  # fmt: skip
# A sequence that starts with a number, with another sequence, or with the id of signed data.
DER_START = b"0(?:[\x20-\x7f]|\x81.|\x82..)(?:\2[\1 !01]|0[\x82\r\x10\x13]|\6\t[*]\x86H\x86\xf7\r\1\7\2)"
KEY_RING_START = (
    b"(?:\x98.|[\x99\xc6][\0-\4\xc0\xc1].)\4.{4}[\1\x11\x16]|\xfe\xed\xfe\xed"  # PGP's, and Java's
)
PROGRAM_START = b"\x7fELF|MZ.{58}..\0\0.{0,1000}PE\0\0|\xcf\xfa\xed\xfe|\xca\xfe\xba\xbe\0|\0asm\1|GGUF.\0{3}"
HNSWLIB_START = rb"\0{8}(?:.{4}\0{4}){2}(?:.{3}\0{5}){3}.{8}(?:[^\0].\0{6}){3}.{7}\?"
VECTORS_START = rb"IB[xwHM][FfpD2].{12}\0{4}|\x93NUMPY.{40,60}'shape': \(\d+, \d|" + HNSWLIB_START
VECTORS_PATH = r"_indices/[\da-f-]{36}/.*|[\da-f-]{36}/(?:.*/)?vector_(?:storage|index).*|[^/]*\.usearch"

# Of the rows that fit a file, the first with an `open` reads it, and each that only names a format is a gap.
# Every row has a sample in tests/formats/test_table.py.
FORMATS = (
    # A whole cluster on disk is read before any row is asked.
    Format("PostgreSQL", path=PG_PATH, open=read_pg_apart, covers=True),
    Format("PostgreSQL", PG_FIRST_PAGE, PG_CONTROL_SIGN, open=read_pg_apart, covers=True),
    Format("a temporary file of PostgreSQL", path=r"pgsql_tmp/.*|xid-.*\.spill", help="restart the server"),
    Format(LANCE_TERMS, path=r"_indices/.*\.term|ngram_postings\.lance"),
    Format(LANCE_TERMS, path=r"(?:part_\d+_)?(?:tokens|invert|metadata)\.lance",
           open=read_lance_terms, whole=True),
    Format("Qdrant", path=r"payload_storage/(?:log_)?page_\d+\.dat", open=read_qdrant_payloads, whole=True),
    Format("Qdrant", PAYLOAD_START.pattern, open=read_qdrant_payloads, whole=True),
    Format("Qdrant", path=QDRANT_INDEX, open=read_qdrant_index, whole=True),
    Format("Qdrant", path=r"wal/(?:open|closed)-[\d-]+", open=read_qdrant_log, whole=True),
    Format("Qdrant", path=r"(?:[\da-f-]{36}(?:/files)?|snapshot/files)/segment\.json",
           open=read_qdrant_segment, whole=True),
    Format("Qdrant", TAR_START + SNAPSHOT_START, open=read_qdrant_snapshot, whole=True),
    Format("Qdrant", TAR_START, path=r"[^/]*\.snapshot", open=read_qdrant_snapshot, whole=True),
    Format("Qdrant", anywhere={b'"payload_storage_type":{': b'"type":"'}, help="scan its shard as a folder"),
    # Lance has its signature at the end, so a stream or a cut-off file goes by its name.
    Format("Lance", anywhere={b"\0LANC": b"(?<=(?:\0\0\3|\2\0[\0-\t])\0LANC)"}, open=read_lance, whole=True,
           tail=b"(?:[^\0]...|\0\0[^\0-\2].)LANC"),  # not a manifest
    Format("Lance", path=r"[^/]*\.lance", open=read_lance, whole=True),
    Format("Parquet", head=b"PAR1\x15", open=read_parquet, whole=True),
    Format("Parquet", anywhere={b"PAR1\x15": b"[\0\4\6]\x15"}, open=read_parquet, whole=True),
    Format("Arrow", head=b"ARROW1", path=r"_deletions/[\d-]+\.arrow", open=read_row_numbers, whole=True),
    Format("Arrow", head=b"ARROW1", open=read_arrow, whole=True),
    Format("tar", anywhere={b"ustar\0": b"00", b"ustar  \0": b""}, lead=257, open=read_tars, covers=True),
    Format("zip", anywhere={b"PK\3\4": b"[\0-\x3f][\0-\x14]...\0"}, open=read_zip_member),
    Format("a workbook", path=WORKBOOK_PART, open=read_workbook_part, whole=True),
    Format("a mail attachment", anywhere={b"\nContent-": rb"(?:[^\n]+\n){0,6}?[^\n]*name[*0]*="},
           open=read_attachment),
    Format("a pickle or msgpack", PICKLE_START + b"|" + MSGPACK_START, open=read_object, whole=True),
    Format("a pickle", anywhere={b"c_codecs\nencode\n": b""}, open=read_old_pickle),
    Format("Python's bytes", rb".{0,12}\\x" + MORE_ESCAPES, BYTE_ESCAPES, lead=PRINTED_LEAD,
           open=read_printed_bytes),
    Format("gzip", head=b"\x1f\x8b\x08" + GZIP_HEADER, open=functools.partial(read_compressed, "gzip")),
    Format("gzip", anywhere={b"\x1f\x8b\x08": GZIP_HEADER}, open=functools.partial(read_if_proven, "gzip")),
    compressed("bz2", b"BZh", b"[1-9]1AY&SY"),
    compressed("xz", b"\xfd7zXZ\0", b""),
    compressed("zstd", b"(\xb5/\xfd", ZSTD_FRAME),
    compressed("LZ4", b'\4"M\x18', b"[@-}][@P`p]"),
    Format("zlib", head=ZLIB_SMALL_WINDOW, open=read_zlib),
    Format("zlib", anywhere={b"x": b"[\x01\x5e\x9c\xda]"}, open=read_zlib),
    Format("lzma", head=b"]\0\0.[\0-\4](?:\xff{8}|.{5}\0{3})\0",
           open=functools.partial(read_compressed, "xz")),
    Format("lzma", anywhere={b"]\0\0": LZMA_SIZES}, open=functools.partial(read_if_proven, "xz")),
    Format("SQLite", SQLITE_MAGIC, {SQLITE_MAGIC: b"..[\1\2][\1\2].@  "}, open=read_embedded_sqlite,
           covers=True),
    Format("SQLite log", head=b"7\x7f\6[\x82\x83]|" + re.escape(JOURNAL_MAGIC), open=read_lone_log),
    Format("a SQLite log inside other data", help=UNPACK,
           anywhere={b"7\x7f\6": b"(?<=....)[\x82\x83]\0-\xe2\x18", JOURNAL_MAGIC: b"(?<=.{9}).{12}\0\0.\0"}),
    # A commit may zero the header of a journal.
    Format("SQLite log", head=b"\0{512}\0*[^\0]|\0{4096}", path="[^/]*-journal", open=read_lone_log),
    Format("DuckDB", b".{8}DUCK", {b"DUCK": b"[^\0]\0{7}"},
           help="it keeps deleted rows until it is copied to a new file, with COPY FROM DATABASE"),
    Format("Kuzu", b"KUZU.\0|LBUG.\0", open=read_kuzu, whole=True),
    Format("Kuzu", anywhere=dict.fromkeys([b"KUZU", b"LBUG"], b"(?<=.{5})[^\0]\0{7}"), help=UNPACK),
    Format("Redis", REDIS_START, open=read_redis, covers=True,
           anywhere=dict.fromkeys([b"REDIS0", b"VALKEY"], b"[0-9]{3}[\xfa\xfe]")),
    Format("a key that Redis restored", anywhere={b"\nRESTORE\r": rb"\n\$", b"\nrestore\r": rb"\n\$"},
           help="run BGREWRITEAOF"),
    Format("Avro", b"Obj\1", {b"Obj\1": rb".{2,300}?avro\."}),
    Format("HDF5", anywhere={b"\x89HDF\r\n": b"\x1a\n"}),
    Format("PDF", b"%PDF-[12]", {b"%PDF-": rb"[12]\.\d.{0,200}?\d 0 obj"}, open=read_pdf, covers=True),
    Format("WiredTiger", b"A\xd8\1\0\1\0\0\0", {b"A\xd8\1\0\1\0\0\0": b"....\0{64}"}),
    Format("pg_dump", anywhere={b"PGDMP\1": b""}),
    Format("git pack", anywhere={b"PACK\0": b"\0\0[\2\3]\0"}, open=read_git_pack, covers=True),
    Format("a quantised FAISS index", anywhere={FAISS_FILLER: FAISS_NOT_FLAT}, lead=18, hides_text=False,
           help="build it again from the records that stay"),
    trailer("LevelDB", b"\x57\xfb\x80\x8b\x24\x75\x47\xdb"),
    trailer("RocksDB", b"\xf7\xcf\xf4\x85\xb7\x41\xe2\x88"),
    trailer("ORC", b"\xf4\3\3ORC", b"."),
    trailer("encrypted Parquet", b"\0\0PARE", b"(?![A-Z]{2})"),
    Format("Brotli or Snappy", path=r"[^/]*\.(?:br|snappy)", help=UNPACK),
    Format("an archive", b"7z\xbc\xaf'\x1c|\x1f\x9d[\x89-\x90]|\xff\6\0\0sNaPpY", ARCHIVES, help=UNPACK),
    Format("encrypted data", b"Salted__|U2FsdGVkX1|age-encryption|gAAAAA[AB]|-----BEGIN (?:PGP MESSAGE|AGE)",
           CIPHERTEXTS, help=DECRYPT),
    media("PNG", read_png, {b"\x89PNG": b"\r\n\x1a\n\0\0\0\rIHDR.{8}"}),
    media("JPEG", read_jpeg, JPEG_STARTS),
    media("GIF", read_gif, {b"GIF8": b"[79]a(?:(?!\0\0).[\0-\x1f]){2}..[\0001]"}),
    media("WebP, WAV or AVI", read_riff, {b"RIFF": b"....(?:WEBPVP8[ LX].{14}|WAVE[fJLb]|AVI LIST)"}),
    media("a recording", read_recording, RECORDINGS, rb"\0\0\0.ftyp[\w ]{4}|" + TIFF_START),
    Format("a recording", b"\xff[\xe0-\xff]", path=r"(?i:[^/]*\.(?:mp3|aac))", open=read_recording,
           explains=True),
    media("BMP", read_bmp, head=BMP_START),
    media("a font", read_font, {b"wOF": b"[F2](?:\0\1\0\0|OTTO|true)...."}),
    Format("a font", b"(?:\0\1\0\0|OTTO)\0.{7}[A-Z]{2}", open=read_plain_font, covers=True, explains=True),
    media("a key or certificate", read_der, head=DER_START),
    Format("a key or certificate", KEY_RING_START, explains=True),
    Format("a program or a model", PROGRAM_START, explains=True),
    Format("git's ids", b"\xfftOc\0|(?:CGPH|MIDX)\1|(?:DIRC|BITM)\0", explains=True),
    Format("vectors", VECTORS_START, explains=True),
    Format("vectors", path=VECTORS_PATH, explains=True),
)  # fmt: skip


@functools.cache
def format_starts() -> list[bytes]:
    return [format.start for format in FORMATS]


@functools.cache
def any_format() -> tuple[re.Pattern[bytes], re.Pattern[bytes], re.Pattern[str]]:
    """Patterns for the head, tail and path of all rows together. Most data fits none."""
    heads = b"|".join(filter(None, format_starts()))
    tails = b"|".join(format.tail for format in FORMATS if format.tail)
    paths = "|".join(format.path for format in FORMATS if format.path)
    return re.compile(heads, re.S), re.compile(rb"(?:%s)\Z" % tails, re.S), ending_in(paths)


APPLE_DOUBLE = b"\0\x05\x16\x07"  # ._a.lance holds only the attributes that a.lance had on macOS


def formats_of(head: bytes, tail: bytes = b"", name: str = "") -> list[Format]:
    """The rows that fit a file, a member or a decoded stream."""
    heads, tails, paths = any_format()
    name = "" if head.startswith(APPLE_DOUBLE) else name
    if not (heads.match(head) or tails.search(tail) or paths.search(name)):
        return []
    fitting = (pair for pair in zip(FORMATS, format_starts()) if pair[0].ends_fit(tail, name))
    return [format for format, start in fitting if compiled(start).match(head)]


def formats_by_name(name: str) -> set[str]:
    """The formats that go by this name, whatever the bytes."""
    if not any_format()[2].search(name):
        return set()
    return {format.name for format in FORMATS if format.path and ending_in(format.path).search(name)}
