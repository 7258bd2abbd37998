"""Which revision a file in the Hugging Face cache belongs to.

A snapshot's folder is named after its commit, and `refs/NAME` holds the commit of each revision
that was requested. A snapshot that no ref points to is treated as an earlier state of main.
"""

import contextlib
from pathlib import Path, PurePosixPath

from tui.base import files
from tui.base.errors import DeckError
from tui.library.refs import MAIN
from tui.library.stores import Found, hub_cache

_SHORTEST_COMMIT = 7


def cache_folder(repo: str) -> Path:
    return hub_cache() / f"models--{repo.replace('/', '--')}"


def _refs(root: Path) -> dict[str, str]:
    found = {}
    for path in (root / "refs").rglob("*"):
        with contextlib.suppress(DeckError):
            commit = files.read_limited(path, 256).decode(errors="replace").strip()
            found[str(path.relative_to(root / "refs"))] = commit
    return found


def name_of(repo: str, commit: str) -> str:
    """The revision that was requested to get this commit."""
    names = [name for name, named in _refs(cache_folder(repo)).items() if named == commit]
    return MAIN if MAIN in names or not names else names[0]


def record_commit(repo: str, revision: str, commit: str) -> None:
    """Record which commit a revision points to. Call this before adding the commit's files."""
    root = cache_folder(repo)
    ref = root / "refs" / revision
    if revision == MAIN:
        for name in _refs(root):
            if commit.startswith(name) and len(name) >= _SHORTEST_COMMIT:
                (root / "refs" / name).unlink()
        # Updating refs/main would hide the earlier snapshot's files from offline tools.
        wanted = commit != MAIN and not ref.exists()
    else:
        wanted = not (commit.startswith(revision) and (root / "snapshots" / commit).exists())
    if wanted:
        files.write_atomic(ref, commit.encode())


def files_of_revision(candidates: list[Found], revision: str) -> dict[str, Found]:
    """The files of one repository that belong to the revision, keyed by path in the repository."""
    ranked: list[tuple[int, str, Found]] = []
    for found in candidates:
        if found.source != "huggingface":
            if revision == MAIN:
                ranked.append((1, _within_repository(found), found))
            continue
        root = cache_folder(found.repo or "")
        commit, *parts = found.path.relative_to(root / "snapshots").parts
        names = [name for name, named in _refs(root).items() if named == commit]
        if revision in names or (commit.startswith(revision) and len(revision) >= _SHORTEST_COMMIT):
            ranked.append((0, "/".join(parts), found))
        elif revision == MAIN and not names:
            ranked.append((1, "/".join(parts), found))
    ranked.sort(key=lambda entry: entry[0])
    return {path: found for _, path, found in reversed(ranked)}


def _within_repository(found: Found) -> str:
    """A file's path in its repository.

    LM Studio keeps subfolders, and converted models have none.
    """
    _, _, rest = found.path.as_posix().rpartition(f"/{found.repo}/")
    return PurePosixPath(rest).name if rest.startswith("/") else rest
