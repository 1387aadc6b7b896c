"""Join the pieces of a streamed reply, which a log keeps as one event for each token."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from .escapes import around
from .masks import few_places
from .sieve import SEPARATOR, compiled

# A token carries the space before its word, as in "content": " Mar". Chinese has none, so an event's
# other fields have to show it. Each pattern starts with a fixed byte, which keeps it quick.
STREAM_IN_JSON = rb""":(?:(?<=\w["']:) ?["'] \w[^"']{0,46}["']\s*[,}]|(?<=delta":)|(?<="done":) ?false)"""
STREAM_IN_REPR = rb"""=(?<=\w=)["'] \w[^"']{0,46}["']"""
EVENT_REACH = 4096  # bytes around a sign
SHORT_FIELD = rb"""(?<!\w)(\w{1,40})["']?[:=] ?(?:"([^"]{0,48})"|'([^']{0,48})')"""
TOKEN_KEYS = (b"content", b"text", b"delta", b"response")
FEWEST_PIECES = 2


def joined_deltas(text: bytes, numpy: Any = None) -> bytes:
    """The values of each field that holds tokens: all together, and for each id, as streams may mingle."""
    events = around(text, compiled(STREAM_IN_JSON), EVENT_REACH)
    events += around(text, compiled(STREAM_IN_REPR), EVENT_REACH, few_places(text, ord("="), b"\"'", numpy))
    fields = [(key, one or other) for key, one, other in compiled(SHORT_FIELD).findall(events)]
    keys = {key for key, value in fields if value.startswith(b" ")}
    keys.update(TOKEN_KEYS if b'delta"' in events or b'"done"' in events else ())
    streams, id = defaultdict[tuple[bytes, object], list[bytes]](list), b""
    for key, value in fields:
        if key in keys:
            streams[key, None].append(value)
            streams[key, id].append(value)
        elif key == b"id" or key.endswith(b"_id"):
            id = value
    texts = (b"".join(pieces) for pieces in streams.values() if len(pieces) >= FEWEST_PIECES)
    return SEPARATOR.join(dict.fromkeys(texts))
