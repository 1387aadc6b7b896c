"""Write a parsed record as text that shows where its fields end."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..match.sieve import SEPARATOR


def record_text(fields: Iterable[tuple[str, Any]]) -> bytes:
    """From (column, value) pairs."""
    texts = (
        value if isinstance(value, bytes) else str(value).encode("utf-8", "replace") for _, value in fields
    )
    return b"\t".join(texts) + SEPARATOR
