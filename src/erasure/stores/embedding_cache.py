"""Files that hold one vector and nothing else, as LangChain's CacheBackedEmbeddings writes them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from ..formats.binary import HEAD, file_bytes
from ..match.sieve import compiled
from .base import CannotClean, Cause, Count, Remedy, Store

# Each has 32 floats or more, as in [0.0132, -0.2087, ...]. Measurements seldom have both signs.
JSON_VECTOR = rb"\[(?=[^\]]*[\s,]-\d)(?:\s*-?\d\d?(?:\.\d+)?(?:e-\d+)?,){31}(?=[^\]]*\.\d{3})"
PICKLED_VECTOR = rb"\x80.(?:\x95.{8})?\](?:\x94|q\0)\((?=(?:G.{8})*G[\xb0-\xc0])(?:G.{8}){32}"
NUMPY_VECTOR = rb"\x93NUMPY.{4}\{'descr': '<f[24]', 'fortran_order': False, 'shape': \((?:1, )?\d{3,4},?\)"
EMPTY_THE_CACHE = "if it is a cache, empty it: the application fills it again from the texts that stay"


class EmbeddingCache(Store):
    """All such files of one folder. They are named for a hash of the text, so nothing says whose each is."""

    name, shows_live = "embedding-cache", False
    head = b"|".join([JSON_VECTOR, PICKLED_VECTOR, NUMPY_VECTOR])
    cost = "none: only you know whether the files are a cache"
    causes = (
        Cause(
            "embedding-cache.entry",
            "a cache keeps a text's vector after the text is gone",
            Remedy(EMPTY_THE_CACHE),
        ),
    )

    def __init__(self, root: Path) -> None:
        super().__init__(root if root.is_dir() else root.parent)

    def owns(self, path: Path) -> bool:
        is_beside = path.parent == self.root and path.is_file()
        return is_beside and bool(compiled(self.head).match(file_bytes(path, 0, HEAD)))

    def census(self) -> Iterator[Count]:
        number = sum(map(self.owns, self.root.iterdir()))
        yield Count("", "files that hold a vector without its text", number, self.causes[0].id, "vector")

    def check_cleanable(self) -> None:
        raise CannotClean(EMPTY_THE_CACHE)
