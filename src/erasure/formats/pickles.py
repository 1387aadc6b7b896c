"""The plain data in a pickle. Nothing that it names is imported or called."""

from __future__ import annotations

import io
from typing import Any

from ..model.errors import library_errors


class Inert(dict[Any, Any]):
    """Stands in for every class and function that a pickle names."""

    state: Any = None

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.state = state


def plain_unpickle(data: bytes) -> Any:
    import pickle

    class Powerless(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> type:
            return Inert

    with library_errors(Exception):  # damage can raise anything
        return Powerless(io.BytesIO(data)).load()
