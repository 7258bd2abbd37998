"""Whether one model can draft for another, and whether it is likely to give a speed-up."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tui.base import text
from tui.base.errors import DeckError
from tui.library import feature_heads, heads
from tui.library.header import TOKEN_TYPES, TOKENS, BadFile, read_header
from tui.library.info import HEAD_NAMES, ModelInfo, Vocabulary

_ORDINARY_TYPES = (1, 6)  # GGUF's normal and byte tokens; the rest are added or padding
_MAX_EXTRA_TOKENS = 256
_MAX_EXTRA_FRACTION = 0.02
# Target size to the largest draft that tends to help, both in billions of active parameters.
_LARGEST_DRAFT = {1.5: 0.3, 7: 1.0, 14: 3.0, 32: 7.0, 70: 9.0}
_SIZE_TOLERANCE = 1.3
_ALWAYS_WORTH_TRYING = 0.5e9  # active parameters
_UNLIKELY = "unlikely to pay"
# These drop case, accents or white space. "none" is a file with no tokenizer.
_LOSSY_TOKENIZERS = ("bert", "t5", "none", "no_vocab", "")
OWN_HEAD = "The MTP head that was trained with the target, inside its file."


@dataclass(frozen=True)
class Verdict:
    model: ModelInfo
    compatible: bool
    reason: str
    brief: str = ""  # a word or two, for a narrow list
    speedup: float | None = None
    other_tokenizer: bool = False  # its guesses reach the target as text

    @property
    def worth_trying(self) -> bool:
        """Whether a race, or the key for the next draft, should include it.

        Nearly any model can draft through text, so the large ones among those are left out.
        """
        large = self.brief == _UNLIKELY and self.model.active_parameters > _ALWAYS_WORTH_TRYING
        return self.compatible and not (self.other_tokenizer and large)


def largest_useful_draft(target: ModelInfo) -> float:
    billions = target.active_parameters / 1e9
    return float(np.interp(billions, (0, *_LARGEST_DRAFT), (0, *_LARGEST_DRAFT.values()))) * 1e9


def is_larger(target: ModelInfo, draft: ModelInfo) -> bool:
    """Whether a guess would cost more than the target's own token. A head's never does."""
    more_parameters = draft.active_parameters > target.active_parameters * _SIZE_TOLERANCE
    return not draft.is_head and (draft.size_bytes > target.size_bytes or more_parameters)


def judge(target: ModelInfo, draft: ModelInfo, speedup: float | None = None) -> Verdict:
    """`speedup` is a measurement, which overrides the advice on size."""
    if not draft.can_draft:
        return Verdict(draft, False, f"It {draft.problem}.", draft.kind.replace("-", " "))
    if draft.feature_head:
        if why := feature_heads.mismatch(target, draft):
            reason = f"This {draft.head_label} doesn't fit the target: {why}."
            return Verdict(draft, False, reason, "other model")
    elif draft.is_head and (why := heads.mismatch(target, draft)):
        return Verdict(draft, False, f"It is another model's MTP head: {why}.", "other model")
    difference, other_tokenizer = _compare_tokenizers(target, draft)
    if other_tokenizer and (why := _why_not_through_text(target, draft)):
        return Verdict(
            draft, False, f"It has another tokenizer ({difference}), {why}.", "tokenizer"
        )
    if other_tokenizer:
        fit = "Another tokenizer, so its guesses are passed on as text."
    elif draft.is_head:
        fit = f"{draft.head_article.title()} {draft.head_label} that fits this target."
    else:
        fit = f"Same tokenizer{f', {difference}' if difference else ''}."
    usable = functools.partial(Verdict, draft, True, other_tokenizer=other_tokenizer)
    if speedup is not None:
        return usable(fit, speedup=speedup)
    if draft.is_head:
        return usable(fit)
    if is_larger(target, draft):
        return usable(f"{fit} It is larger than the target, so too large to pay.", _UNLIKELY)
    limit = largest_useful_draft(target)
    if draft.active_parameters > limit * _SIZE_TOLERANCE:
        advice = f"Probably too large to give a speed-up: aim for {text.parameters(limit)} or less."
        return usable(f"{fit} {advice}", _UNLIKELY)
    share = draft.active_parameters / max(target.active_parameters, 1)
    return usable(f"{fit} A good size, at {share:.0%} of the target.")


def shares_tokenizer(target: ModelInfo, draft: ModelInfo) -> bool:
    """Whether the draft's token ids can be used as the target's."""
    return not _compare_tokenizers(target, draft)[1]


def _compare_tokenizers(target: ModelInfo, draft: ModelInfo) -> tuple[str, bool]:
    return _compare(
        _VocabularyFile(target.vocabulary, target.path),
        _VocabularyFile(draft.vocabulary, draft.path),
    )


def _why_not_through_text(target: ModelInfo, draft: ModelInfo) -> str | None:
    """Why this draft's guesses can't be passed to the target as text, as a clause."""
    if draft.is_head:
        return "and a head must have its target's"
    for model in (draft, target):
        if model.vocabulary.scheme in _LOSSY_TOKENIZERS:
            return f"and {model.label}'s doesn't give text back as it was"
    return None


def require_compatible(target: ModelInfo, draft: ModelInfo) -> None:
    if not draft.can_draft:
        draft.require_usable()
    verdict = judge(target, draft)
    if not verdict.compatible:
        raise DeckError(
            f"{draft.name} can't draft for {target.name}: {verdict.reason[0].lower()}"
            f"{verdict.reason[1:-1]}. `draftdeck drafts` lists the ones that can."
        )


def candidates(
    target: ModelInfo, models: Iterable[ModelInfo], speedups: Mapping[str, float]
) -> list[Verdict]:
    """A verdict on every other model, best first. `speedups` is by model key."""

    def rank(verdict: Verdict) -> tuple[object, ...]:
        model = verdict.model
        expected = verdict.speedup or (0.99 if verdict.brief else 1.5 if model.is_head else 1.02)
        if verdict.other_tokenizer and not verdict.speedup:
            expected -= 0.01
        return (
            not verdict.compatible,
            verdict.speedup is None and model.size_bytes > target.size_bytes,
            -expected,
            model.kind != "chat",
            model.size_bytes,
            model.name,
        )

    # Ollama tags that share a file count as one draft.
    by_path = {model.path: model for model in sorted(models, key=lambda model: model.can_draft)}
    others = (model for path, model in by_path.items() if path != target.path)
    return sorted((judge(target, model, speedups.get(model.key)) for model in others), key=rank)


def head_file_for(target: ModelInfo, models: Iterable[ModelInfo]) -> ModelInfo | None:
    """A compatible head from the target's repository or folder.

    Prefers a file named after the target, then the best kind of head, and then the smallest.
    """
    near = (model for model in models if model.is_head and heads.same_origin(target, model))
    fitting = (head for head in near if judge(target, head).compatible)

    def rank(head: ModelInfo) -> tuple[bool, int, int, str]:
        is_named = heads.named_after(target.path, [head.path])
        return not is_named, [*HEAD_NAMES].index(head.head_kind), head.size_bytes, head.path

    return min(fitting, key=rank, default=None)


class _VocabularyFile:
    """A vocabulary and a file that has it.

    Equality ignores the path, so files with the same vocabulary share cached comparisons.
    """

    def __init__(self, vocabulary: Vocabulary, path: str) -> None:
        self.vocabulary = vocabulary
        self.path = path

    def __hash__(self) -> int:
        return hash(self.vocabulary)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _VocabularyFile) and self.vocabulary == other.vocabulary


def _read_tokens(tokens: _VocabularyFile) -> tuple[list[bytes], list[bool]]:
    metadata = read_header(Path(tokens.path), with_tokens=True).metadata
    texts, types = metadata.get(TOKENS), metadata.get(TOKEN_TYPES)
    if not isinstance(texts, list):
        raise BadFile("has no tokens")
    if not isinstance(types, list) or len(types) != len(texts):
        return texts, [True] * len(texts)
    return texts, [kind in _ORDINARY_TYPES for kind in types]


def _compare(target: _VocabularyFile, draft: _VocabularyFile) -> tuple[str, bool]:
    """How two vocabularies differ, and whether that rules the pair out."""
    of_target, of_draft = target.vocabulary, draft.vocabulary
    if of_target == of_draft:
        return "", False
    if of_target.scheme != of_draft.scheme:
        return f"it is of type {of_draft.scheme}, and the target's is {of_target.scheme}", True
    blocks = [a != b for a, b in zip(of_target.blocks, of_draft.blocks, strict=False)]
    if len(blocks) >= 8 and sum(blocks) > len(blocks) / 2:
        return f"its {of_draft.size:,} tokens are not the target's {of_target.size:,}", True
    try:
        return _compare_tokens(target, draft)
    except BadFile as error:
        return f"it can't be compared, since a file {error}", True


@functools.lru_cache(maxsize=4096)
def _compare_tokens(target: _VocabularyFile, draft: _VocabularyFile) -> tuple[str, bool]:
    (of_target, target_ordinary), (of_draft, draft_ordinary) = (
        _read_tokens(target),
        _read_tokens(draft),
    )
    shared = min(len(of_target), len(of_draft))
    differing = [index for index in range(shared) if of_target[index] != of_draft[index]]
    conflicts = sum(target_ordinary[index] and draft_ordinary[index] for index in differing)
    if conflicts or len(differing) > shared / 4:
        return f"{len(differing):,} of {shared:,} token ids stand for other text", True
    extra = sum((target_ordinary if len(of_target) > shared else draft_ordinary)[shared:])
    if extra > min(max(_MAX_EXTRA_TOKENS, _MAX_EXTRA_FRACTION * shared), shared):
        return f"one has {extra:,} ordinary tokens that the other lacks", True
    added = len(differing) + abs(len(of_target) - len(of_draft))
    return f"except for {text.counted(added, 'added or padding token')}", False
