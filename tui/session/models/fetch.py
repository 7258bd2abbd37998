"""From a model's name to a model on disk, fetching it if need be."""

import contextlib
from collections.abc import Sequence

from tui.base.errors import Cancelled, DeckError
from tui.engine.draft import LOOKUP
from tui.hub.transfer import Transfer
from tui.library.catalog import NotOnDisk
from tui.library.info import ModelInfo
from tui.library.refs import HubRef, parse_ref
from tui.monitor.cpu import default_threads
from tui.session.setup.home import Home


def hub_ref(name: str) -> HubRef:
    ref = parse_ref(name)
    if ref is None:
        raise DeckError(f"{name} is not a name on the hub. Write owner/repo[:QUANT], or a link.")
    return ref


def _on_disk(home: Home, ref: HubRef, transfer: Transfer) -> ModelInfo | None:
    """Find a reference on disk. A near match is used if the hub has no better or is down."""
    try:
        return home.catalog.fetched(ref)
    except NotOnDisk as missing:
        near = missing.near
    if near is None:
        return None
    from tui.hub.pull import resolve

    try:
        return home.catalog.fetched(resolve(ref, transfer))
    except NotOnDisk:
        return None
    except Cancelled:
        raise
    except DeckError as error:
        transfer.warn(f"{near.name} is used, as the nearest to {ref} on this machine. {error}")
        return near


def fetch(home: Home, names: Sequence[str], transfer: Transfer) -> ModelInfo:
    """The first of these hub references that is on disk, or else the first that downloads."""
    refs = [hub_ref(name) for name in names]
    for ref in refs:
        if found := _on_disk(home, ref, transfer):
            return found
    from tui.hub.pull import pull

    errors: list[DeckError] = []
    for ref in refs:
        try:
            path = pull(ref, home.paths.models, home.owned, default_threads(), transfer)
        except DeckError as error:
            errors.append(error)
        else:
            return home.catalog.find(str(path))
    raise DeckError(" ".join(dict.fromkeys(map(str, errors))))


def download_size(home: Home, names: Sequence[str], transfer: Transfer) -> tuple[int, str]:
    """The bytes that `fetch` would download, and why, if they are more than a model's GGUF."""
    from tui.hub import pull

    refs = [hub_ref(name) for name in names]
    if not any(_on_disk(home, ref, transfer) for ref in refs):
        for ref in refs:
            with contextlib.suppress(DeckError):  # `fetch` reports it
                return pull.download_size(ref, transfer)
    return 0, ""


def fetch_missing_companions(home: Home, ref: HubRef, model: ModelInfo, transfer: Transfer) -> None:
    """For a model that another tool fetched, or that got its head or its projector later."""
    if not (model.repo and model.usable):
        return
    needs_head = model.takes_heads and home.default_draft(model) == LOOKUP
    if needs_head or (model.source == "huggingface" and not model.projector):
        from tui.hub.pull import pull_companions

        pull_companions(ref, model, needs_head, home.owned, transfer)


def find_model(
    home: Home, name: str, stored: bool, transfer: Transfer, as_draft: bool = False
) -> ModelInfo:
    """`stored` names come from a profile or the last run, and their files may have moved since."""
    try:
        return (home.catalog.find_moved if stored else home.catalog.find)(name, as_draft)
    except NotOnDisk as missing:
        return fetch(home, [str(missing.ref)], transfer)
