"""A Qdrant snapshot is a tar of tars with sparse files. It is read in place, as the folder it would make."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any, cast

from ...model.errors import Unreadable, library_errors
from ...model.places import Place
from ..base import MAX_DEPTH, Source, deeper
from ..binary import pieces_of, read_at
from ..sink import Sink

# The first member of the snapshot of a collection, of a shard, of a segment, or of a whole server.
SNAPSHOT_START = rb"(?:(?:\d+/)?segments/[\da-f-]{36}[./]|snapshot/files/|[^\0/]+-\d\d\.snapshot\0)"
TAR_START = rb"(?=.{257}ustar)"
SPARSE_DISCOUNT = 64  # nearly all of a member may be holes, which cost little to read


class QdrantTar:
    """Its members by name. A "!" leads into a tar that it holds."""

    def __init__(self, file: IO[bytes]) -> None:
        self.members: list[tuple[str, Any, Any]] = []  # (name, its archive, its header)
        self.ends: list[tuple[IO[bytes], int]] = []  # where the members of each archive stop
        self.add(file, "")

    def add(self, file: IO[bytes], prefix: str) -> None:
        import tarfile

        if prefix.count("!") > MAX_DEPTH:
            raise Unreadable
        file.seek(0)
        with library_errors(tarfile.TarError, ValueError):
            archive: Any = tarfile.TarFile(fileobj=file)
            headers = archive.getmembers()
        self.ends.append((file, archive.offset))
        for header in headers:
            name = prefix + header.name.removeprefix("./")
            if header.sparse:  # with its unused entries, tarfile gives zeros for data after a seek backwards
                header.sparse = [(offset, size) for offset, size in header.sparse if size]
            is_nested = header.isfile() and name.endswith((".tar", ".snapshot"))
            if is_nested and read_at(member := archive.extractfile(header), 257, 5) == b"ustar":
                self.add(member, f"{name}!")
            else:
                self.members.append((name, archive, header))

    def folder(self) -> Path:
        """With as much of a `Path` as the readers of a shard use."""
        members = {unpacked_name(name): (tar, info) for name, tar, info in self.members if info.isfile()}

        class PathInTar(PurePosixPath):
            def exists(self) -> bool:
                return any(f"{name}/".startswith(f"{self}/") for name in members)

            def rglob(self, pattern: str) -> Iterator[PathInTar]:
                paths = map(PathInTar, members)
                return (path for path in paths if path.is_relative_to(self) and path.match(pattern))

            def open(self, mode: str) -> Any:
                if str(self) not in members:
                    raise Unreadable(f"its file {self.name} is missing")
                archive, header = members[str(self)]
                return archive.extractfile(header)

        return cast(Path, PathInTar())


def unpacked_name(name: str) -> str:
    return str(PurePosixPath(name.replace("!", "/").lstrip("/")))


def read_qdrant_snapshot(sink: Sink, source: Source, place: Place) -> bool:
    tar, place = QdrantTar(source.file), deeper(place)._replace(store="qdrant-snapshot")
    folder = tar.folder()
    for name, archive, header in tar.members:
        sink.spend(header.size // SPARSE_DISCOUNT)
        member = sink.member(place, name.encode("utf-8", "surrogateescape"))
        sink.search(header.linkname.encode("utf-8", "surrogateescape"), member)
        if header.isfile():
            sink.read(archive.extractfile(header), member, member.file, folder / unpacked_name(name))
    for file, end in tar.ends:  # damage, or whatever was appended
        sink.search_and_open(pieces_of(file, end), place)
    return True
