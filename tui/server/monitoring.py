"""/metrics and /slots under llama-server's names, and lines of progress. None holds any text."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from tui.engine.draft import OFF
from tui.engine.events import Pairing
from tui.server.errors import HttpError, Json, json_response
from tui.session.client_replies import ClientReply
from tui.session.serving import ClientRequests
from tui.session.snapshot import Serving

if TYPE_CHECKING:
    from prometheus_client.core import Metric

FIRST_PROGRESS_SECONDS, PROGRESS_SECONDS = 2.0, 5.0
_PARAMS = (
    *("temperature", "top_k", "top_p", "min_p", "max_tokens", "repeat_last_n"),
    *("repeat_penalty", "presence_penalty", "frequency_penalty"),
)


def _serving(requests: ClientRequests) -> Serving:
    if serving := requests.serving:
        return serving
    raise HttpError("The server is stopping.", 503)


def _ratio(amount: float, per: float) -> float:
    return amount / per if per else 0.0


class _Collector:
    def __init__(self, serving: Serving) -> None:
        self._serving = serving

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        serving, totals = self._serving, self._serving.totals
        stats, read, seconds = totals.stats, totals.prompt_evaluated, totals.prefill_seconds
        verified = stats.by_position[0][0] if stats.by_position else 0
        for name, meaning, count in (
            ("prompt_tokens", "Prompt tokens that were prefilled", read),
            ("prompt_tokens_cached", "Prompt tokens from the cache", totals.prompt_cached),
            ("prompt_seconds", "Time of the prefills", seconds),
            ("tokens_predicted", "Tokens written", stats.tokens),
            ("tokens_predicted_seconds", "Time of the writing", sum(stats.seconds)),
            ("n_decode", "Passes of a target", serving.passes),
            ("spec_decode_num_draft_tokens", "Draft tokens verified", stats.drafted),
            ("spec_decode_num_accepted_tokens", "Draft tokens accepted", stats.accepted),
            ("spec_decode_num_drafts", "Drafts verified", verified),
        ):
            yield CounterMetricFamily(f"llamacpp:{name}", meaning, count)
        busy_slots = _ratio(serving.sequences_in_passes, serving.passes)
        for name, meaning, value in (
            ("n_tokens_max", "The most tokens of a prompt and its reply", totals.most_context_used),
            ("prompt_tokens_seconds", "Mean speed of the prefills", _ratio(read, seconds)),
            ("predicted_tokens_seconds", "Mean speed of the writing", stats.tokens_per_second),
            ("requests_processing", "Replies in progress", len(serving.replies)),
            ("requests_deferred", "Requests that wait", serving.waiting),
            ("n_busy_slots_per_decode", "Mean number of sequences in a pass", busy_slots),
        ):
            yield GaugeMetricFamily(f"llamacpp:{name}", meaning, value)
        by_position = CounterMetricFamily(
            "llamacpp:spec_decode_num_accepted_tokens_per_pos",
            "Draft tokens accepted, by their position in the draft",
            labels=["position"],
        )
        for position, (_, accepted) in enumerate(stats.by_position):
            by_position.add_metric([str(position)], accepted)
        yield by_position


async def metrics(requests: ClientRequests, _: Request) -> Response:
    from prometheus_client import exposition  # which would slow every server's start

    page = exposition.generate_latest(_Collector(_serving(requests)))
    return Response(page, media_type=exposition.CONTENT_TYPE_PLAIN_0_0_4)


def _slot(number: int, reply: ClientReply | None, main: Pairing) -> Json:
    pairing = reply.pairing if reply else main
    slot = {
        "id": number,
        "n_ctx": pairing.target.n_ctx if pairing.target else 0,
        "speculative": pairing.draft != OFF,
        "is_processing": reply is not None,
    }
    if reply is None:
        return slot
    limit = reply.sampling.max_tokens
    remaining = limit - reply.tokens if limit >= 0 else -1
    return slot | {
        "id_task": reply.number,
        "n_prompt_tokens": reply.context_used,
        "n_prompt_tokens_processed": reply.prefill.done,
        "n_prompt_tokens_cache": reply.prefill.cached,
        "params": {name: getattr(reply.sampling, name) for name in _PARAMS} | {"n_predict": limit},
        "next_token": [{"has_next_token": True, "n_remain": remaining, "n_decoded": reply.tokens}],
    }


async def slots(requests: ClientRequests, request: Request) -> Response:
    """As many as the main model has, and more while other models' replies need them."""
    requests.require_model()
    main = requests.models.pairing
    busy = {reply.slot: reply for reply in _serving(requests).replies}
    numbers = sorted({*range(main.slots), *busy})
    if request.query_params.get("fail_on_no_slot") and len(busy) >= main.slots:
        raise HttpError("No slot is free.", 503)
    return json_response([_slot(number, busy.get(number), main) for number in numbers])


def _progress_line(reply: ClientReply) -> str:
    done, total, speed = reply.prefill.done, reply.prefill.total, reply.prefill_speed
    line = f"request {reply.number}: {done} of {total} prompt tokens read"
    if not speed:
        return line
    return f"{line} ({done / total:.0%}) at {speed:.0f} tok/s, {(total - done) / speed:.0f} s left"


async def log_prefills(requests: ClientRequests, write: Callable[[str], None]) -> None:
    """Whole lines, which read the same on a terminal and in a file. Runs until cancelled."""
    due: dict[float, float] = {}  # the time of each prefill's next line, by its start
    while True:
        await asyncio.sleep(FIRST_PROGRESS_SECONDS / 4)
        reading = [reply for reply in _serving(requests).replies if not reply.stats]
        due = {r.began: due.get(r.began, r.began + FIRST_PROGRESS_SECONDS) for r in reading}
        for reply in reading:
            if (now := time.monotonic()) >= due[reply.began]:
                due[reply.began] = now + PROGRESS_SECONDS
                write(_progress_line(reply))
