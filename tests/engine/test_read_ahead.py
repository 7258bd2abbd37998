"""Prefilling while the user types, and prefixes that outlast the process."""

import contextlib
import threading

import pytest

from tests.support.runs import on_core, on_target, running, settings, setup_of
from tui.config.settings import Speculation
from tui.decoding.events import PrefillProgress
from tui.engine.disk_cache import MIN_PREFIX
from tui.engine.request import Request
from tui.message.parts import Turn
from tui.selftest import tiny
from tui.store import caches

PASTE = "The harbour was quiet that night, and the boats lay still. " * 6
each_kind = pytest.mark.parametrize("kind", ["dense", "sliding", "hybrid", "delta"])


def request(*texts):
    turns = [Turn.of(("user", "assistant")[index % 2], text) for index, text in enumerate(texts)]
    return Request(turns, settings(), chat_key="chat")


def read_ahead(runner, *texts, report=lambda progress: None):
    def listen(event):
        if isinstance(event, PrefillProgress):
            report(event)

    return runner.read_ahead(request(*texts), listen)


def send(runner, *texts):
    return runner.generate(request(*texts), lambda event: None).result()


@each_kind
def test_it_leaves_little_to_prefill_and_changes_no_reply(home, tmp_path, kind):
    target = tiny.write(tmp_path / "m.gguf", kind, quantized=True, context=2048)
    with running(home, target) as runner:
        first = send(runner, PASTE)
        chat, message = (PASTE, first.text), f"{PASTE}So what happened next?"
        plain = send(runner, *chat, message)
    with running(home, target) as runner:
        assert send(runner, PASTE).text == first.text
        for typed in (PASTE, f"{PASTE}Why was it so", f"{PASTE}So", message[:-3]):
            read_ahead(runner, *chat, typed).result()
        ahead = send(runner, *chat, message)
        edited = send(runner, *chat, "Something else.")
    assert ahead.tokens == plain.tokens
    assert ahead.stats.prompt_evaluated < 50 < len(PASTE) < plain.stats.prompt_evaluated
    assert edited.stats.prompt_evaluated < 50


@pytest.mark.parametrize("draft", ["small", "foreign"])
def test_the_draft_reads_ahead_too(home, models, draft):
    with running(home, models["big"], models[draft], Speculation(draft_tokens=2)) as runner:
        read_ahead(runner, PASTE).result()
        assert on_core(runner, lambda core: setup_of(core).drafters[-1].prefill_seconds(None)) == 0
        assert send(runner, PASTE).stats.by_source["draft"][0] > 0


def test_it_gives_way_to_a_job_and_a_later_one_keeps_what_was_read(home, models):
    reached, go_on = threading.Event(), threading.Event()

    def hold(progress):
        if progress.done:
            reached.set()
            go_on.wait(60)

    with running(home, models["big"]) as runner:
        first = read_ahead(runner, PASTE, report=hold)
        reached.wait(60)
        waiting, job = read_ahead(runner, PASTE), runner.submit(lambda e, _: len(e.target.cache))
        go_on.set()
        assert 0 < job.result() < len(PASTE) / 2
        assert first.result().stats.stop_reason == "cancelled" and waiting.token.is_cancelled()
        seen = []
        read_ahead(runner, PASTE, report=seen.append).result()
        assert seen[0].cached == job.result() and seen[-1].done == seen[-1].total > 250


def test_with_exact_it_stays_away_where_it_could_change_the_rounding(home, models):
    with running(
        home, models["big"], speculation=Speculation(exact=True), kernels="stock"
    ) as runner:
        read_ahead(runner, PASTE).result()
        assert on_target(runner, lambda target: len(target.cache)) == 0


@each_kind
def test_a_file_that_is_asked_about_twice_is_not_prefilled_again(home, cli, tmp_path, kind):
    target = tiny.write(tmp_path / "m.gguf", kind, quantized=True, context=4096)
    (notes := tmp_path / "notes.txt").write_text(PASTE * 5)

    def ask(question):
        return cli(
            "ask", "-m", target, "-t", 1, "-n", 20, "-s", 1, "--json", "-f", notes, question
        ).json

    once = ask("Where?")
    assert not list(home.caches.folder.glob("*.state"))
    twice, again = ask("When was that, and why?"), ask("Where?")
    assert twice["prompt_evaluated"] > 1500 and again["prompt_evaluated"] < 200
    assert again["text"] == once["text"]
    (state,) = home.caches.folder.glob("*.state")
    state.write_bytes(state.read_bytes()[:-9])
    assert ask("Where?")["text"] == once["text"]
    home.paths.config.write_text("chat_cache_mb = 0")
    with contextlib.suppress(FileNotFoundError):
        state.unlink()
    assert ask("Where?")["prompt_evaluated"] > 1500 and not state.exists()


@pytest.mark.parametrize("suffix", ["record", "state"])
@pytest.mark.parametrize("place", [0.0, 0.02, 0.5, 0.9])
def test_a_damaged_saved_cache_changes_no_reply(home, cli, tmp_path, suffix, place):
    target = tiny.write(tmp_path / "m.gguf", "recurrent", context=4096)
    flags = ("ask", "-m", target, "-t", 1, "-n", 20, "-s", 1, "--json", PASTE * 4)
    first, _ = cli(*flags).json, cli(*flags).json
    assert cli(*flags).json["prompt_evaluated"] < 200
    (path,) = home.caches.folder.glob(f"*.{suffix}")
    with path.open("r+b") as saved:
        saved.seek(int(place * path.stat().st_size))
        saved.write(b"\x42" * 64)
    again = cli(*flags).json
    assert (again["text"], again["prompt_evaluated"]) == (first["text"], first["prompt_evaluated"])


@each_kind
def test_a_saved_prefix_has_only_what_was_sent_twice(home, cli, tmp_path, kind):
    target = tiny.write(tmp_path / "m.gguf", kind, quantized=True, context=4096)
    for question in ("Where?", "My secret. " * 30):
        cli("ask", "-m", target, "-t", 1, "-n", 20, PASTE * 4 + question)
    (path,) = home.caches.folder.glob("*.record")
    assert MIN_PREFIX < len(caches._decode(path.read_bytes()).tokens) < len(PASTE * 4) + 20
