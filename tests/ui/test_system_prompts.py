def system(user):
    return user.now.requested.settings.system


async def test_a_prompt_is_written_saved_and_outlasts_a_change_of_model(home, models, start):
    async with start((80, 24), target="big") as user:
        await user.enter("/prompts")
        await user.until(r"● none +in use")
        await user.press("down", "enter", *"Say arr.", "enter", *"a/b", "enter")
        await user.until("can't be a system prompt's name")
        await user.press(*"pirate", "enter")
        await user.until("system: pirate")
        assert "unsaved" not in user.screen and home.system_prompts.load("pirate") == "Say arr."
        await user.say("/model small")
        await user.say("hello")
        assert user.now.chat.system == "Say arr."
    async with start((80, 24), resume=True) as user:
        await user.until("system: pirate")


async def test_prompts_are_picked_edited_renamed_and_deleted(home, models, start):
    for name in ("coder", "twin"):
        home.system_prompts.save(name, "Write code.", replace=False)
    async with start(target="big") as user:
        await user.say("/prompts TWIN")
        await user.until("system: twin")
        await user.enter("/prompts")
        await user.until(r"● twin +Write code\. +in use")
        await user.press("ctrl+e", *" Well.", "enter")
        await user.until(r"● twin +Write code\. Well\.")
        await user.press("ctrl+r", *"good", "enter")
        await user.until("● good")
        await user.press("ctrl+d", "y")
        await user.until("● Save this one")
        assert home.system_prompts.names() == ["coder"] and system(user) == "Write code. Well."
        await user.press("escape")
        await user.until('system: "Write code. W…"')
        await user.enter("/prompts")
        await user.press("enter", *"coder", "enter")
        await user.until("already a system prompt named coder")
        await user.press("y")
        await user.until("system: coder")
        await user.enter("/prompts")
        await user.press(*"none", "enter")
        await user.until(lambda: system(user) is None)


async def test_a_name_given_as_text_is_pointed_out(home, models, start):
    home.system_prompts.save("pirate", "Say arr.", replace=False)
    async with start(target="big") as user:
        await user.say("/system pirate")
        await user.notice("/prompts pirate uses the saved one")
