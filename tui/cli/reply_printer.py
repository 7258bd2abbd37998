"""What `ask` prints: the reply as it streams, and then its warnings and statistics."""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from tui.base import text
from tui.cli import output, streams
from tui.config.settings import Settings
from tui.decoding.events import PrefillProgress, Round
from tui.engine.request import Reply, ReplyEvent
from tui.message import deltas, parts

if TYPE_CHECKING:
    from tui.engine.events import Pairing
    from tui.session.events import ToolUsed

_LONG_PROMPT = 256
_UNREAD_INPUT_WARNING = (
    f"Input is waiting, and is not read. To add it, end with a dash: {streams.DASH_USAGE}. "
    "With always_read_stdin = true in the config, it is always added."
)


class PrintOptions(NamedTuple):
    code: bool
    as_json: bool
    show_reasoning: bool | None  # None if neither flag was given
    leaves_input: bool  # stdin isn't read, as a script's `while read` needs
    lender: int | None  # the PID of the instance whose model writes the reply


class ReplyPrinter:
    def __init__(self, status: output.Status, settings: Settings, chosen: PrintOptions) -> None:
        self._status, self._chosen = status, chosen
        self._has_schema = bool(settings.sampling.json_schema)
        self._with_reasoning = chosen.show_reasoning
        if chosen.show_reasoning is None:  # a program that reads a schema's reply expects JSON
            is_for_person = sys.stdout.isatty() and not chosen.as_json
            self._with_reasoning = not self._has_schema or is_for_person

    def listen(self, event: ReplyEvent) -> None:
        status, chosen = self._status, self._chosen
        if isinstance(event, PrefillProgress) and event.total > _LONG_PROMPT:
            status.show("Prefilling the prompt", event.done / event.total)
        elif isinstance(event, Round) and not (chosen.as_json or chosen.code):
            text_of = deltas.content if self._with_reasoning else deltas.answer
            new_text = text_of(d for d in event.deltas if not isinstance(d, deltas.CallDelta))
            if event.stats.stop_reason and parts.calls(event.parts) and parts.answer(event.parts):
                new_text += "\n"  # before the reply that follows the calls
            if new_text:
                status.clear()
                print(output.for_stdout(new_text), end="", flush=True)
            elif not self._with_reasoning and event.parts and not parts.answer(event.parts):
                status.show("Reasoning", detail=text.counted(event.stats.tokens, "token"))

    def warn_of_unread_input(self) -> None:
        is_new = _UNREAD_INPUT_WARNING not in self._status.warnings
        if self._chosen.leaves_input and is_new and streams.input_is_waiting():
            self._status.warn(_UNREAD_INPUT_WARNING)

    def _warn_of_ending(self, reply: Reply) -> None:
        warn, reason = self._status.warn, reply.stats.stop_reason
        if reason == "context_full":
            warn("The reply reached the end of the context. Raise it with -c.")
        if parts.reasoning(reply.parts) and not parts.answer(reply.parts) and reason != "cancelled":
            warn(
                "The reply ended before its answer began. Raise -n, or try --reasoning-budget or "
                "--no-think."
            )
        elif self._has_schema and reason != "end":
            warn("The reply was cut short, so it may not fit the schema.")
        elif self._chosen.code and reply.stats.is_cut_short:
            warn("The reply was cut short, so its code may be incomplete. Raise -n.")

    def finish(
        self,
        reply: Reply,
        pairing: Callable[[], "Pairing"],
        stored_in: int | None = None,
        tools_used: "Sequence[ToolUsed]" = (),
    ) -> None:
        status, chosen = self._status, self._chosen
        self.warn_of_unread_input()  # a slow program may have written only now
        self._warn_of_ending(reply)
        answer, reasoning = parts.answer(reply.parts), parts.reasoning(reply.parts)
        shown = reply.text if self._with_reasoning else answer
        code = self._code(answer) if chosen.code else ""
        if chosen.as_json:
            kept = reasoning.text if reasoning and chosen.show_reasoning is not False else None
            report = {"text": shown, "answer": answer, "reasoning": kept}
            details = _report(reply, pairing(), status.warnings)
            details |= {"chat": stored_in, "tool_calls": list(map(_tool_report, tools_used))}
            details["lender"] = chosen.lender
            output.print_json(report | details | ({"code": code} if chosen.code else {}))
        else:
            status.clear()
            ending = "" if (code or shown).endswith("\n") else "\n"
            print(output.for_stdout(code), end=ending, flush=True)
            if not status.quiet:
                chat = [f"chat {stored_in}"] if stored_in else []
                lent = [f"lent by {chosen.lender}"] if chosen.lender else []
                status.say(" · ".join([*reply.stats.summary(), *chat, *lent, f"seed {reply.seed}"]))

    def _code(self, answer: str) -> str:
        """The answer's code blocks, or all of it, since models often leave out the fence."""
        from tui.ui.markdown.document import code_blocks

        if blocks := [block.code for block in code_blocks(answer) if block.fenced]:
            return "\n".join(blocks)
        self._status.warn("The reply has no code block, so all of it is printed.")
        return answer


def _tool_report(used: "ToolUsed") -> dict[str, object]:
    from tui.prompt.history import arguments_of

    call, result = used.call, used.result
    return {
        "name": call.name,
        "arguments": arguments_of(call),
        "result": result.text,
        "failed": result.failed,
    }


def _report(reply: Reply, pairing: "Pairing", warnings: list[str]) -> dict[str, object]:
    from tui.engine.draft import has_weights

    assert pairing.target
    stats, draft = reply.stats, pairing.draft
    return {
        "tokens": reply.tokens,
        "prompt": reply.prompt.text,
        "prompt_tokens": [max(token, -1) for token in reply.prompt.tokens],  # -1 in an image
        "prompt_evaluated": stats.prompt_evaluated,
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
