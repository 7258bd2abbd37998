"""draftdeck ask"""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from tui.base import text
from tui.base.errors import DeckError, UsageError
from tui.cli import options, output, streams
from tui.config.settings import MAX_MESSAGE_BYTES

if TYPE_CHECKING:
    from tui.cli.headless import Headless
    from tui.engine.events import Pairing
    from tui.engine.request import Reply, ReplyEvent
    from tui.message.parts import Parts
    from tui.session.events import ToolUsed

_LONG_PROMPT = 256
_NAMES_SHOWN = 10
_DASH_USAGE = 'ask "PROMPT" -'
_UNREAD_INPUT_WARNING = (
    f"Input is waiting, and is not read. To add it, end with a dash: {_DASH_USAGE}. "
    "With always_read_stdin = true in the config, it is always added."
)


@dataclass(frozen=True)
class _Options:
    chat: int | Literal["last", "new"] | None  # where the turn is stored
    quiet: bool
    code: bool
    as_json: bool
    show_reasoning: bool | None  # None if neither flag was given
    leaves_input: bool  # stdin isn't read, as a script's `while read` needs


def _read_input() -> str:
    from tui.message import documents

    data = sys.stdin.buffer.read(MAX_MESSAGE_BYTES + 1)
    if len(data) > MAX_MESSAGE_BYTES:
        raise DeckError(f"The input is larger than the limit of {text.size(MAX_MESSAGE_BYTES)}.")
    if not documents.is_document("", data):
        return text.decode(data).rstrip("\n")
    if (document := documents.read("The input", data)).scans:
        raise DeckError("The input is a PDF with scanned pages. Save it, and attach it with -f.")
    return document.text


def _dash_index(words: tuple[str, ...]) -> int | None:
    """The index of the dash that stands for stdin. A dash between two words is just text."""
    return next((at for at in (len(words) - 1, 0) if words and words[at] == "-"), None)


class _Prompt:
    """The files and then the words. A model that can't see gets a PDF without its scans."""

    def __init__(self, paths: tuple[Path, ...]) -> None:
        if any(str(p) == "-" or str(p).startswith(("/dev/fd/", "/proc/self/")) for p in paths):
            raise UsageError(
                f"-f takes files. To add a program's output, pipe it in: {_DASH_USAGE}"
            )
        self._paths = paths
        self.words: Parts = ()
        self.read_files(can_see=True)

    def read_files(self, can_see: bool) -> None:
        from tui.session.chat.attachments import Attacher

        self.attacher = Attacher(can_see)
        self.files = [file for path in self._paths for file in self.attacher.at(str(path))]

    @property
    def message(self) -> "Parts":
        from tui.message import parts

        message: list[parts.Part] = [*self.files]
        for part in self.words:
            needs_gap = message and not isinstance(message[-1], parts.Image)
            message += (parts.Text("\n\n"), part) if needs_gap else (part,)
        return tuple(message)


def _words(words: tuple[str, ...], warnings: list[str]) -> "Parts":
    """With stdin in place of a leading or trailing dash."""
    from tui.message import parts

    dash = _dash_index(words)
    typed = parts.Text(text.wellformed(" ".join(w for at, w in enumerate(words) if at != dash)))
    added: list[parts.Part] = [typed]
    if dash is not None:
        piped = (parts.Paste if len(words) > 1 else parts.Text)(_read_input())
        added.insert(min(dash, 1), piped)
        if len(words) > 1 and not piped.text.strip():
            warnings.append("The input is empty.")
    return tuple(part for part in added if part.text.strip())


def _chosen_chat(
    resume: bool, chat_id: int | None, new_chat: bool
) -> int | Literal["last", "new"] | None:
    if resume + new_chat + (chat_id is not None) > 1:
        raise UsageError("Give only one of --continue, --chat and --new-chat.")
    return "last" if resume else "new" if new_chat else chat_id


@click.command("ask")
@click.argument("words", metavar="[PROMPT]... [-]", nargs=-1)
@click.option(
    "-p",
    "--prompt",
    "prompts",
    metavar="TEXT",
    multiple=True,
    help="The prompt, as llama.cpp takes it.",
)
@click.option(
    *("-f", "--file", "paths"),
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    multiple=True,
    help="Attach a text, PDF or Word file, an image or a folder. FILE:40-90 takes those lines, "
    "or a PDF's pages. May repeat.",
)
@click.option(
    "--continue", "resume", is_flag=True, help="Carry on the last chat, and store the turn."
)
@click.option("--chat", "chat_id", type=int, metavar="ID", help="Carry on that stored chat.")
@click.option("--new-chat", is_flag=True, help="Store the turn as a new chat.")
@click.option("-q", "--quiet", is_flag=True, help="Leave out the statistics.")
@click.option("--code", is_flag=True, help="Print only the reply's code blocks.")
@click.option(
    "--show-reasoning/--hide-reasoning",
    default=None,
    help="Print the model's reasoning before its answer, or keep it off stdout. It is printed "
    "by default, unless a JSON schema's reply goes to a pipe or a file.",
)
@options.model_options
@options.tool_options
@options.json_option
def command(
    words: tuple[str, ...],
    prompts: tuple[str, ...],
    paths: tuple[Path, ...],
    chat_id: int | None,
    new_chat: bool,
    quiet: bool,
    code: bool,
    show_reasoning: bool | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Print one reply, and its statistics on stderr.

    A dash stands for the input. With no prompt, piped input is the prompt.
    """
    outer = click.get_current_context().find_root().params
    chat_id = outer["chat_id"] if chat_id is None else chat_id
    chat = _chosen_chat(values["resume"] or outer["resume"], chat_id, new_chat)
    values = options.given(values)
    options.require_one_draft(values)
    words = (*prompts, *words)
    if not words and not sys.stdin.isatty():
        words = ("-",)
    may_add_input = _dash_index(words) is None and not sys.stdin.isatty()
    adds_input = may_add_input and options.open_home().config.always_read_stdin
    words += ("-",) if adds_input else ()
    warnings: list[str] = []
    prompt = _Prompt(paths)
    prompt.words = _words(words, [] if adds_input else warnings)
    if not (message := prompt.message):
        raise UsageError("The prompt is empty.")
    streams.require_stdout()

    from tui.cli.headless import Headless

    headless = Headless(
        {"load.parallel": 1} | values,
        quiet,
        chat == "last",
        chat if isinstance(chat, int) else None,
    )
    if any("\ufffd" in part.text for part in message):
        warnings.append("The prompt is not all valid text. Bad bytes were replaced.")
    for warning in warnings:
        headless.warn(warning)
    chosen = _Options(chat, quiet, code, as_json, show_reasoning, _dash_index(words) is None)
    headless.run(lambda: _answer(headless, prompt, chosen))


async def _tell_of_files(headless: "Headless", prompt: _Prompt, quiet: bool) -> None:
    from tui.message import parts
    from tui.session.chat import folders

    taken, left_out = prompt.attacher.from_folders, prompt.attacher.left_out
    if scans := [each for each in left_out if each.reason == folders.SCANNED]:
        headless.warn(f"Left out: {folders.listed(scans, _NAMES_SHOWN)}.")
    if taken and not quiet:
        (tokens,) = await headless.session.token_counter.count_texts([parts.content(prompt.files)])
        names = folders.some(taken, _NAMES_SHOWN)
        headless.status.say(f"Takes {text.counted(len(taken), 'file')}, {tokens:,} tokens: {names}")
        if others := [each for each in left_out if each.reason != folders.SCANNED]:
            headless.status.say(f"Leaves out {folders.listed(others, _NAMES_SHOWN)}")


async def _answer(headless: "Headless", prompt: _Prompt, chosen: _Options) -> None:
    from tui.decoding.events import PrefillProgress, Round
    from tui.library import projectors
    from tui.message import deltas, parts
    from tui.session.chat import attachments

    status, streamed = headless.status, not (chosen.as_json or chosen.code)
    has_schema = bool(headless.settings.sampling.json_schema)
    with_reasoning = chosen.show_reasoning
    if with_reasoning is None:  # a program that reads a schema's reply expects JSON alone
        with_reasoning = not has_schema or (sys.stdout.isatty() and not chosen.as_json)
    text_of = deltas.content if with_reasoning else deltas.answer

    def listen(event: "ReplyEvent") -> None:
        if isinstance(event, PrefillProgress) and event.total > _LONG_PROMPT:
            status.show("Prefilling the prompt", event.done / event.total)
        elif isinstance(event, Round) and streamed:
            new_text = text_of(d for d in event.deltas if not isinstance(d, deltas.CallDelta))
            if event.stats.stop_reason and parts.calls(event.parts) and parts.answer(event.parts):
                new_text += "\n"  # before the reply that follows the calls
            if new_text:
                status.clear()
                print(output.for_stdout(new_text), end="", flush=True)
            elif not with_reasoning and event.parts and not parts.answer(event.parts):
                status.show("Reasoning", detail=text.counted(event.stats.tokens, "token"))

    def warn_of_unread_input() -> None:
        if (
            chosen.leaves_input
            and _UNREAD_INPUT_WARNING not in headless.warnings
            and streams.input_is_waiting()
        ):
            headless.warn(_UNREAD_INPUT_WARNING)

    if chosen.chat not in (None, "new"):  # before the slow load, in case there is no such chat
        await headless.open_chat(chosen.chat if isinstance(chosen.chat, int) else None)
    target = await headless.find_target()
    if parts.images(prompt.message) and not attachments.can_see(target, headless.settings.load):
        prompt.read_files(can_see=False)
    if images := parts.images(message := prompt.message):
        attachments.check_image_count(len(images))
        projectors.require(target, headless.settings.load)
        message = attachments.decoded(message)
    await headless.start_tools()
    await headless.load(target, await headless.find_draft(target, headless.settings.draft))
    await _tell_of_files(headless, prompt, chosen.quiet)
    warn_of_unread_input()
    if chosen.chat is not None:
        reply = await headless.continue_chat(message, listen)
    else:
        reply = await headless.complete(message, listen)
    warn_of_unread_input()  # a slow program may have written only now
    answer, reasoning = parts.answer(reply.parts), parts.reasoning(reply.parts)
    if reply.stats.stop_reason == "context_full":
        headless.warn("The reply reached the end of the context. Raise it with -c.")
    if reasoning and not answer and reply.stats.stop_reason != "cancelled":
        headless.warn(
            "The reply ended before its answer began. Raise -n, or try --reasoning-budget or "
            "--no-think."
        )
    elif has_schema and reply.stats.stop_reason != "end":
        headless.warn("The reply was cut short, so it may not fit the schema.")
    elif chosen.code and reply.stats.is_cut_short:
        headless.warn("The reply was cut short, so its code may be incomplete. Raise -n.")
    stored_in = None if chosen.chat is None else await headless.chat_id()
    shown = reply.text if with_reasoning else answer
    code = _code(answer, headless) if chosen.code else ""
    if chosen.as_json:
        kept = reasoning.text if reasoning and chosen.show_reasoning is not False else None
        report = {"text": shown, "answer": answer, "reasoning": kept}
        details = _report(reply, headless.session.snapshot.pairing, headless.warnings)
        details["chat"] = stored_in
        details["tool_calls"] = list(map(_tool_report, headless.tools_used))
        output.print_json(report | details | ({"code": code} if chosen.code else {}))
    else:
        status.clear()
        ending = "" if (code or shown).endswith("\n") else "\n"
        print(output.for_stdout(code), end=ending, flush=True)
        if not chosen.quiet:
            chat = [f"chat {stored_in}"] if stored_in else []
            status.say(" · ".join([*reply.stats.summary(), *chat, f"seed {reply.seed}"]))
    await headless.prepare_next_run()


def _code(answer: str, headless: "Headless") -> str:
    """The answer's code blocks, or all of it, since models often leave out the fence."""
    from tui.ui.markdown.document import code_blocks

    if blocks := [block.code for block in code_blocks(answer) if block.fenced]:
        return "\n".join(blocks)
    headless.warn("The reply has no code block, so all of it is printed.")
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


def _report(reply: "Reply", pairing: "Pairing", warnings: list[str]) -> dict[str, object]:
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
