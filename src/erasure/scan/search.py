"""What a scan is asked to look for, and where. All of it is checked before any file is read."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ..match.matcher import values_among
from ..model.errors import UsageError
from ..model.patterns import MASKED
from ..model.values import as_list
from ..report.commands import without_home
from ..report.worklist import accept_option
from .accept import Acceptance, checked_acceptances
from .mask import Mask
from .requests import RequestTable, read_requests
from .sheets import RequestSource
from .values import checked_value, checked_vector, typed_value


class Search(NamedTuple):
    """The checked arguments that `scan` and `clean` share."""

    requests: RequestTable = RequestTable()
    values: Sequence[str] = ()
    vectors: Sequence[Sequence[float]] = ()
    controls: Sequence[str] = ()  # none or one
    literal: bool = False
    exclude: Sequence[str] = ()
    accepted: Sequence[Acceptance] = ()
    sources: Sequence[tuple[str, str]] = ()  # (option, file); "-" for what came from no file
    columns: str = ""  # as --columns was given
    label: str = ""
    notes: Sequence[str] = ()  # on what may not have been meant

    def needles(self) -> list[Any]:
        """In the order of the results, and the control last."""
        personal = [value for person in self.requests.people for _, value in person.values]
        return [*personal, *self.values, *self.vectors, *self.controls]

    def mask(self) -> Mask:
        return Mask([value.text for value in values_among(self.needles()).values()])

    def options(self, show: Callable[[str], str], typed_values: bool = True, inside: str = "") -> list[str]:
        """Those that ask for the same again. No value is printed, so typed ones are read from the terminal.

        `inside` is taken off the accepted places, for a command on that one of several paths.
        """
        pairs = [s for s in self.sources if typed_values or s[1] != "-" or s[0] == "--requests"]
        pairs += [pair for pair in (("--columns", self.columns), ("--label", self.label)) if pair[1]]
        pairs = [(flag, show(without_home(word))) for flag, word in pairs]
        pairs += [("--exclude", show(glob).replace(MASKED, "*")) for glob in self.exclude]
        for place, reason in self.accepted:
            glob = show(place.text).replace(MASKED, "*").replace("[=]", "=").removeprefix(inside)
            pairs.append(("--accept", accept_option(glob, show(reason).replace(MASKED, "..."))))
        return [*itertools.chain(*pairs), *(["--literal"] if self.literal and typed_values else [])]


def checked_search(
    *,
    values: Iterable[str] | str = (),
    vectors: Iterable[Sequence[float]] = (),
    requests: RequestSource | None = None,
    columns: Iterable[str] | str | None = None,
    label: str | None = None,
    control: str | None = None,
    literal: bool = False,
    exclude: Iterable[str] | str = (),
    accept: Mapping[str, str] | Iterable[str] | str = (),
    sources: Sequence[tuple[str, str]] = (),
) -> Search:
    """`sources` are the options that the values and vectors were read by. Raises UsageError."""
    if requests is None and (columns is not None or label is not None):
        raise UsageError("--columns and --label need --requests")
    columns = columns if columns is None or isinstance(columns, str) else list(columns)
    table = RequestTable() if requests is None else read_requests(requests, columns, label)
    if hasattr(values, "columns"):
        raise UsageError("values is a table, of which only the headings would be searched; give one column")
    notes = []
    if isinstance(values, Mapping):
        notes.append("values is a dict: its keys were searched, and not its values")
    texts = [typed_value(value, f"value {n}", literal) for n, value in enumerate(as_list(values), 1)]
    paths = [number for number, text in enumerate(texts, 1) if os.path.isfile(text)]
    notes += (f"value {n} names a file: that name was searched, and not what is in it" for n in paths[:3])
    numbers = [checked_vector(vector, f"vector {n}") for n, vector in enumerate(vectors, 1)]
    controls = [] if control is None else [checked_value(control, "--control")]
    has_text = texts or table.people
    if (controls and not (has_text or numbers)) or (literal and (numbers or not has_text)):
        raise UsageError("--control and --literal need a value, and --literal takes no vectors")
    globs = [os.path.normpath(glob).replace(os.sep, "/") for glob in as_list(exclude)]
    if any(os.path.isabs(glob) or glob.split("/")[0] in (".", "..") for glob in globs):
        raise UsageError("--exclude takes a path inside what is scanned, relative to it, such as uploads")
    if not sources:  # they were given in Python
        sources = [(flag, "-") for flag, items in (("--values", texts), ("--vectors", numbers)) if items]
    if table.people:
        sources = [
            ("--requests", os.fspath(requests) if isinstance(requests, (str, os.PathLike)) else "-"),
            *sources,
        ]
    sources = list({(flag, path if can_be_read_again(path) else "-"): None for flag, path in sources})
    chosen = columns if isinstance(columns, str) else ",".join(columns or ())
    accepted = checked_acceptances(accept)
    return Search(
        table, texts, numbers, controls, literal, globs, accepted, sources, chosen, label or "", notes
    )


def can_be_read_again(source: str) -> bool:
    return os.path.isfile(source) and not source.startswith("/dev/")


def missing_path(path: str, number: int, alone: bool, mask: Mask) -> UsageError:
    """A word that does not look like a path may be a value whose --value was forgotten, or a part of one."""
    is_path = re.match(r"[./\\~]|\w:", path) or os.path.isdir(os.path.dirname(path))
    if is_path or (alone and not mask.values and not re.search("[ @+]", path)):
        return UsageError(f"no such file or folder: {mask.show(path)}")
    return UsageError(f"no such file or folder: PATH number {number} (not shown: a value needs --value)")


def roots_of(paths: Sequence[Any], mask: Mask) -> dict[str, str]:
    """Each path, and the name that reports give it. A lone folder needs none."""
    if not paths:
        raise UsageError("scan needs a path")
    roots, names = dict[str, str](), set[str]()
    for number, path in enumerate(map(os.fsdecode, paths), 1):
        try:
            os.stat(path)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise missing_path(path, number, len(paths) == 1, mask) from None
        except OSError:
            pass  # it is there, and the walk will report it as unread
        name = os.path.basename(os.path.abspath(path))
        name = "~" if os.path.abspath(path) == os.path.expanduser("~") else name or "."
        name = f"{name} ({number})" if name in names else name
        names.add(name)
        roots.setdefault(os.path.realpath(path), "" if len(paths) == 1 and os.path.isdir(path) else name)
    return roots
