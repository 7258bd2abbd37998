"""Getting a model from the hub: a published GGUF, or else a conversion of its safetensors."""

from dataclasses import dataclass
from pathlib import Path

from tui.errors import DeckError
from tui.library import checkpoint, hub
from tui.library.checkpoint import Unconvertible
from tui.library.convert import BITS_A_WEIGHT, convert, parameter_count
from tui.library.describe import describe
from tui.library.download import cached_path, download, require_room
from tui.library.job import Job
from tui.library.owned import Owned
from tui.library.refs import HubRef, quantization_of

DEFAULT_CONVERSION = "Q8_0"


@dataclass(frozen=True)
class Offer:
    """One way to get a repository's model."""

    ref: HubRef
    label: str
    size: int
    download: int
    converted: bool = False


@dataclass(frozen=True)
class _Source:
    model: checkpoint.Architecture
    tokenizer: checkpoint.Tokenizer
    weights: list[str]
    small_files: list[Path]


def offers(name: str) -> list[Offer]:
    """What can be had from a repository, smallest first."""
    repo = hub.repository(name)
    found = []
    for first, names in repo.builds().items():
        size = hub.total_size(repo, names)
        found.append(Offer(HubRef(name, file=first), quantization_of(first) or first, size, size))
    if not found:
        source = _inspect(repo, Job())
        fetched = hub.total_size(repo, source.weights)
        for label, bits in BITS_A_WEIGHT.items():
            size = int(parameter_count(source.model) * bits / 8)
            found.append(Offer(HubRef(name, label), label, size, fetched, converted=True))
    return sorted(found, key=lambda offer: offer.size)


def pull(ref: HubRef, folder: Path, owned: Owned, threads: int, job: Job) -> Path:
    """Fetch the model, and give its path. Conversions are written under `folder`."""
    job.step("Asking the hub", 0, 0)
    job.fetched.clear()
    repo = hub.repository(ref.repo)
    builds = repo.builds()
    first, quantization = ref.choose(list(builds)), ref.quantization or DEFAULT_CONVERSION
    if builds and not first:
        raise DeckError(
            f"{ref.repo} has no {ref.file or ref.quantization}. "
            f"It has {', '.join(repo.quantizations())}."
        )
    path = folder / ref.repo.replace("/", "--") / f"{ref.repo.split('/')[1]}-{quantization}.gguf"
    path = cached_path(repo, first) if first else path
    sources: list[Path] = []
    try:
        if first:
            path = download(repo, builds[first], job)[0]
        else:
            sources = _convert(repo, quantization, path, threads, job)
            job.fetched.append(path)
    finally:
        if job.fetched:  # after a failure too, since the next attempt won't fetch these again
            owned.add(path, job.fetched, sources)
    if (info := describe(path)).kind == "damaged":
        raise DeckError(info.clause())
    return path


def _refusal(repo: hub.Repository, why: Unconvertible) -> DeckError:
    stem = repo.name.split("/")[1]
    return DeckError(
        f"{repo.name} has no GGUF file, and can't be converted here: {why}. "
        f'Pull a GGUF build of it instead: search huggingface.co for "{stem} GGUF".'
    )


def _inspect(repo: hub.Repository, job: Job) -> _Source:
    """Judge a checkpoint by its small files alone."""
    quiet = Job(cancel=job.cancel, fetched=job.fetched)
    try:
        if "config.json" not in repo.sizes:
            raise Unconvertible("it has no config.json")
        (config,) = download(repo, ["config.json"], quiet)
        model = checkpoint.read_architecture(config)
        others = download(
            repo, [name for name in checkpoint.SMALL_FILES if name in repo.sizes], quiet
        )
        tokenizer = checkpoint.read_tokenizer(config.parent, model)
        weights = checkpoint.weight_files(config.parent, list(repo.sizes))
    except Unconvertible as why:
        raise _refusal(repo, why) from None
    return _Source(model, tokenizer, weights, [config, *others])


def _convert(
    repo: hub.Repository, quantization: str, path: Path, threads: int, job: Job
) -> list[Path]:
    source = _inspect(repo, job)
    if quantization not in BITS_A_WEIGHT:
        raise DeckError(
            f"{repo.name} has only safetensors, which can be converted to "
            f"{', '.join(BITS_A_WEIGHT)}, not to {quantization}."
        )
    bits = 16 + BITS_A_WEIGHT[quantization] * (quantization != "F16")
    room = int(parameter_count(source.model) * bits / 8)
    require_room(path.parent, room, f"converting {repo.name}")
    weights = download(repo, source.weights, job)
    require_room(path.parent, room, f"converting {repo.name}")
    try:
        convert(source.model, source.tokenizer, weights, path, quantization, threads, job)
    except Unconvertible as why:
        raise _refusal(repo, why) from None
    return source.small_files + weights
