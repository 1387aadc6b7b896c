"""A text that is searched for, and what kind of thing it is."""

from __future__ import annotations

from typing import NamedTuple

ANY_TEXT = ""  # from --value: a string, wherever it stands
NAME, EMAIL, PHONE_NUMBER, POSTAL_ADDRESS, ID = "name", "e-mail", "phone", "address", "id"
KEYED_ID = "keyed id"  # one that is too short to count alone, after its key: "user_id=42"
# The `spelling` of a hit that may be a part of somebody else's value. No record is removed for one.
MAX_VALUE = 4096  # bytes
INSIDE_WORD = "inside a longer word"


class Value(NamedTuple):
    """A request's column says what kind its values are, and those count only as whole words."""

    text: str
    kind: str = ANY_TEXT
