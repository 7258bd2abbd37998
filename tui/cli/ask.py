"""draftdeck ask"""

import contextlib
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from tui.base import text
from tui.base.errors import DeckError, UsageError
from tui.cli import options, output, streams

if TYPE_CHECKING:
    from tui.cli.headless import Headless
    from tui.cli.reply_printer import PrintOptions
    from tui.engine.loan import Loan
    from tui.message.parts import Part, Parts
    from tui.session.snapshot import LeftOut

_NAMES_SHOWN = 10
_Chat = int | Literal["last", "new"] | None  # where the turn is stored


def _always_reads_input() -> bool:
    from tui.store import documents
    from tui.store.paths import Paths

    return bool(documents.read_config(Paths.find().config).get("always_read_stdin"))


def _read_input() -> str:
    from tui.message import documents

    data = streams.read_input()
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
                f"-f takes files. To add a program's output, pipe it in: {streams.DASH_USAGE}"
            )
        self._paths = paths
        self.words: Parts = ()
        self.files: list[Part] = []
        self.from_folders: list[str] = []
        self.left_out: list[LeftOut] = []
        if paths:
            self.read_files(can_see=True)

    def read_files(self, can_see: bool) -> None:
        from tui.session.chat.attachments import Attacher

        attacher = Attacher(can_see)
        self.files = [file for path in self._paths for file in attacher.at(str(path))]
        self.from_folders, self.left_out = attacher.from_folders, attacher.left_out

    @property
    def has_report(self) -> bool:
        return bool(self.from_folders or self.left_out)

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


def _chosen_chat(resume: bool, chat_id: int | None, new_chat: bool) -> _Chat:
    if resume + new_chat + (chat_id is not None) > 1:
        raise UsageError("Give only one of --continue, --chat and --new-chat.")
    return "last" if resume else "new" if new_chat else chat_id


@click.command("ask")
@click.argument("words", metavar="[PROMPT]... [-]", nargs=-1)
@click.option(
    "-p",
    "--prompt",
    "prompts",
    cls=options.Advanced,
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
    adds_input = may_add_input and _always_reads_input()
    words += ("-",) if adds_input else ()
    warnings: list[str] = []
    prompt = _Prompt(paths)
    prompt.words = _words(words, [] if adds_input else warnings)
    if not (message := prompt.message):
        raise UsageError("The prompt is empty.")
    streams.require_stdout()

    from tui.cli.reply_printer import PrintOptions
    from tui.engine import loan as loans
    from tui.message import parts
    from tui.store.paths import Paths

    stored = chat == "last", chat if isinstance(chat, int) else None
    flags = options.flags_layer(values)
    loan = loans.find(Paths.find().data, flags, values["profile"], *stored)
    status = output.Status(quiet)
    if any("\ufffd" in part.text for part in message):
        warnings.append("The prompt is not all valid text. Bad bytes were replaced.")
    for warning in warnings:
        status.warn(warning)
    leaves_input, lender = _dash_index(words) is None, loan.pid if loan else None
    chosen = PrintOptions(code, as_json, show_reasoning, leaves_input, lender)
    has_tools = values["allowed_tools"] or values["mcp_files"] or values["tools_servers"]
    is_plain = not (has_tools or prompt.has_report or parts.images(message))
    with contextlib.closing(loan) if loan else contextlib.nullcontext():
        if loan and chat is None and is_plain:
            _answer_with_no_session(loan, message, status, chosen)
        else:
            from tui.cli.headless import Headless

            headless = Headless(values, flags, status, loan, *stored)
            headless.session.preferences.change({"load.parallel": 1})  # each slot has its states
            headless.run(lambda: _answer(headless, prompt, chat, chosen))


def _answer_with_no_session(
    loan: "Loan", message: "Parts", status: output.Status, chosen: "PrintOptions"
) -> None:
    """Importing a session would take several times as long as the first token."""
    from tui.cli.reply_printer import ReplyPrinter
    from tui.engine.loan import Stop
    from tui.engine.request import Request
    from tui.message.parts import Turn

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        loan.send(Stop())

    loan.send(Request([Turn("user", message)], loan.settings))
    printer = ReplyPrinter(status, loan.settings, chosen)
    before = signal.signal(signal.SIGINT, interrupt)
    try:
        for notice in loan.notices:
            status.warn(notice)
        printer.warn_of_unread_input()
        printer.finish(loan.reply(printer.listen, status.warn), lambda: loan.pairing)
    finally:
        was_interrupted = signal.signal(signal.SIGINT, before) is not interrupt
        status.clear()
    if was_interrupted:
        raise KeyboardInterrupt


async def _tell_of_files(headless: "Headless", prompt: _Prompt) -> None:
    from tui.message import parts
    from tui.session.chat import folders

    taken, left_out = prompt.from_folders, prompt.left_out
    if scans := [each for each in left_out if each.reason == folders.SCANNED]:
        headless.warn(f"Left out: {folders.listed(scans, _NAMES_SHOWN)}.")
    if taken and not headless.status.quiet:
        (tokens,) = await headless.session.token_counter.count_texts([parts.content(prompt.files)])
        names = folders.some(taken, _NAMES_SHOWN)
        headless.status.say(f"Takes {text.counted(len(taken), 'file')}, {tokens:,} tokens: {names}")
        if others := [each for each in left_out if each.reason != folders.SCANNED]:
            headless.status.say(f"Leaves out {folders.listed(others, _NAMES_SHOWN)}")


async def _answer(
    headless: "Headless", prompt: _Prompt, chat: _Chat, chosen: "PrintOptions"
) -> None:
    from tui.cli.reply_printer import ReplyPrinter
    from tui.library import projectors
    from tui.message import parts
    from tui.session.chat import attachments

    printer = ReplyPrinter(headless.status, headless.settings, chosen)
    if chat not in (None, "new"):  # before the slow load, in case there is no such chat
        await headless.open_chat(chat if isinstance(chat, int) else None)
    target = await headless.find_target()
    if parts.images(prompt.message) and not attachments.can_see(target, headless.settings.load):
        prompt.read_files(can_see=False)
    if images := parts.images(message := prompt.message):
        attachments.check_image_count(len(images))
        projectors.require(target, headless.settings.load)
        message = attachments.decoded(message)
    await headless.start_tools()
    await headless.load(target, await headless.find_draft(target, headless.settings.draft))
    await _tell_of_files(headless, prompt)
    printer.warn_of_unread_input()
    answer = headless.complete if chat is None else headless.continue_chat
    reply = await answer(message, printer.listen)
    stored_in = None if chat is None else await headless.chat_id()
    printer.finish(reply, lambda: headless.session.snapshot.pairing, stored_in, headless.tools_used)
    await headless.prepare_next_run()
