"""A text that is searched for, and what kind of thing it is."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

ANY_TEXT = ""  # from --value: a string, wherever it stands
NAME, EMAIL, PHONE_NUMBER, POSTAL_ADDRESS, ID = "name", "e-mail", "phone", "address", "id"
KEYED_ID = "keyed id"  # one that is too short to count alone, after its key: "user_id=42"
MAX_VALUE = 4096  # bytes
# The `spelling` of a hit that may be a part of somebody else's value. No record is removed for one.
INSIDE_WORD = "inside a longer word"


class Value(NamedTuple):
    """A request's column says what kind its values are, and those count only as whole words."""

    text: str
    kind: str = ANY_TEXT


def as_list(items: Any) -> list[Any]:
    """A lone string or path is one item, not its letters."""
    return [items] if isinstance(items, (str, bytes, os.PathLike)) else list(items)
