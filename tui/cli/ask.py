"""draftdeck ask"""

import sys
from typing import TYPE_CHECKING, Any

import click

from tui import text
from tui.cli import options, output, streams
from tui.errors import DeckError, UsageError
from tui.settings import MAX_MESSAGE_BYTES

if TYPE_CHECKING:
    from tui.cli.headless import Headless
    from tui.runner.events import Pairing
    from tui.runner.reply import Reply

_LONG_PROMPT = 256


def _read_prompt(prompt: str) -> str:
    if prompt == "-":
        data = sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1)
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
    streams.require_stdout()

    from tui.cli.headless import Headless

    headless = Headless(values)
    if "\ufffd" in message:
        headless.warn("The prompt is not all valid text. Bad bytes were replaced.")
    headless.run(lambda: _answer(headless, message, as_json))


async def _answer(headless: "Headless", message: str, as_json: bool) -> None:
    from tui.engine.events import Reading, Round
    from tui.prompt.template import Turn

    status = headless.status

    def listen(event: Reading | Round) -> None:
        if isinstance(event, Reading):
            if event.total > _LONG_PROMPT:
                status.show("Reading the prompt", event.done / event.total)
        elif not as_json:
            status.clear()
            print(output.for_stdout("".join(t.text for t in event.tokens)), end="", flush=True)

    target = await headless.find_target()
    await headless.load(target, await headless.find_draft(target, headless.settings.draft))
    reply = await headless.complete([Turn("user", message)], listen)
    if reply.stats.stop_reason == "context_full":
        headless.warn("The reply reached the end of the context. Raise it with -c.")
    if as_json:
        output.print_json(_report(reply, headless.session.snapshot.pairing, headless.warnings))
    else:
        print(end="" if reply.text.endswith("\n") else "\n", flush=True)
        status.say(" · ".join([*reply.stats.summary(), f"seed {reply.seed}"]))
    await headless.prepare_next_run()


def _report(reply: "Reply", pairing: "Pairing", warnings: list[str]) -> dict[str, object]:
    from tui.runner.draft import has_weights

    assert pairing.target
    stats, draft = reply.stats, pairing.draft
    return {
        "text": reply.text,
        "tokens": reply.tokens,
        "prompt": reply.prompt.text,
        "prompt_tokens": reply.prompt.tokens,
        "stop_reason": stats.stop_reason,
        "seed": reply.seed,
        "model": pairing.target.model.path,
        "draft": draft.setting if has_weights(draft) else None,
        "drafted": stats.drafted,
        "accepted": stats.accepted,
        "by_drafter": {
            source: {"drafted": drafted, "accepted": accepted}
            for source, (drafted, accepted) in stats.by_source.items()
        },
        "exact": stats.exact,
        "kernels": pairing.target.kernels,
        "estimated_speedup": stats.speedup,
        "tokens_per_second": stats.tokens_per_second,
        "seconds_to_first_token": stats.seconds_to_first_token,
        "warnings": warnings,
    }
