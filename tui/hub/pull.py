"""Getting a model from the hub: a published GGUF, or else a conversion of its safetensors."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from tui.base.errors import DeckError
from tui.hub import checkpoint, client, embedder_conversion, projector_conversion
from tui.hub.checkpoint import Unconvertible
from tui.hub.contents import Contents
from tui.hub.convert import BITS_PER_WEIGHT, convert, parameter_count, write_f16
from tui.hub.download import cached_path, download, require_disk_space
from tui.hub.owned import Owned
from tui.hub.safetensors import read_indexes
from tui.hub.tokenizer import read_tokenizer
from tui.hub.transfer import Transfer
from tui.library.describe import describe
from tui.library.info import ModelInfo
from tui.library.refs import MAIN, HubRef, quantization_of

DEFAULT_CONVERSION = "Q8_0"


@dataclass(frozen=True)
class Offer:
    """A quantization that `pull` can provide, as a published GGUF or by conversion."""

    ref: HubRef
    label: str
    size: int
    download: int
    converted: bool = False


@dataclass(frozen=True)
class _Checkpoint:
    parameters: int
    write_f16: Callable[[list[Path], str, Path, Transfer], None]  # from the weights' files
    weights: list[str]
    small_files: list[Path]
    vision: projector_conversion.VisionConfig | None = None


def offers(ref: HubRef, transfer: Transfer) -> list[Offer]:
    """The quantizations that can be pulled from a repository, smallest first."""
    repo = _repository(ref, transfer)
    contents, found = Contents(repo, transfer), []
    quantizations = [quantization_of(first) for first in contents.candidates()]
    for first, quantization in zip(contents.candidates(), quantizations, strict=True):
        size = client.total_size(repo, contents.shards[first] + contents.companion_files(first))
        label = quantization if quantization and quantizations.count(quantization) == 1 else first
        found.append(Offer(HubRef(ref.repo, None, first, ref.revision), label, size, size))
    if not found:
        source = _inspect(repo, Transfer())
        fetched = client.total_size(repo, source.weights)
        for label, bits in BITS_PER_WEIGHT.items():
            size = int(source.parameters * bits / 8)
            found.append(Offer(replace(ref, tag=label), label, size, fetched, converted=True))
    return sorted(found, key=lambda offer: offer.size)


def download_size(ref: HubRef, transfer: Transfer) -> tuple[int, str]:
    """The bytes that `pull` would fetch, and what they are if they are more than a model's GGUF."""
    repo = _repository(ref, transfer)
    contents = Contents(repo, transfer)
    if first := contents.choose(ref):
        names = contents.shards[first] + contents.companion_files(first)
        why = "with the projector that lets it see images" * bool(contents.projector_files(first))
    else:
        names = [name for name in repo.sizes if re.fullmatch(r"model[^/]*\.safetensors", name)]
        why = "as safetensors, which are converted here"
    return client.total_size(repo, [n for n in names if not cached_path(repo, n).exists()]), why


def _repository(ref: HubRef, transfer: Transfer) -> client.Repository:
    transfer.step("Asking the hub", 0, 0)
    return client.repository(ref.repo, ref.revision)


def resolve(ref: HubRef, transfer: Transfer) -> HubRef:
    """A reference to the exact GGUF file that `ref` names, or `ref` if there is no GGUF."""
    first = Contents(_repository(ref, transfer), transfer).choose(ref)
    return HubRef(ref.repo, None, first, ref.revision) if first else ref


def pull(ref: HubRef, folder: Path, owned: Owned, threads: int, transfer: Transfer) -> Path:
    """Download a model with its companions, and give its path. Conversions go under `folder`."""
    transfer.fetched.clear()
    repo = _repository(ref, transfer)
    contents = Contents(repo, transfer)
    first, quantization = contents.choose(ref), ref.tag or DEFAULT_CONVERSION
    path = cached_path(repo, first) if first else _conversion_path(repo, quantization, folder)
    sources: list[Path] = []
    transfer.claim = lambda created: owned.add(path, created, [])
    try:
        if first:
            # These come first: once the model is on disk, `pull` isn't called again.
            companions = contents.companion_files(first)
            fetched = download(repo, companions + contents.shards[first], transfer)
            sources, path = fetched[: len(companions)], fetched[len(companions)]
        elif not (path.exists() and _is_whole(describe(path))):
            sources = _convert(repo, quantization, path, threads, transfer)
            transfer.fetched.append(path)
    finally:
        # Record new files after a failure too. A retry finds them cached and wouldn't record them.
        if transfer.fetched:
            owned.add(path, transfer.fetched, sources)
    if (info := describe(path)).kind == "damaged":
        info.require_usable()
    return path


def _is_whole(model: ModelInfo) -> bool:
    return model.usable or model.kind in ("embedding", "reranker")


def _conversion_path(repo: client.Repository, quantization: str, folder: Path) -> Path:
    """A revision other than main gets a subfolder, so the bare repository name won't match it."""
    folder /= repo.name.replace("/", "--")
    stem = repo.name.split("/")[1]
    if repo.revision != MAIN:
        short = re.sub(r"\W", "", repo.commit)[:8]
        folder, stem = folder / short, f"{stem}-{short}"
    return folder / f"{stem}-{quantization}.gguf"


def pull_companions(
    ref: HubRef, model: ModelInfo, needs_head: bool, owned: Owned, transfer: Transfer
) -> None:
    """Download the head and the projector that a model on disk lacks, if its repository has them.

    Unless an MTP head is likely, it is no error if the hub can't be asked.
    """
    try:
        repo = _repository(ref, transfer)
    except DeckError:
        if needs_head and model.mtp_signature:
            raise
        return
    contents, name = Contents(repo, transfer), Path(model.path).name
    head = contents.head_files(name) if needs_head else []
    for files in filter(None, (head, [] if model.projector else contents.projector_files(name))):
        transfer.fetched.clear()
        transfer.claim = functools.partial(owned.add, cached_path(repo, files[0]), sources=[])
        try:
            download(repo, files, transfer)
        finally:
            if transfer.fetched:
                owned.add(cached_path(repo, files[0]), transfer.fetched, [])


def _cannot_convert(repo: client.Repository, why: Unconvertible) -> DeckError:
    stem = repo.name.split("/")[1]
    return DeckError(
        f"{repo.name} has no GGUF file, and can't be converted here: {why}. "
        f'Pull a GGUF build of it instead: search huggingface.co for "{stem} GGUF".'
    )


def _inspect(repo: client.Repository, transfer: Transfer) -> _Checkpoint:
    """Check that a checkpoint can be converted, downloading only its config and tokenizer."""
    quiet = Transfer(cancel=transfer.cancel, fetched=transfer.fetched)
    try:
        if "config.json" not in repo.sizes:
            raise Unconvertible("it has no config.json")
        (config_path,) = download(repo, ["config.json"], quiet)
        if embedder_conversion.is_encoder(config_path, repo.sizes):
            return _inspect_embedder(repo, config_path, quiet)
        config = checkpoint.read_config(config_path)
        names = [*checkpoint.SMALL_FILES, *[projector_conversion.PREPROCESSOR] * config.has_vision]
        others = download(repo, [name for name in names if name in repo.sizes], quiet)
        vision = projector_conversion.read_config(config_path.parent) if config.has_vision else None
        tokenizer = read_tokenizer(config_path.parent, config)
        weights = checkpoint.weight_files(config_path.parent, list(repo.sizes))
    except Unconvertible as why:
        raise _cannot_convert(repo, why) from None
    write = functools.partial(write_f16, config, tokenizer)
    return _Checkpoint(parameter_count(config), write, weights, [config_path, *others], vision)


def _inspect_embedder(repo: client.Repository, config: Path, transfer: Transfer) -> _Checkpoint:
    names = [name for name in embedder_conversion.SMALL_FILES if name in repo.sizes]
    small_files = [config, *download(repo, names, transfer)]
    embedder = embedder_conversion.read_embedder(config.parent)
    weights = checkpoint.weight_files(config.parent, list(repo.sizes))
    return _Checkpoint(embedder.parameters, embedder.write_f16, weights, small_files)


def _convert(
    repo: client.Repository, quantization: str, path: Path, threads: int, transfer: Transfer
) -> list[Path]:
    source = _inspect(repo, transfer)
    if quantization not in BITS_PER_WEIGHT:
        raise DeckError(
            f"{repo.name} has only safetensors, which can be converted to "
            f"{', '.join(BITS_PER_WEIGHT)}, not to {quantization}."
        )
    bits = BITS_PER_WEIGHT[quantization]
    if quantization != "F16":
        bits += BITS_PER_WEIGHT["F16"]  # for the temporary F16 file that is then quantized
    needed_bytes = int(source.parameters * bits / 8)
    require_disk_space(path.parent, needed_bytes, f"converting {repo.name}")
    weights = download(repo, source.weights, transfer)
    transfer.claim(transfer.fetched)
    require_disk_space(path.parent, needed_bytes, f"converting {repo.name}")
    projector = path.with_name(f"mmproj-{path.stem.removesuffix(quantization)}F16.gguf")
    try:
        if source.vision and not projector.exists():
            projector_conversion.convert(source.vision, read_indexes(weights), projector, transfer)
            transfer.fetched.append(projector)
        convert(functools.partial(source.write_f16, weights), path, quantization, threads, transfer)
    except Unconvertible as why:
        raise _cannot_convert(repo, why) from None
    return source.small_files + weights + ([projector] if source.vision else [])
