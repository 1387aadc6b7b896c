"""A git repository. It explains findings, and has no census: nearly every history has deleted something."""

from __future__ import annotations

from pathlib import Path

from .base import Cause, Remedy, Store

KEEP_GIT_FILES = "removing files of the repository by hand breaks it"
REWRITE_HISTORY = (
    "commit the files without the person, and rewrite the history, as git filter-repo does with "
    "--replace-text or --invert-paths; then run git reflog expire --expire=now --all and git gc --prune=now. "
    f"That drops stashes and changes the ids of commits, and each clone keeps its own copy; {KEEP_GIT_FILES}"
)


class GitRepository(Store):
    """Its `.git` folder, or a bare one. It has no landmarks, so `clean` copies it like any other files."""

    name, if_live = "git", Remedy(f"change it with git's own commands: {KEEP_GIT_FILES}")
    cost = "none: clean copies it as it is"
    causes = (
        Cause(
            "git.history",
            "by design git keeps every version that was ever committed",
            Remedy(REWRITE_HISTORY),
            file=r"(?:objects|logs)/.*",
        ),
    )

    @classmethod
    def is_at(cls, folder: Path) -> bool:
        return (folder / "HEAD").is_file() and (folder / "objects").is_dir()

    def owns(self, path: Path) -> bool:
        return path.is_relative_to(self.root)
