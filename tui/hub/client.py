"""Requests to the Hugging Face hub: repository listings, file metadata, streams and search."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import httpx2
import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    hf_raise_for_status,
    parse_ratelimit_headers,
)

from tui.base.errors import DeckError
from tui.library.refs import MAIN

_TIMEOUT_SECONDS = 60

# huggingface-hub prints its warnings, which would corrupt the screen. Send them to the log file.
logging.getLogger("huggingface_hub").handlers.clear()
logging.getLogger("huggingface_hub").propagate = True


@dataclass(frozen=True)
class Repository:
    name: str
    commit: str
    sizes: dict[str, int | None]  # by file name; some mirrors report no sizes
    revision: str = MAIN  # the branch, tag or commit that the user named


@dataclass(frozen=True)
class RepoHit:
    repo: str
    downloads: int


@contextlib.contextmanager
def translate_errors(subject: str) -> Iterator[None]:
    """Turn network and huggingface-hub exceptions into a `DeckError` that says what to do."""
    try:
        yield
    except errors.OfflineModeIsEnabled:
        raise DeckError(
            f"Can't fetch {subject}: offline mode is on. Unset HF_HUB_OFFLINE."
        ) from None
    except errors.GatedRepoError:
        raise DeckError(
            f"{subject} is gated. Accept its licence at huggingface.co, then set HF_TOKEN."
        ) from None
    except errors.RevisionNotFoundError:
        raise DeckError(f"{subject} has no such revision. Check the link.") from None
    except errors.RepositoryNotFoundError:
        raise DeckError(
            f"{subject} was not found on the hub. Check the name, or set HF_TOKEN if it is private."
        ) from None
    except errors.HfHubHTTPError as error:
        raise DeckError(_http_error_message(subject, error.response)) from None
    except errors.HFValidationError:
        raise DeckError(f"{subject} is not a valid repository name.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, errors.LocalEntryNotFoundError) as error:
        raise DeckError(
            f"Can't reach the hub at {constants.ENDPOINT} for {subject} "
            f"({str(error).splitlines()[0] if str(error) else type(error).__name__}). "
            "Check the network and HF_ENDPOINT."
        ) from None
    except (ValueError, KeyError, TypeError, errors.FileMetadataError) as error:
        raise DeckError(
            f"{constants.ENDPOINT} gave an answer about {subject} that isn't the hub's. "
            "Check HF_ENDPOINT and any proxy."
        ) from error


def _http_error_message(subject: str, response: httpx2.Response) -> str:
    status = response.status_code
    if status == 429:
        limit = parse_ratelimit_headers(response.headers)
        wait = str(limit.reset_in_seconds) if limit else response.headers.get("Retry-After", "")
        when = f"in {wait} seconds" if wait.isdigit() else "in a few minutes"
        return f"The hub's rate limit was reached. Try again {when}, or set HF_TOKEN."
    if status in (401, 403):
        return f"The hub refused access to {subject} ({status}). Check the name and HF_TOKEN."
    if status == 404:
        return f"{subject} was not found on the hub. Check the name."
    return f"The hub answered {status} for {subject}. Try again later."


def repository(name: str, revision: str = MAIN, timeout: float = _TIMEOUT_SECONDS) -> Repository:
    with translate_errors(name):
        info = huggingface_hub.model_info(
            name,
            revision=None if revision == MAIN else revision,
            files_metadata=True,
            timeout=timeout,
        )
        sizes = {
            file.rfilename: file.size
            for file in info.siblings or ()
            if not {"..", "/"} & set(PurePosixPath(file.rfilename).parts)
        }
        return Repository(name, info.sha or revision, sizes, revision)


def total_size(repo: Repository, names: list[str]) -> int:
    return sum(repo.sizes.get(name) or metadata(repo, name).size or 0 for name in names)


def metadata(repo: Repository, name: str) -> huggingface_hub.HfFileMetadata:
    with translate_errors(repo.name):
        url = huggingface_hub.hf_hub_url(repo.name, name, revision=repo.commit)
        timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT + _TIMEOUT_SECONDS
        return huggingface_hub.get_hf_file_metadata(url, timeout=timeout)


@contextlib.contextmanager
def stream(url: str, byte_range: str = "") -> Iterator[httpx2.Response]:
    """Stream a GET request. httpx drops the access token if a redirect leaves the hub's host."""
    headers = {**build_hf_headers(), "Accept-Encoding": "identity"}
    if byte_range:
        headers["Range"] = f"bytes={byte_range}"
    timeout = constants.HF_HUB_DOWNLOAD_TIMEOUT
    with huggingface_hub.get_session().stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=timeout
    ) as response:
        hf_raise_for_status(response)
        yield response


def search(words: str, limit: int = 30) -> list[RepoHit]:
    """GGUF repositories, most downloaded first."""
    with translate_errors("the search"):
        found = huggingface_hub.list_models(
            search=words, filter="gguf", sort="downloads", limit=limit
        )
        return [RepoHit(model.id, model.downloads or 0) for model in found]
