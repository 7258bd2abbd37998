import asyncio

import pytest

from tui.session.tasks import LatestTask, SessionTasks


async def test_a_task_starts_only_when_all_before_it_have_ended():
    latest, order, unwound = LatestTask(SessionTasks(print, lambda: None)), [], asyncio.Event()

    async def slow_to_stop():
        try:
            await asyncio.Event().wait()
        finally:
            await unwound.wait()
            order.append("first ended")

    async def last():
        order.append("last began")

    for steps in (slow_to_stop, slow_to_stop, last):
        task = latest.run(steps)
        for _ in range(10):
            await asyncio.sleep(0)
    unwound.set()
    await task
    assert order == ["first ended", "last began"]


@pytest.mark.parametrize(
    ("saturated", "cost", "pause"),
    [(False, 0.05, 1 / 8), (True, 0.002, 1 / 3), (True, 0.008, 0.4), (True, 0.05, 1 / 2)],
)
async def test_frames_come_less_often_while_every_core_is_busy(monkeypatch, saturated, cost, pause):
    pauses, loop = [], asyncio.get_running_loop()
    monkeypatch.setattr(loop, "call_later", lambda seconds, _: pauses.append(seconds))
    monkeypatch.setattr("time.thread_time", lambda: cost)
    tasks = SessionTasks(lambda event: None, lambda: None)
    tasks.start()
    tasks.cpu_saturated = saturated
    tasks.next_frame()
    await asyncio.sleep(0)
    assert pauses == [pytest.approx(pause)]
