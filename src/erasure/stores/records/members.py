"""The members of a JSON file's outermost collection. All other bytes of the file stay as they are."""

from __future__ import annotations

import functools
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...formats.binary import file_bytes
from ...model.errors import PAST_LIMIT, Unreadable
from .base import OF_MANY, Chosen, RecordContainer, StoredRecord, owners_among, vectors_beside

LARGEST_JSON = 64 << 20  # it is parsed in memory
FIELD_NAME = r"[^\W\d]+(?:[/.-][^\W\d]+)*[0-9]?"  # `name`, `created_at`, `docstore/data`; not an id
PACKED_VECTORS = r"[\w+/=-]{64,}"  # as nano-vectordb keeps them, in base64
PERSON_FIELD = r"(?i)e?-?mail|phone|(?:full|last|user)?_?name|(?:user|customer|owner)(?:_?id)?"
JSON_SPACE = re.compile(r"[\s\ufeff]*")


class Member(NamedTuple):
    key: str  # in an array, its position from 0
    value: Any
    start: int  # of its key, if it has one
    value_start: int
    end: int


def members_at(text: str, at: int) -> Iterator[Member]:
    """Of the object or array that starts here, in a text that is known to be JSON."""

    def skip(at: int) -> int:
        return JSON_SPACE.match(text, at).end()  # type: ignore[union-attr]

    at = skip(at)
    decode, is_object, number = json.JSONDecoder().raw_decode, text[at] == "{", 0
    while text[at] not in "]}" and text[(start := skip(at + 1))] not in "]}":
        key, value_start = str(number), start
        if is_object:
            key, colon = decode(text, start)
            value_start = skip(skip(colon) + 1)
        value, end = decode(text, value_start)
        yield Member(key, value, start, value_start, end)
        at, number = skip(end), number + 1


def is_collection(value: Any) -> bool:
    """A list or a map of records, and not the fields of one record."""
    if not isinstance(value, dict):
        return isinstance(value, list)
    shapes = {frozenset(item) if isinstance(item, dict) else None for item in value.values()}
    is_alike = len(value) > 1 and len(shapes) == 1 and all(shapes)
    return is_alike or 2 * sum(bool(re.fullmatch(FIELD_NAME, key)) for key in value) < len(value)


def items_of(collection: Any) -> list[Any]:
    return list(collection.values() if isinstance(collection, dict) else collection)


def has_records(value: Any) -> bool:
    return is_collection(value) and any(isinstance(item, (dict, list)) for item in items_of(value))


class JsonFile(RecordContainer):
    """Where the file is one object with fields, its collections are those fields, each as a table."""

    record_kind = "member"

    @functools.cached_property
    def text(self) -> str:
        if self.path.stat().st_size > LARGEST_JSON:
            raise Unreadable(f"JSON is taken apart up to {LARGEST_JSON >> 20} MB", PAST_LIMIT)
        return file_bytes(self.path).decode("utf-8", "surrogateescape")

    @functools.cached_property
    def value(self) -> Any:
        try:
            return json.loads(self.text.removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            raise Unreadable("it is not JSON") from None

    def collections(self) -> Iterator[tuple[str, list[Member]]]:
        if is_collection(self.value):
            yield "", list(members_at(self.text, 0))
        elif isinstance(self.value, dict):
            for field in members_at(self.text, 0):
                if field.key and has_records(field.value):
                    yield field.key, list(members_at(self.text, field.value_start))

    def records(self) -> Iterator[StoredRecord]:
        for table, members in self.collections():
            keys = Counter(member.key for member in members)
            for member in members:
                fields = member.value.items() if isinstance(member.value, dict) else ()
                labels = " ".join(id for _, id in owners_among(fields))
                more = member.value, keys[member.key] > 1
                yield StoredRecord(table, member.key, self.bytes_of(member), labels, more, fields)
        for field in () if is_collection(self.value) else members_at(self.text, 0):
            if not (field.key and has_records(field.value)):
                yield StoredRecord("", field.key, self.bytes_of(field), "", (None, False))

    def bytes_of(self, member: Member) -> bytes:
        return self.text[member.start : member.end].encode("utf-8", "surrogateescape")

    def caution(self, record: StoredRecord) -> str:
        """A member may be a collection in turn, such as all the events of one day."""
        value, _ = record.more
        inner = [value, *(value.values() if isinstance(value, dict) else ())]
        has_people = any(map(lists_several_people, inner))
        is_row = record.id.isdigit() and isinstance(value, list) and not has_records(value)
        is_several = is_collection(value) and len(value) > 1 and not is_row
        return OF_MANY if is_several or has_people else super().caution(record)

    @functools.cache  # noqa: B019
    def aligned(self, table: str) -> str:
        collection = self.value[table] if table else self.value
        for other in (value for key, value in self.value.items() if key != table) if table else ():
            is_packed = isinstance(other, str) and re.fullmatch(PACKED_VECTORS, other)
            if is_packed or (is_collection(other) and len(other) == len(collection)):
                return "another field of the file may go by the position or key of each member"
        return vectors_beside(self.path) if isinstance(collection, list) else ""

    def obstacle(self, record: StoredRecord) -> str:
        if not (record.table or is_collection(self.value)):
            return "it is a field of the file, outside its collections"
        return "its key stands twice" if record.more[1] else self.aligned(record.table)

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        """By the parsed file, and not by the positions that `delete` goes by."""

        def without(value: Any, gone: set[str]) -> Any:
            if isinstance(value, dict):
                return {key: item for key, item in value.items() if key not in gone}
            return [item for number, item in enumerate(value) if str(number) not in gone]

        kept = without(self.value, chosen.get("", set()))
        for table in filter(None, chosen):
            kept[table] = without(kept[table], chosen[table])
        yield "other members", kept

    def delete(self, chosen: Chosen, work: Path) -> None:
        """A member goes with the comma after it, and the last ones with the comma before them."""
        cuts = []
        for table, members in self.collections():
            gone = chosen.get(table, set())
            last = max((n for n, member in enumerate(members) if member.key not in gone), default=-1)
            cuts += [(members[n].start, members[n + 1].start) for n in range(last) if members[n].key in gone]
            if members[last + 1 :]:
                cuts.append((members[last].end if last >= 0 else members[0].start, members[-1].end))
        edges = [0, *(edge for cut in cuts for edge in cut), len(self.text)]
        kept = "".join(self.text[start:end] for start, end in zip(edges[::2], edges[1::2]))
        (work / "json").write_bytes(kept.encode("utf-8", "surrogateescape"))
        (work / "json").replace(self.path)


def lists_several_people(value: Any) -> bool:
    """Whether its records have a field for who they are, such as `email` or `user_id`, and differ in it."""
    records = [item for item in items_of(value) if isinstance(item, dict)] if has_records(value) else []
    fields = {key for record in records for key in record if re.fullmatch(PERSON_FIELD, key)}
    return any(len({repr(record[key]) for record in records if key in record}) > 1 for key in fields)
