"""Tell bytes that look encrypted or compressed from keys, hashes and everything else."""

from __future__ import annotations

import binascii
import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from ..match.letters import is_plain_text
from ..match.masks import membership, spans_of
from ..match.sieve import BASE64, HEX, compiled

EVERY_BYTE = bytes(range(256))
HIGH_BITS = bytes(byte >> 4 for byte in range(256))
RANDOM_WINDOW = 1024
SHORTEST_CIPHERTEXT = 40  # a nonce, a tag and a dozen letters
LONG_ENCODED = 800  # characters. A shorter run amid other text is taken for a token or a signature
KEY_SIZES = {48, 64, 65, 96, 128, 192, 256, 384, 512}  # of digests, signatures and binary vectors
# The end of a column's or a member's name: api_key, "accessToken":, sha256_hex, -----BEGIN CERTIFICATE-----
KEY_LABEL = (
    rb"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:(?:(?:api|pub|priv)?key|token|jwt|bearer|cookie|password|salt"
    rb"|client_?secret|credential|sig(?:nature)?|cert(?:ificate)?|(?:min|sim)?hash|digest|checksum|h?mac|sha"
    rb"|fingerprint|[gu]uid|embedding|vec(?:tor)?)s?"
    rb"(?:[\W_]*(?:b64|base64|hex|bin|bits|blob|block|bytes|data|enc|encrypted))?)[^A-Za-z]*(?:\b\w\W*)?\Z"
)
# A JWT, a link, or a key with its prefix: eyJhb.eyJzd.c2ln, https://example.org/Zm9v, sk-Zm9v
TOKEN_TEXT = rb"[\w-]*eyJ[\w-]+\.eyJ|https?://|(?!enc)[a-z]{2,8}[_-][\w-]{40,200}\Z"
# Base64 or hex: wrapped in lines of a usual width, or all in one.
ENCODED_RUN = rb"(?<![\w+/-])(?:(?:[\w+/-]{60}(?:[\w+/-]{4}|[\w+/-]{16})?\n)+[\w+/-]*|[\w+/-]{54,})"
RUN_ESCAPES = {b"\\/": b"/", b"\\n": b"\n", b"\\r": b"", b"\r": b""}
FROM_URL_SAFE = bytes.maketrans(b"-_", b"+/")
HasFormat = Callable[[Sequence[bytes]], bool]  # whether a format starts in any of them


def looks_random(data: bytes, highest: int = 360) -> bool:
    """Whether the byte values of a window, or less, are spread evenly (Pearson's chi-square).

    On 1 KiB, ciphertext and deflate score about 260, int8 vectors over 680, and floats over 1,500.
    """
    size = len(data)
    if size < SHORTEST_CIPHERTEXT // 2:
        return False
    same = (int.from_bytes(data[8:], "little") ^ int.from_bytes(data[:-8], "little")).to_bytes(size, "little")
    if same[:-8].count(0) > most_repeats(size):  # far cheaper, and enough to rule out floats
        return False
    counts = Counter(data).values()
    score = 256 * sum(map(operator.mul, counts, counts)) / size - size
    return score < highest and not is_packed_uuids(data)


def most_repeats(size: int) -> int:
    """How many random bytes may equal the eighth before them. The exponents of floats often do."""
    return 4 + size // 80


def is_packed_uuids(data: bytes) -> bool:
    """Four bits of each are its version, mostly 4 or 7."""
    high = data.translate(HIGH_BITS)
    return any(version * 12 in high[at::16] for at in range(16) for version in (b"\4", b"\7"))


def has_random_window(data: bytes, numpy: Any = None) -> bool:
    count = 0 if data.isascii() else len(data) // RANDOM_WINDOW
    starts: Iterable[int] = range(0, count * RANDOM_WINDOW, RANDOM_WINDOW)
    if numpy and count > 16:  # the first test of `looks_random`, on all windows at once
        windows = numpy.frombuffer(data, "u1", count * RANDOM_WINDOW).reshape(count, -1)
        same = (windows[:, 8:] == windows[:, :-8]).view("u8").sum(1).view("u1").reshape(count, 8).sum(1)
        starts = ((same <= most_repeats(RANDOM_WINDOW)).nonzero()[0] * RANDOM_WINDOW).tolist()
    # Of the byte values, 512 random bytes lack about 35, and floats about 56.
    likely = (at for at in starts if len(EVERY_BYTE.translate(None, data[at : at + 512])) < 49)
    return any(looks_random(data[at : at + RANDOM_WINDOW]) for at in likely)


def is_random_value(data: bytes) -> bool:
    return len(data) >= SHORTEST_CIPHERTEXT and (
        looks_random(data[:RANDOM_WINDOW]) or has_random_window(data)
    )


def is_key_label(before: bytes) -> bool:
    return bool(compiled(KEY_LABEL).search(before[-60:]))


def encoded_runs(data: bytes, shortest: int) -> Iterator[tuple[int, bytes]]:
    """(about where it starts, run) for the base64 and hex that is not labelled as a key."""
    step = 1 + shortest // 100  # a look at every so many bytes rules out nearly all
    for first, last in spans_of(data[::step].translate(membership(BASE64 + b"\\")), shortest // step):
        start = max(0, (first - 1) * step)
        text = data[start : last * step]
        for escape, meaning in RUN_ESCAPES.items():
            text = text.replace(escape, meaning)
        for run in compiled(ENCODED_RUN).finditer(text):
            before = data[max(0, start - 60) : start] + text[max(0, run.start() - 60) : run.start()]
            if len(run[0]) >= shortest and not is_key_label(before):
                yield start + run.start(), run[0]


def decodings_of(run: bytes) -> Iterator[bytes]:
    """At each alignment, since a prefix may cling to it."""
    may_be_hex = 2 * len(run.translate(None, HEX)) < len(run)
    if may_be_hex and (digits := compiled(rb"[\da-fA-F]{80,}").search(run)) and 2 * len(digits[0]) > len(run):
        for part in (digits[0], digits[0][1:]):
            yield binascii.unhexlify(part[: len(part) // 2 * 2])
    elif 0.2 < len(re.sub(rb"[^A-Z]+", b"", run[:200])) / len(run[:200]) < 0.6:  # or it is a path or a word
        symbols = run.translate(FROM_URL_SAFE, b"\n")
        for part in (symbols[at:] for at in range(4)):
            yield binascii.a2b_base64((part[:-1] if len(part) % 4 == 1 else part) + b"==")


def noise_in_run(run: bytes, has_format: HasFormat) -> bytes:
    """What base64 or hex decodes to, if that looks random and is of no known format."""
    decodings = decodings_of(run)
    if not is_random_value(first := next(decodings, b"")):
        return b""
    others = list(decodings)
    is_known = has_format([first, *others]) or any(is_packed_uuids(one[:RANDOM_WINDOW]) for one in others)
    is_text = any(is_plain_text(one[8:-8]) for one in (first, *others))  # a short one may look as even
    return b"" if is_known or is_text else first


def noise_in_value(value: bytes, has_format: HasFormat) -> bytes:
    """The same for a cell or a small file: as it is, or as a run that is long or a good part of it."""
    if is_random_value(value) and "\ufffd" in value.decode("utf-8", "replace"):
        return b"" if has_format([value]) else value
    if not compiled(TOKEN_TEXT).match(value):
        for _, run in encoded_runs(value, min(LONG_ENCODED, max(SHORTEST_CIPHERTEXT, len(value) // 3))):
            if noise := noise_in_run(run, has_format):
                return noise
    return b""


def are_keys(label: str, sizes: Collection[int]) -> bool:
    """Whether random values are keys, hashes or vectors: by their name, or by one usual size for all."""
    if is_key_label(label.encode("utf-8", "replace")):
        return True
    return len(sizes) == 1 and KEY_SIZES.issuperset(sizes) and not re.search("(?i)crypt|cipher|seal", label)
