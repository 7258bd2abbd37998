"""An agent's long session through the server, and how many tokens the model reads for it."""

import asyncio
import contextlib
import json
from dataclasses import dataclass, field
from typing import NamedTuple

import httpx2

from tests.support.actor import act
from tests.support.calls import SPECIAL
from tests.support.sessions import driving
from tui.decoding.caches.kv_cache import shared_prefix
from tui.engine.prompter import Prompter
from tui.selftest import tiny
from tui.server.guard import Access
from tui.server.listening import bind, serve

PATHS = ("/chat/completions", "/responses", "/messages")
STEPS, _TURN, _SUBAGENTS, _EDIT, _RESTART = 30, 8, (4, 20), 13, 26
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_FLAGS = {
    "load": {"ctx_size": 32_768},
    "prompt": {"thinking": True},
    "sampling": {"max_tokens": -1},
}


def _qwen(thought, text, name=None, arguments=None):
    members = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in (arguments or {}).items())
    call = f"<tool_call>\n<function={name}>\n{members}</function>\n</tool_call>"
    return f"{thought}\n</think>\n\n{call if name else text}"


def _gemma(thought, text, name=None, arguments=None):
    members = ",".join(f'{k}:<|"|>{v}<|"|>' for k, v in (arguments or {}).items())
    call = f"<|tool_call>call:{name}{{{members}}}<tool_call|>"
    return f"<|channel>thought\n{thought}\n<channel|>{call if name else text}"


def _harmony(thought, text, name=None, arguments=None):
    start = f"<|channel|>analysis<|message|>{thought}<|end|><|start|>assistant<|channel|>"
    call = f"commentary to=functions.{name} <|constrain|>json<|message|>{json.dumps(arguments)}"
    return start + (f"{call}<|call|>" if name else f"final<|message|>{text}<|return|>")


# How each family writes a reply, by the name of its template in llama.cpp.
FAMILIES = {"Qwen3.5-4B": _qwen, "google-gemma-4-31B-it": _gemma, "openai-gpt-oss-120b": _harmony}


def write_model(path, kind, template, family, tokenizer=None, context=32_768):
    """The family's markers are added to the `tokenizer`'s metadata, where it lacks them."""
    spelt = template + family("", "") + family("", "", "f", {"a": ""})
    names = [*SPECIAL.findall(spelt), *("<|tool>", "<|turn>", "<|channel>", "<|tool_call>")]
    names = [n for n in dict.fromkeys([*names, "<|tool_response>"]) if n in spelt]
    facts = tiny.tokenizer(tiny.vocabulary(), template) | (tokenizer or {})
    tokens, types = (facts[f"tokenizer.ggml.{key}"] for key in ("tokens", "token_type"))
    added = [name for name in names if name not in tokens]
    tokens += added
    types += [3 if "|" in name else 4 for name in added]
    return tiny.write(path, kind, tokens=tokens, context=context, quantized=True, metadata=facts)


@contextlib.asynccontextmanager
async def server(model, paths=None):
    """Gives its URL."""
    async with driving(paths=paths, target=str(model), draft="lookup", **_FLAGS) as user:
        address, listener = asyncio.get_running_loop().create_future(), bind("127.0.0.1", 0)
        serving = serve(user.session, listener, Access(), address.set_result, lambda _: None, None)
        task = asyncio.create_task(serving)
        try:
            yield await address
        finally:
            task.cancel()
            await asyncio.wait([task])


@dataclass
class _Conversation:
    path: str
    system: str
    has_tools: bool = True
    items: list = field(default_factory=list)
    length: int = 0  # of the last prompt and its reply
    in_loop: bool = False

    def say(self, text):
        self.items.append({"role": "user", "content": text})
        self.in_loop = False

    def body(self):
        tool = {"name": "read", "description": "Reads a file"}
        if self.path == "/messages":
            body, tool = (
                {"system": self.system, "messages": self.items},
                tool | {"input_schema": _SCHEMA},
            )
        elif self.path == "/responses":
            body = {"instructions": self.system, "input": self.items, "store": False}
            tool |= {"type": "function", "parameters": _SCHEMA}
        else:
            body = {"messages": [{"role": "system", "content": self.system}, *self.items]}
            tool = {"type": "function", "function": tool | {"parameters": _SCHEMA}}
        return body | ({"tools": [tool]} if self.has_tools else {})

    def take(self, answer, result):
        """Add the reply and its results. Gives the tokens read and written, and the calls."""
        usage = answer["usage"]
        if self.path == "/messages":
            ids = [block["id"] for block in answer["content"] if block["type"] == "tool_use"]
            self.items.append({"role": "assistant", "content": answer["content"]})
            blocks = [{"type": "tool_result", "tool_use_id": i, "content": result} for i in ids]
            self.items += [{"role": "user", "content": [block]} for block in blocks]
            return usage["input_tokens"], usage["output_tokens"], len(ids)
        if self.path == "/responses":
            ids = [item["call_id"] for item in answer["output"] if "call_id" in item]
            self.items += answer["output"]
            self.items += [
                {"type": "function_call_output", "call_id": i, "output": result} for i in ids
            ]
            read = usage["input_tokens"] - usage["input_tokens_details"]["cached_tokens"]
            return read, usage["output_tokens"], len(ids)
        self.items.append(message := answer["choices"][0]["message"])
        ids = [call["id"] for call in message.get("tool_calls") or ()]
        self.items += [{"role": "tool", "tool_call_id": i, "content": result} for i in ids]
        return answer["timings"]["prompt_n"], usage["completion_tokens"], len(ids)


class Reading(NamedTuple):
    label: str
    read: int
    new: int
    rewritten: int  # of the new ones: earlier tokens that the template has written differently


def _words(seed, count):
    return " ".join(f"w{(seed * 7919 + index * index) % 997}" for index in range(count))


async def run(monkeypatch, model, family, path, paths=None):
    """A `Reading` for each request but the first after the restart.

    In a tool loop, new tokens are those beyond the last prompt and its reply. After a user's
    message, they are those beyond the longest start that any earlier prompt had.
    """
    readings, prompts, replies, build = [], [], [], Prompter.prompt
    act(monkeypatch, lambda prompt: replies[-1])
    monkeypatch.setattr(Prompter, "prompt", lambda *a: prompts.append(p := build(*a)) or p)

    async def ask(label, chat, calls):
        seed = len(replies)
        call = ("read", {"path": f"f{seed}"}) if calls else ()
        replies.append(family(f"Step {seed}.", "Done.", *call))
        answer = await http.post(url + path, json=chat.body())
        read, written, called = chat.take(answer.raise_for_status().json(), _words(seed, 50))
        assert called == calls, answer.text
        *earlier, tokens = (prompt.tokens for prompt in prompts)
        known = max((shared_prefix(tokens, other) for other in earlier), default=0)
        new = len(tokens) - (chat.length if chat.in_loop else known)
        rewritten = min(max(chat.length - known, 0), new) if label == "turn" else 0
        readings.extend([] if label == "restart" else [Reading(label, read, new, rewritten)])
        chat.length, chat.in_loop = len(tokens) + written, True

    main, last_said = _Conversation(path, _words(1000, 300)), 0
    for steps in (range(_RESTART), range(_RESTART, STEPS)):
        prompts.clear()
        async with server(model, paths) as url, httpx2.AsyncClient(timeout=100) as http:
            for step in steps:
                label = "restart" if step == _RESTART else "step"
                if step == _EDIT:
                    del main.items[last_said:]
                if step == _EDIT or step % _TURN == 0:
                    label, last_said = "edit" if step == _EDIT else "turn", len(main.items)
                    main.say(f"{step}: {_words(step + 100, 12)}")
                await ask(label, main, calls=step % _TURN < _TURN - 1 and step < STEPS - 1)
                if step % _TURN in (0, 3):
                    title = _Conversation(path, "Write a title for this task.", has_tools=False)
                    title.say(_words(step + 200, 20))
                    await ask("title", title, calls=False)
                if step in _SUBAGENTS:
                    subagent = _Conversation(path, main.system)
                    subagent.say(f"Look into {_words(step + 300, 12)}")
                    for calls in (True, True, False):
                        await ask("subagent", subagent, calls)
    return readings


def ratio(readings):
    return sum(each.read for each in readings) / sum(each.new for each in readings)
