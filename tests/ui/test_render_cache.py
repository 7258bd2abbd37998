"""A widget's lines are kept between frames, and never shown when they are out of date."""

from tui.ui.widgets.render_cache import RenderCache


def rendered(user):
    return [list(line) for line in user.app.screen._compositor.render_strips()]


async def test_what_is_kept_is_what_would_be_rendered(models, start):
    async with start(target="big") as user:
        steps = (
            lambda: user.say("hello"),
            lambda: user.enter("/library"),
            lambda: user.press("down"),
            lambda: user.pilot.resize_terminal(90, 24),
            lambda: user.press("escape"),
            lambda: user.pilot.resize_terminal(130, 36),
            lambda: user.enter("/theme light"),
        )
        for step in steps:
            before = rendered(user)
            await step()
            await user.until(lambda before=before: rendered(user) != before)
            await user.rest()
            kept = rendered(user)
            for widget in user.app.main.walk_children(RenderCache, with_self=True):
                widget._last_render = None
            assert kept == rendered(user)


async def test_a_reply_does_not_render_the_library_again(models, start, monkeypatch):
    async with start(target="big") as user:
        await user.say("hello")
        crops, pane = [], user.app.main.library
        render = pane.render_uncached
        monkeypatch.setattr(
            pane, "render_uncached", lambda crop: crops.append(crop) or render(crop)
        )
        await user.say("again")
        assert len(user.messages) == 4 and not crops
        pane.set_titles("Other")
        await user.until("Other")
        assert crops
