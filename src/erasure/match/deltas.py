"""Join the pieces of a streamed reply, which a log keeps as one event for each token."""

from __future__ import annotations

from collections import defaultdict

from .sieve import SEPARATOR, compiled

# A token carries the space before its word, as in "content": " Mar". In Chinese the key shows it.
STREAM_SIGNS = (b'": " ', b'":" ', b"=' ", b"delta")
SHORT_FIELD = rb"""(\w+)["']?[:=] ?(?:"([^"]{0,48})"|'([^']{0,48})')"""
TOKEN_KEYS = (b"content", b"text", b"delta")
FEWEST_PIECES = 2


def joined_deltas(text: bytes) -> bytes:
    """The values of each field that holds tokens: all together, and for each id, as streams may mingle."""
    if not any(sign in text for sign in STREAM_SIGNS):
        return b""
    fields = [(key, one or other) for key, one, other in compiled(SHORT_FIELD).findall(text)]
    keys = {key for key, value in fields if value.startswith(b" ")}
    keys.update(TOKEN_KEYS if b"delta" in text else ())
    streams, id = defaultdict[tuple[bytes, object], list[bytes]](list), b""
    for key, value in fields:
        if key in keys:
            streams[key, None].append(value)
            streams[key, id].append(value)
        elif key == b"id" or key.endswith(b"_id"):
            id = value
    texts = (b"".join(pieces) for pieces in streams.values() if len(pieces) >= FEWEST_PIECES)
    return SEPARATOR.join(dict.fromkeys(texts))
