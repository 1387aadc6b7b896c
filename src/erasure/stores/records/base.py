"""A record, whose it is, and what holds records: a log, a JSON file, a database, a store."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ...match.numbers import PEOPLE
from ...model.places import FILE_NAME, MARKED_DELETED, OWNERLESS, Place
from ..base import CannotClean, Cause, Remedy, changed_parts, digests
from ..sqlite.owned import OWNER_COLUMN

WHOLE_THING = "whole"  # the RECORD of a file, a folder or a collection
REQUESTED = "of a requested person's account"
OF_AN_ACCOUNT = "it is or belongs to an account that stays"
OF_MANY = "it may hold the records of many people"
OF_ANOTHER_ID = "it is under an id or address that the request lacks; if that is theirs, add it there"
MANY_ADDRESSES = 10
OWNER_FIELD = rf"{OWNER_COLUMN}|(?i:e?_?mail)"
NOBODY = r"(?i)|0+|-\d+|\W*(?:system|default|anonymous|guest|admin|root|none|null|unknown|public|shared)\W*"
ANY_ADDRESS = rb"[\w.+-]{1,64}@[\w-]+\.[\w.-]+"  # anna@example.org
# With or without its dashes. It cannot turn up by chance.
UUID = r"(?i)(?<![0-9a-f])[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(?![0-9a-f])"
# Beside a list, such a file may hold the vector of each item at the same position.
VECTOR_FILE = r"\.(?:npy|npz|faiss|index|ann|hnsw|usearch|bin|pt|safetensors)$"
BY_REMOVE = Remedy("`clean --remove` takes them, and they cannot be restored afterwards")
RECORD_CAUSES = (
    Cause("records.ownerless", "a delete took their owner, and left them", BY_REMOVE, region=OWNERLESS),
    Cause("records.marked", "the application only marks them as deleted", BY_REMOVE, region=MARKED_DELETED),
)

Chosen = Mapping[str, set[str]]  # table -> the ids of records
# A requested id or e-mail address -> whose id it is (`user`, `customer`; empty for any) -> a needle
Requested = Mapping[str, Mapping[str, int]]


class StoredRecord(NamedTuple):
    table: str  # or collection; empty in most files
    id: str
    data: bytes
    labels: str = ""  # its names and metadata, in which an id tells whose it is
    more: Any = None  # for its container
    fields: Collection[tuple[str, Any]] = ()  # names and values, among which its owner is sought


class Standing(NamedTuple):
    """Whose a record is. The default is that nothing is known."""

    owner: str = ""  # the same for all the records of one account or one vanished row
    state: str = ""  # OWNERLESS, MARKED_DELETED or REQUESTED
    is_account: bool = False  # whether the owner is one
    is_sure: bool = False  # that the application has no more use for it
    caution: str = ""  # why it goes only where a PLACE names its RECORD

    @property
    def is_lost(self) -> bool:
        return self.state in (OWNERLESS, MARKED_DELETED)

    def with_caution(self, caution: str) -> Standing:
        """For what a record holds. That is no reason to keep one whose owner goes."""
        return self if self.state or self.caution else self._replace(caution=caution)


def joint_standing(standings: Iterable[Standing]) -> Standing:
    """Of a record with several owners. An account that stays counts for more than a row that is gone."""
    standings = list(standings)
    staying = next((one for one in standings if one.caution and not one.state), Standing())
    going = max(standings, key=lambda one: (bool(one.state), one.is_account, one.is_sure), default=staying)
    if not going.state or (staying.caution and not going.is_account):
        return staying
    return going._replace(caution=next((one.caution for one in standings if one.caution), ""))


def id_text(value: Any) -> str:
    """An id, whether a column keeps it as a number, as text or as bytes."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value.hex() if isinstance(value, bytes) else str(value)
    if len(text) in (32, 36) and re.fullmatch(UUID, text):
        return text.replace("-", "").lower()
    return text.lower() if "@" in text else text


def is_nobody(id: str) -> bool:
    """An empty id, or one like `system`."""
    return bool(re.fullmatch(NOBODY, id))


def kind_of_person(name: str) -> str:
    """`customer` for a table `shop_customers`, a column `customerId` or a heading `Customer no.`"""
    return ["user", *re.findall(PEOPLE, name.lower())][-1]


def requested_needle(requested: Requested, id: str, named: str) -> int | None:
    """A needle of the person whose id this is, in a table or column so named."""
    needles = requested.get(id, {})
    return needles.get("", needles.get(kind_of_person(named)))


def owners_among(fields: Iterable[tuple[str, Any]]) -> tuple[tuple[str, str], ...]:
    """(field, id) for each field such as `user_id` or `email` that names somebody."""
    ids = ((name, id_text(value)) for name, value in fields if re.fullmatch(OWNER_FIELD, name))
    return tuple((name, id) for name, id in ids if not is_nobody(id))


def fields_inside(value: Any) -> Iterable[tuple[str, Any]]:
    """Of an object, also one that is stored as JSON text."""
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return ()
    return value.items() if isinstance(value, dict) else ()


def outermost_owners(fields: Collection[tuple[str, Any]]) -> tuple[tuple[str, str], ...]:
    """Many stores keep the `user_id` inside a field such as `metadata`."""
    while fields:
        if owners := owners_among(fields):
            return owners
        fields = [inner for _, value in fields for inner in fields_inside(value)]
    return ()


def uuids_in(text: str) -> tuple[str, ...]:
    return tuple(sorted({id_text(found) for found in re.findall(UUID, text)}))


def holds_many_people(data: bytes, many: int = MANY_ADDRESSES) -> bool:
    """By the e-mail addresses in it."""
    return data.count(b"@") >= many and len(set(re.findall(ANY_ADDRESS, data.lower()))) >= many


def vectors_beside(path: Path) -> str:
    """Why no item may leave a list in this file, if that is so."""
    if any(re.search(VECTOR_FILE, other.name) for other in path.parent.iterdir()):
        return "a file of vectors beside it may go by the position of each record"
    return ""


class ProofFailed(Exception):
    """A removal changed more or less than it was to. The copy cannot be trusted."""


class RecordContainer:
    """Holds records. One list of them serves to name them, to remove them, and to prove that."""

    record_kind: ClassVar[str]
    store: ClassVar[str] = ""
    follows_ids: ClassVar[bool] = False  # whether a vanished owner's id is sought in its labels
    is_log = False  # the application does not read it back

    def __init__(self, path: Path) -> None:
        self.path = path

    def records(self) -> Iterator[StoredRecord]:
        raise NotImplementedError

    def kind_of(self, record: StoredRecord) -> str:
        return self.record_kind

    def store_of(self, table: str) -> str:
        return self.store

    def text_of(self, record: StoredRecord) -> bytes:
        """What is searched."""
        return record.data

    def caution(self, record: StoredRecord) -> str:
        """Why it goes only where a PLACE names its RECORD."""
        return OF_MANY if holds_many_people(record.data) else ""

    def obstacle(self, record: StoredRecord) -> str:
        """Why it cannot go at all."""
        return ""

    def explains(self, place: Place, tables: set[str]) -> bool:
        """Whether a hit in its bytes is no more than the records that were found in these tables."""
        return place.region != FILE_NAME

    def survivors(self, chosen: Chosen) -> Iterator[tuple[str, Any]]:
        """(part, item) for all that has to stay as it is."""
        kept = (record for record in self.records() if record.id not in chosen.get(record.table, ()))
        return (("other records", (record.table, record.id, record.data)) for record in kept)

    def delete(self, chosen: Chosen, work: Path) -> Iterable[str] | None:
        """In place, so only ever in a copy. May return notes."""
        raise CannotClean("its records cannot be removed")

    def remove(self, chosen: Chosen, work: Path) -> list[str]:
        """Delete, and prove that the chosen records are gone and all else is the same."""
        before = digests(self.survivors(chosen))
        notes = list(self.delete(chosen, work) or ())
        after = digests(type(self)(self.path).survivors({}))
        if parts := changed_parts(before, after):
            raise ProofFailed(f"the removal changed {parts}")
        return notes
