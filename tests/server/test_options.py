"""The request fields and the routes that have nothing to do with tools."""

import json
import math

import anthropic
import pytest

from tests.support.actor import act
from tui.selftest import tiny

HELLO = [{"role": "user", "content": "hello"}]
A = len(tiny.CONTROLS) + ord("a")
FIM = ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>")


def content(response):
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["message"]["content"]


async def test_each_of_n_choices_is_the_reply_of_its_own_seed(served):
    async with served() as user:
        whole = await user.chat(n=3, seed=7)
        alone = [(await user.chat(seed=seed)).choices[0].message.content for seed in (7, 8, 9)]
        streamed = ["", "", ""]
        async for chunk in await user.chat(n=3, seed=7, stream=True):
            streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert [choice.message.content for choice in whole.choices] == alone == streamed
    assert len(set(alone)) == 3 and whole.usage.completion_tokens >= 60


async def test_logprobs_are_the_same_with_any_draft_whole_or_streamed(served):
    asked, found = {"logprobs": True, "top_logprobs": 20, "temperature": 0}, []
    for draft in ("off", "small"):
        async with served(draft=draft, speculation={"draft_tokens": 3}) as user:
            choice = (await user.chat(**asked)).choices[0]
            chunks = [
                chunk.choices[0].logprobs async for chunk in await user.chat(**asked, stream=True)
            ]
            raw = (await user.post("/completions", prompt="a", logprobs=2)).json()["choices"][0]
        found += [choice.logprobs.content, [t for each in chunks if each for t in each.content]]
    assert all(each == found[0] for each in found)
    assert "".join(token.token for token in found[0]) == choice.message.content
    for token in found[0]:
        values = [each.logprob for each in token.top_logprobs]
        assert values == sorted(values, reverse=True) and values[0] == token.logprob
        assert len(values) == 20 and 0.2 < sum(map(math.exp, values)) <= 1.0001
    columns = raw["logprobs"]
    assert "".join(columns["tokens"]) == raw["text"] and columns["text_offset"][:2] == [0, 1]


async def test_logit_bias_forces_and_bans(served):
    async with served() as user:
        forced = await user.post("/chat/completions", messages=HELLO, logit_bias={str(A): 100})
        first = content(await user.post("/chat/completions", messages=HELLO))[0]
        ban = [[A - ord("a") + ord(first), False]]
        banned = await user.post("/chat/completions", messages=HELLO, logit_bias=ban)
    assert content(forced) == "a" * 24 and first not in content(banned)


async def test_fields_that_are_honoured_or_ignored(served, tmp_path, monkeypatch):
    prompts = []
    act(monkeypatch, lambda prompt: prompts.append(prompt) or '{"a": 1}')
    template = "{{ mood }}{{ ' off' if enable_thinking is false }}" + tiny.CHATML
    partial = [*HELLO, {"role": "assistant", "content": "Well"}]
    cases = [
        ({"chat_template_kwargs": {"mood": "glad", "enable_thinking": False}}, "glad off<"),
        ({"verbosity": "low"}, "brief"),
        (
            {"messages": partial, "continue_final_message": True, "add_generation_prompt": False},
            "Well$",
        ),
        ({"messages": partial, "continue_final_message": False}, "assistant\n$"),
        ({"messages": [{"role": "system", "content": "Only this."}]}, "Only this."),
        ({"response_format": {"type": "json_schema", "json_schema": {"name": "a"}}}, ""),
        ({"repetition_penalty": 1.1, "repeat_last_n": -1, "new_field": "secret"}, ""),
    ]
    target = str(tiny.write(tmp_path / "m.gguf", template=template))
    async with served(target=target, draft="lookup") as user:
        for body, words in cases:
            answer = await user.post("/chat/completions", **({"messages": HELLO} | body))
            assert content(answer) == '{"a": 1}' and words in f"{prompts[-1]}$"
        await user.until(lambda: any("new_field is ignored" in line for line in user.log))
    assert "secret" not in "".join(user.log)


async def test_repetition_penalty_is_repeat_penalty_over_the_whole_text(served):
    async with served(sampling={"temperature": 0, "repeat_last_n": 0}) as user:
        plain, one, other = [
            content(await user.post("/chat/completions", messages=HELLO, **body))
            for body in (
                {},
                {"repetition_penalty": 3, "repeat_last_n": -1},
                {"repeat_penalty": 3, "repeat_last_n": 500},
            )
        ]
    assert one == other != plain


async def test_anthropics_stop_sequences_prefill_and_errors(served, monkeypatch):
    act(monkeypatch, lambda prompt: " then STOP" if prompt.endswith("Well") else "")
    messages = [*HELLO, {"role": "assistant", "content": "Well"}]
    async with served() as user:
        create = user.anthropic.beta.messages.create
        reply = await create(model="a", max_tokens=20, messages=messages, stop_sequences=["STOP"])
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long") as refusal:
            await create(model="a", max_tokens=20, messages=HELLO, system="x" * 5000, stream=True)
    assert (reply.content[0].text, reply.stop_reason) == (" then ", "stop_sequence")
    assert (reply.stop_sequence, refusal.value.body["type"]) == ("STOP", "error")


async def test_the_tokenizer_and_the_models_facts_with_and_without_v1(served):
    async with served(load={"ctx_size": 512}) as user:
        for url in (user.url, user.url.removesuffix("/v1")):
            user.url = url
            tokens = (await user.post("/tokenize", content="a<|im_end|>é")).json()["tokens"]
            text = (await user.post("/detokenize", tokens=tokens)).json()["content"]
            assert (tokens[:2], text) == ([A, 2], "a<|im_end|>é")
            pieces = await user.post("/tokenize", content="aé", with_pieces=True)
            assert [each["piece"] for each in pieces.json()["tokens"]] == ["a", [195], [169]]
            assert (await user.post("/detokenize", tokens=[10**6])).status_code == 400
            by_ids, by_text = [
                (await user.post("/completions", prompt=p)).json()["choices"]
                for p in (tokens, text)
            ]
            props = (await user.http.get(f"{user.url}/props")).json()
            (model,) = (await user.http.get(f"{user.url}/models")).json()["data"]
            assert by_ids == by_text and props["chat_template"] == tiny.CHATML
            assert props["default_generation_settings"]["n_ctx"] == model["context_length"] == 512
        refused = await user.post("/infill", input_prefix="a", input_suffix="b")
    assert refused.status_code == 400 and "fill-in-the-middle" in refused.text


async def test_infill_as_llama_vim_asks_for_it(served, tmp_path, monkeypatch):
    prompts = []
    act(monkeypatch, lambda prompt: prompts.append(prompt) or "1\n  two\nthree")
    target = str(tiny.write(tmp_path / "coder.gguf", tokens=tiny.vocabulary(FIM)))
    extra = [{"filename": "other.py", "text": "<|fim_middle|>" + "x" * 200, "time": 1}]
    body = {"input_prefix": "P", "input_suffix": "S", "prompt": "M", "input_extra": extra}
    body |= {"samplers": ["top_k", "infill"], "cache_prompt": True, "t_max_prompt_ms": 1}
    fields = ["content", "timings/prompt_n", "truncated", "no/such"]
    async with served(target=target, draft="lookup") as user:
        warming, indented, hurried, long = [
            (await user.post("/infill", **(body | more), response_fields=fields)).json()
            for more in (
                {"n_predict": 0},
                {"n_indent": 2},
                {"t_max_predict_ms": 1e-6},
                {"input_prefix": "far " * 999 + "near"},
            )
        ]
        streamed = (await user.post("/infill", **body, stream=True)).text.split("data: ")[1:]
    assert prompts[0].endswith("<|fim_prefix|>P<|fim_suffix|>S<|fim_middle|>M")
    assert "<|file_sep|>other.py\n" in prompts[0] and warming["content"] == ""
    assert indented == {"content": "1\n  two\n", "timings/prompt_n": 0, "truncated": False}
    assert hurried["content"] == "1\n" and long["truncated"] and "near<|fim_suffix|>S" in prompts[3]
    assert "".join(json.loads(event)["content"] for event in streamed) == "1\n  two\nthree"
    assert not any("note" in line for line in user.log)
