"""Downloading files into the Hugging Face cache.

huggingface-hub's own download discards partial files and can't be cancelled. So this module streams
the bytes through that library's HTTP session and writes the cache's documented layout itself.
Only the library can fetch a file that is too large for HTTP, which it does in a child process.
"""

import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import httpx2
import huggingface_hub
from huggingface_hub import constants

from tui.base import files, text
from tui.base.child_process import last_line, python_environment
from tui.base.errors import DeckError, os_reason
from tui.hub import client
from tui.hub.owned import PARTIAL
from tui.hub.transfer import Transfer
from tui.library import revisions

_CHUNK_BYTES = 1 << 18
_MAX_STALLS = 3
_DISK_MARGIN = 64 << 20
_DOWNLOAD_WITH_LIBRARY = (
    "import sys, huggingface_hub; _, repo, name, commit, cache = sys.argv; "
    "huggingface_hub.hf_hub_download(repo, name, revision=commit, cache_dir=cache)"
)


def require_disk_space(folder: Path, needed: int, purpose: str) -> None:
    existing = next(path for path in (folder, *folder.absolute().parents) if files.exists(path))
    free = shutil.disk_usage(existing).free
    if needed and needed + _DISK_MARGIN > free:
        raise DeckError(
            f"Not enough disk space for {purpose}: it needs {text.size(needed)} in {folder}, "
            f"and {text.size(free)} is free."
        )


@dataclass(frozen=True)
class _RemoteFile:
    url: str
    size: int
    blob: Path
    link: Path

    @property
    def partial(self) -> Path:
        return self.blob.with_name(self.blob.name + PARTIAL)

    @property
    def received(self) -> int:
        return next((path.stat().st_size for path in (self.blob, self.partial) if path.exists()), 0)


def cached_path(repo: client.Repository, name: str) -> Path:
    return revisions.cache_folder(repo.name) / "snapshots" / repo.commit / name


def download(repo: client.Repository, names: list[str], transfer: Transfer) -> list[Path]:
    """Download files, resuming any partial download, and return their paths in the cache."""
    root = revisions.cache_folder(repo.name)
    try:
        remotes = [_locate(repo, name, root) for name in names]
        total = sum(remote.size for remote in remotes)
        require_disk_space(root, total - sum(remote.received for remote in remotes), repo.name)
        revisions.record_commit(repo.name, repo.revision, repo.commit)
        done = 0
        for remote in remotes:
            if not remote.link.exists():
                transfer.claim([*transfer.fetched, remote.partial])
                fetch = _fetch_by_xet if remote.size > constants.MAX_HTTP_DOWNLOAD_SIZE else _fetch
                fetch(repo, remote, transfer, done, total)
            done += remote.size
    except OSError as error:
        raise DeckError(
            f"Can't download into {root}: {os_reason(error)}. What has arrived is kept."
        ) from error
    return [remote.link for remote in remotes]


def _locate(repo: client.Repository, name: str, root: Path) -> _RemoteFile:
    found = client.metadata(repo, name)
    etag, commit = found.etag or "", found.commit_hash or repo.commit
    if found.size is None or not all(re.fullmatch(r"\w[\w.-]*", part) for part in (etag, commit)):
        raise DeckError(f"The hub gave no size or checksum for {name}. Check HF_ENDPOINT.")
    url = huggingface_hub.hf_hub_url(repo.name, name, revision=commit)
    return _RemoteFile(url, found.size, root / "blobs" / etag, root / "snapshots" / commit / name)


def _fetch(
    repo: client.Repository, remote: _RemoteFile, transfer: Transfer, done: int, total: int
) -> None:
    with files.locked(remote.blob, seconds=1):
        if not remote.blob.exists():
            with client.translate_errors(repo.name):
                _receive(remote, transfer, done, total)
            _verify(remote, transfer)
            remote.partial.replace(remote.blob)
            transfer.fetched.append(remote.blob)
    remote.link.parent.mkdir(parents=True, exist_ok=True)
    remote.link.unlink(missing_ok=True)
    remote.link.symlink_to(os.path.relpath(remote.blob, remote.link.parent))
    transfer.fetched.append(remote.link)


def _fetch_by_xet(
    repo: client.Repository, remote: _RemoteFile, transfer: Transfer, done: int, total: int
) -> None:
    """The library checks the file and links it. A download that is stopped starts afresh."""
    root = revisions.cache_folder(repo.name)
    commit, *name = remote.link.relative_to(root / "snapshots").parts
    arguments = (repo.name, "/".join(name), commit, root.parent)

    def partial_files() -> list[Path]:
        return list(remote.blob.parent.glob(f"{remote.blob.name}.*.incomplete"))

    with files.locked(remote.blob, seconds=1), tempfile.TemporaryFile() as errors:
        command = [sys.executable, "-P", "-c", _DOWNLOAD_WITH_LIBRARY, *map(str, arguments)]
        created = [remote.link] if files.exists(remote.blob) else [remote.blob, remote.link]
        child = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=errors, env=python_environment()
        )
        try:
            while child.poll() is None:
                with contextlib.suppress(FileNotFoundError):  # it has just been completed
                    received = sum(path.stat().st_size for path in partial_files())
                    transfer.step("Downloading", done + min(received, remote.size), total)
                time.sleep(0.1)
        finally:
            child.kill()
            child.wait()
            for path in partial_files():
                path.unlink()
        if child.returncode:
            reason = last_line(errors)
            raise DeckError(f"The download of {remote.link.name} over Xet failed: {reason}")
    transfer.fetched += created


def _receive(remote: _RemoteFile, transfer: Transfer, done: int, total: int) -> None:
    remote.partial.touch()
    stalls = furthest = 0
    while remote.received < remote.size:
        try:
            _stream(remote, transfer, done, total)
        except httpx2.TransportError:
            transfer.cancel.wait(0.3 * stalls)
        stalls = 0 if remote.received > furthest else stalls + 1
        furthest = max(furthest, remote.received)
        if stalls >= _MAX_STALLS:
            raise DeckError(
                f"The download of {remote.link.name} was cut short at {text.size(remote.received)} "
                f"of {text.size(remote.size)}. Fetch it again to carry on from there."
            )


def _stream(remote: _RemoteFile, transfer: Transfer, done: int, total: int) -> None:
    received = remote.received
    transfer.step("Downloading", done + received, total)
    with client.stream(remote.url, f"{received}-" if received else "") as response:
        received *= response.status_code == 206  # a server may ignore the range
        with remote.partial.open("ab" if received else "wb") as partial:
            for chunk in response.iter_bytes():
                received += partial.write(chunk)
                transfer.step("Downloading", done + received, total)
                if received > remote.size:
                    return


def _verify(remote: _RemoteFile, transfer: Transfer) -> None:
    """Check the size, and the SHA-256 if the ETag (the blob's name) is one, as for large files."""
    intact = remote.received == remote.size
    if intact and re.fullmatch("[0-9a-f]{64}", remote.blob.name):
        digest = hashlib.sha256()
        with remote.partial.open("rb") as partial:
            while chunk := partial.read(16 * _CHUNK_BYTES):
                digest.update(chunk)
                transfer.step("Checking", partial.tell(), remote.size)
        intact = digest.hexdigest() == remote.blob.name
    if not intact:
        remote.partial.unlink()
        raise DeckError(f"{remote.link.name} arrived damaged and was discarded. Fetch it again.")
