"""draftdeck ask"""

import sys
from typing import Any

import click

from tui import text
from tui.cli import options, output
from tui.errors import DeckError, UsageError


def _read_prompt(prompt: str) -> str:
    from tui.settings import MAX_MESSAGE_BYTES

    if prompt == "-":
        data = sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1) if sys.stdin else b""
        if len(data) > MAX_MESSAGE_BYTES:
            raise DeckError(
                f"The input is larger than the limit of {text.size(MAX_MESSAGE_BYTES)}."
            )
        prompt = text.decode(data).rstrip("\n")
    if not prompt.strip():
        raise UsageError("The prompt is empty.")
    return text.wellformed(prompt)


@click.command("ask")
@click.argument("prompt", metavar="PROMPT|-")
@options.model_options
@options.json_option
def command(prompt: str, as_json: bool, **values: Any) -> None:
    """Print one reply, and its statistics on stderr."""
    values = options.given(values)
    options.require_one_draft(values)
    message = _read_prompt(prompt)

    from tui.cli.headless import Headless
    from tui.engine.events import Reading, Round
    from tui.prompt.template import Turn
    from tui.runner import wording
    from tui.runner.reply import Request

    run = Headless(values)
    if "\ufffd" in message:
        run.warn("The prompt is not all valid UTF-8. Bad bytes were replaced.")

    def listen(event: Reading | Round) -> None:
        if isinstance(event, Reading):
            if event.total > 256:
                run.status.show("Reading the prompt", event.done / event.total)
        elif not as_json:
            run.status.clear()
            print(output.for_stdout("".join(t.text for t in event.tokens)), end="", flush=True)

    with run.running(run.draft(run.settings.draft)) as runner:
        reply = runner.reply(Request([Turn("user", message)], run.settings), listen).result()
        stats, draft = reply.stats, runner.pairing.draft
        if stats.stop_reason == "context_full":
            run.warn("The reply reached the end of the context. Raise it with -c.")
        if as_json:
            output.print_json(
                {
                    "text": reply.text,
                    "tokens": reply.tokens,
                    "prompt": reply.prompt.text,
                    "prompt_tokens": reply.prompt.tokens,
                    "stop_reason": stats.stop_reason,
                    "seed": reply.seed,
                    "model": run.target.path,
                    "draft": None if isinstance(draft, str) else draft.path,
                    "drafted": stats.drafted,
                    "accepted": stats.accepted,
                    "by_drafter": {
                        source: {"drafted": drafted, "accepted": accepted}
                        for source, (drafted, accepted) in stats.by_source.items()
                    },
                    "exact": stats.exact,
                    "kernels": runner.loaded_target().resident.loaded.kernels,
                    "estimated_speedup": stats.speedup,
                    "tokens_per_second": stats.tokens_per_second,
                    "seconds_to_first_token": stats.seconds_to_first_token,
                    "warnings": run.warnings,
                }
            )
        else:
            print(end="" if reply.text.endswith("\n") else "\n", flush=True)
            run.status.say(" · ".join([*wording.summary(stats), f"seed {reply.seed}"]))
        run.prepare_next_run(runner)
