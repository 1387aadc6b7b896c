"""What a finder hands to the judge: some stored text that resembles a value, and what stands around it."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from ..model.values import ANY_TEXT, EMAIL, ID, KEYED_ID, NAME, Value
from .letters import ACCENTS, MARKS, NO_LETTERS, is_unspaced, plain_of, readable, script_of, skeleton_of
from .sieve import compiled
from .spellings import AS_GIVEN, ONE_OF_SEVERAL, Spelling, kind_by_shape

# The shapes of a candidate. Each has its own rules.
WHOLE_VALUE = "all letters of the value, in order"
NEAR_NAME = "a first and a last name with other endings, or with a word between them"
NAME_IN_FIELDS = "the two halves of a name as whole fields of one record"
STREET = "a word of an address's street"
PART = "a part of the value that ends where its field does"
TWO_PARTS = "a part that ends one field, and the rest at the start of another"
PACKED_NUMBER = "the bytes of a number"
INDEXED_WORDS = "the words of the value in a word index"

CONTEXT = 160  # bytes on either side of a candidate that the judge gets
EDGE_CONTEXT = 40  # letters on either side in which a binary byte shows that the edges are not known
BINARY = r"[\0-\x08\x0e-\x1a\x1c\x1d]"
NO_TEXT = rf"{BINARY}|\np\d+\n"  # the oldest pickles look like text, and put a letter before each string
WORD = r"[^\0-/:-@\[-`{-\x7f]+"  # in plain text all punctuation is ASCII, and \w lacks the vowels of Hindi
# What stands before and after a field: in JSON, CSV, YAML, key=value, XML and parsed records.
FIELD_START = r"""(?:\A|[\0-\x1f"',;|=:>\[(]) *\Z"""
FIELD_STOP = r"""(?: *(?:\Z|[\0-\x1f",;|<\])&]|'(?!\w))| [\w.]+=)"""
FIELD_KEY = r"""(\w[\w .-]{0,40})["']? ?[:=] ?["'#]?\Z"""  # "user_id": or user_id=


class Form:
    """One spelling of one value."""

    def __init__(self, needle: int, value: Value, spelling: Spelling) -> None:
        self.needle, self.spelling, self.how = needle, spelling, spelling.how
        self.is_any_text = value.kind == ANY_TEXT
        is_named = not self.is_any_text and self.how != ONE_OF_SEVERAL
        self.kind = value.kind if is_named else kind_by_shape(spelling.text)
        self.plain = plain_of(spelling.text.encode("utf-8", "surrogateescape"))
        self.skeleton = skeleton_of(self.plain)

    @functools.cached_property
    def text(self) -> str:
        return readable(self.plain)

    @functools.cached_property
    def letters(self) -> int:
        return len(self.skeleton.decode("utf-8", "ignore"))

    @functools.cached_property
    def typed(self) -> bytes:
        return as_typed(self.plain)


def as_typed(plain: bytes) -> bytes:
    """Lines are wrapped at spaces, forms write them as +, and CSV and SQL double their quotes."""
    spaced = compiled(rb"[\s+]+").sub(b" ", plain.lower().translate(None, MARKS[len(ACCENTS) :]))
    return compiled(rb"""(["'])\1+""").sub(rb"\1", spaced).strip(NO_LETTERS[: -len(MARKS)])


def words_in(text: str) -> list[str]:
    return compiled(WORD).findall(text)


def key_before(before: str) -> str:
    """The name of the field that starts behind this text, if it has one."""
    key = compiled(FIELD_KEY).search(before[-48:])
    return key[1] if key else ""


def is_field(before: str, after: str) -> bool:
    return bool(compiled(FIELD_START).search(before[-8:]) and compiled(FIELD_STOP).match(after))


def joins(left: str, right: str, kind: str) -> bool:
    """Whether two characters side by side belong to one word. A digit does not go on a name."""
    scripts = {script_of(left), script_of(right)}
    if scripts == {"DIGIT", "LATIN"}:
        return kind in (ID, KEYED_ID, EMAIL) and not (left.isdigit() and right.isupper() and kind == EMAIL)
    if len(scripts) > 1 or "" in scripts or is_unspaced(left):
        return False
    return not (left.islower() and right.isupper())  # as in customerAnna


@dataclass
class Candidate:
    form: Form
    shape: str
    before: str = ""
    stored: str = ""
    after: str = ""
    has_edges: bool = False  # whether a word ends where it seems to: in text, but not in freed or binary data
    typed: bytes = b""  # `stored` with its accents, to compare with the form's
    in_noise: bool = False  # among bytes that look random
    span: tuple[int, int] = (0, 0)  # of a part, in the form's skeleton
    order: str = ""  # of the words in an index

    @property
    def is_as_given(self) -> bool:
        return self.form.how == AS_GIVEN and self.typed == self.form.typed

    @property
    def is_name(self) -> bool:
        return self.form.kind == NAME

    @property
    def is_number(self) -> bool:
        return self.form.skeleton.isdigit()

    @property
    def is_whole_field(self) -> bool:
        return is_field(self.before, self.after)

    @functools.cached_property
    def joined_before(self) -> bool:
        is_escape = self.before[-2:-1] == "\\"  # one that is not undone, such as \f
        return joins(self.before[-1:], self.stored[:1], self.form.kind) and not is_escape

    @functools.cached_property
    def joined_after(self) -> bool:
        return joins(self.stored[-1:], self.after[:1], self.form.kind)

    @functools.cached_property
    def gaps(self) -> str:
        """What stands between its letters and not between the form's, but for spaces."""
        return "".join(gap for gap in re.split(WORD, self.stored) if gap.strip(" ") not in self.form.text)

    def follows(self, pattern: str) -> bool:
        """Whether the stored text comes right after such text."""
        return bool(compiled(rf"(?:{pattern})\Z").search(self.before[-EDGE_CONTEXT:]))

    def precedes(self, pattern: str) -> bool:
        """Whether such text comes right after the stored text."""
        return bool(compiled(pattern).match(self.after))

    def holds(self, pattern: str) -> bool:
        return bool(compiled(pattern).search(self.stored))


class Stretch(NamedTuple):
    """A stretch of plain text that has some of a form's letters."""

    plain: bytes
    start: int
    end: int
    has_edges: bool
    skipped: int = 0  # letters of the form before these

    def candidate(self, form: Form, shape: str) -> Candidate:
        plain, start, end = self[:3]
        parts = [plain[max(0, start - CONTEXT) : start], plain[start:end], plain[end : end + CONTEXT]]
        if b"\0" in parts[1] and not compiled(rb"[ -~]{3}").search(parts[1]):  # UTF-16 or UTF-32
            parts = [part.replace(b"\0", b"") for part in parts]
            if self.has_edges:  # what is left of letters in other alphabets
                parts[::2] = (compiled(BINARY.encode()).sub(b"~", part) for part in parts[::2])
        before, stored, after = map(readable, parts)
        is_text = not compiled(NO_TEXT).search(before[-EDGE_CONTEXT:] + after[:EDGE_CONTEXT])
        return Candidate(form, shape, before, stored, after, self.has_edges and is_text, as_typed(parts[1]))

    def letters_around(self, reach: int) -> bytes:
        return skeleton_of(self.plain[max(0, self.start - reach) : self.end + reach])

    @property
    def is_inside_a_word(self) -> bool:
        pair = self.plain[self.start - 1 : self.start + 1]
        return self.has_edges and pair.isalpha() and pair[1:].islower()
