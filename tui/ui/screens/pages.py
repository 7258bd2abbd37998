"""The text of a model's details and of a reply's statistics."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from tui.base import text
from tui.config import layers
from tui.library.info import ModelInfo
from tui.library.placement import Plan
from tui.message.stats import Stats
from tui.store.message import Details
from tui.ui.themes import Palette
from tui.ui.widgets.lines import bar, wrap

_POSITIONS_SHOWN = 10


def _field_rows(fields: Iterable[tuple[str, str]], width: int, palette: Palette) -> Iterator[Text]:
    for name, value in fields:
        for index, line in enumerate(wrap(Text(text.one_line(value)), width - 14) if value else ()):
            yield Text.assemble((f"{'' if index else name:14}", palette["muted"]), line)


def model_page(model: ModelInfo, plan: Plan | None, width: int, palette: Palette) -> Iterator[Text]:
    parameters = text.parameters(model.parameters) if model.parameters else ""
    if model.active_parameters < model.parameters:
        parameters += f", {text.parameters(model.active_parameters)} active"
    vocabulary, size = model.vocabulary, text.size(model.size_bytes)
    fields = {
        "problem": f"It {model.problem}." if model.problem else "",
        "kind": model.kind,
        "family": model.family,
        "parameters": parameters,
        "quantization": model.quantization,
        "size": f"{size} in {model.shards} files" if model.shards > 1 else size,
        "context": f"{model.context:,} tokens" if model.context else "",
        "tokenizer": f"{vocabulary.scheme}, {vocabulary.size:,} tokens" if vocabulary.size else "",
        "source": ", ".join(filter(None, (model.source, model.repo))),
        "path": model.path,
        "projector": model.projector.path if model.projector else "",
        "defaults": ", ".join(
            f"{default.key.rpartition('.')[2]} {layers.format_value(default.value)[:60]}"
            for default in model.defaults
        ),
    }
    if plan:
        needs = f"{text.size(plan.ram_needed)} of {text.size(plan.ram_free)} free"
        fields["RAM"] = f"{needs}, at a context of {plan.target.n_ctx:,}"
        fields["placement"] = str(plan.target)
    return _field_rows(fields.items(), width, palette)


def stats_page(details: Details, stats: Stats, width: int, palette: Palette) -> Iterator[Text]:
    def rate(name: str, verified: int, accepted: int) -> Text:
        share = accepted / verified
        drawn = bar([(share, "━", palette["draft"])], width - 36, palette["border"])
        return Text.assemble(f"{name:14}", drawn, f" {share:4.0%} {accepted:>6} of {verified}")

    cached = stats.prompt_tokens - stats.prompt_evaluated
    first = f"first token after {stats.seconds_to_first_token:.2f} s"
    fields = {
        "pair": f"{details.model}, draft: {details.draft}",
        "seed": "" if details.seed is None else str(details.seed),
        "reply": " · ".join(stats.summary()),
        "prompt": f"{stats.prompt_tokens} tokens, {cached} cached, {first}",
    }
    yield from _field_rows(fields.items(), width, palette)
    if stats.drafted:
        yield Text("\nAccepted, by drafter", palette["strong"])
        yield from (rate(source, *counts) for source, counts in stats.by_source.items())
        yield Text("\nAccepted, by position in the draft", palette["strong"])
        for position, counts in enumerate(stats.by_position[:_POSITIONS_SHOWN], 1):
            yield rate(f"position {position}", *counts)
