import asyncio
import logging
import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support.sessions import ENDLESS, passes_held
from tui.server.guard import Access

SECRET = "rhubarb"


async def metrics(user):
    page = await user.http.get(user.url[:-3] + "/metrics")
    assert page.headers["content-type"].startswith("text/plain; version=0.0.4")
    return {
        sample.name.removeprefix("llamacpp:") + sample.labels.get("position", ""): sample.value
        for family in text_string_to_metric_families(page.text)
        for sample in family.samples
    }


async def test_the_metrics_add_up_the_replies_timings(served):
    async with served() as user:
        assert not any((await metrics(user)).values())
        prompts = ("abc " * 20, "abc " * 30)
        answers = [await user.post("/completions", prompt=p, temperature=0) for p in prompts]
        found = await metrics(user)
    for name, timing in {
        "prompt_tokens_total": "prompt_n",
        "prompt_tokens_cached_total": "cache_n",
        "tokens_predicted_total": "predicted_n",
        "spec_decode_num_draft_tokens_total": "draft_n",
        "spec_decode_num_accepted_tokens_total": "draft_n_accepted",
    }.items():
        assert found[name] == sum(answer.json()["timings"][timing] for answer in answers)
    assert found["prompt_tokens_cached_total"] and found["tokens_predicted_total"] == 48
    assert found["n_tokens_max"] == answers[1].json()["usage"]["total_tokens"]
    by_position = sum(value for name, value in found.items() if "per_pos" in name)
    assert by_position == found["spec_decode_num_accepted_tokens_total"]
    assert found["n_decode_total"] >= 48 - by_position - len(prompts)  # a last token may be a guess
    assert found["n_busy_slots_per_decode"] == 1
    assert found["requests_processing"] == found["requests_deferred"] == 0


async def test_slots_show_a_reply_without_its_text_and_a_stopped_one_is_counted(served):
    async with served(**ENDLESS | {"load": {"ctx_size": 200_000, "parallel": 1}}) as user:
        url, body = user.url + "/slots", {"prompt": SECRET, "stop": SECRET, "max_tokens": 99_000}
        asking = [asyncio.create_task(user.post("/completions", **body)) for _ in range(2)]
        await user.until(lambda: user.now.serving.stats and user.now.serving.requests == 2)
        page, found = await user.http.get(url), await metrics(user)
        assert (await user.http.get(url + "?fail_on_no_slot=1")).status_code == 503
        for task in asking:
            task.cancel()
        await user.until(lambda: not user.now.serving.requests)
        (idle,), after = (await user.http.get(url)).json(), await metrics(user)
    (slot,) = page.json()
    (written,) = slot["next_token"]
    assert slot["is_processing"] and SECRET not in page.text
    assert written["n_remain"] == 99_000 - written["n_decoded"]
    assert slot["n_prompt_tokens"] == slot["n_prompt_tokens_processed"] + written["n_decoded"]
    assert found["requests_processing"] == found["requests_deferred"] == 1
    assert idle == {"id": 0, "n_ctx": slot["n_ctx"], "speculative": True, "is_processing": False}
    assert after["tokens_predicted_total"] >= written["n_decoded"] > 0


async def test_the_new_routes_need_the_key(served):
    async with served(Access("key")) as user:
        for path in ("/metrics", "/slots"):
            assert (await user.http.get(user.url + path)).status_code == 401
            assert (await user.http.get(user.url + path, headers={"x-api-key": "key"})).is_success


async def test_a_long_prefill_is_reported_as_it_goes(served, monkeypatch, caplog):
    monkeypatch.setattr("tui.server.monitoring.FIRST_PROGRESS_SECONDS", 0.02)
    monkeypatch.setattr("tui.server.monitoring.PROGRESS_SECONDS", 0.02)
    caplog.set_level(logging.INFO, "draftdeck.server")
    line = re.compile(r"request 1: (\d+) of 2800 prompt tokens read \(\d+%\) at \d+ tok/s, \d+ s")
    async with served(draft="off", load={"ctx_size": 4096}) as user:
        with passes_held(after=1):
            asking = asyncio.create_task(user.post("/completions", prompt=SECRET * 400))
            await user.until(lambda: len(line.findall("\n".join(user.log))) > 1)
            (reply,) = user.now.serving.replies
        await asking
    assert 0 < int(line.search("\n".join(user.log))[1]) == reply.prefill.done < 2800
    assert line.search(caplog.text) and SECRET not in caplog.text + "".join(user.log)
