from msgspec.structs import replace

from tests.support import checkpoint, odd_models, ollama
from tui.base import text
from tui.hub.starters import Source, starters
from tui.monitor.readings import Memory
from tui.selftest import tiny, wired_features, wired_mtp


async def in_use(user, label):
    await user.until(lambda: user.now.pairing.draft.label == label)
    await user.until(rf"● ≈?{label}")


async def test_drafts_cycle_and_come_back_with_their_target(home, models, start):
    tiny.write(home.paths.models / "words.gguf", family="bert", quantized=True)
    tiny.write(models["foreign"], tokens=tiny.foreign_vocabulary(), quantized=True)
    async with start() as user:
        await user.press("enter")
        await in_use(user, "lookup only")
        await user.until(r"(?s)3   ≈foreign.*✗ words +embedding")
        for key, label in [
            ("f9", "small"),
            ("f9", "foreign"),
            ("ctrl+t", "off"),
            ("f8", "foreign"),
        ]:
            await user.press(key)
            await in_use(user, label)
        await user.press("f3", "0")
        await in_use(user, "off")
        await user.press("end", "enter")
        await user.notice("embedding model")
        await user.press("f4")
        await user.say("/draft small")
        await user.enter("/model foreign")
        await user.until("Drafts for foreign")
        await in_use(user, "lookup only")
        await user.rest()
        await user.enter("/model big")
        await in_use(user, "small")
        await user.rest()
    async with start(target="big") as user:
        await in_use(user, "small")
    async with start() as user:
        await in_use(user, "small")
        await user.enter("/unload")
        await user.until(lambda: user.now.pairing.target is None)


async def test_cycling_keeps_a_draft_from_elsewhere_and_passes_a_broken_one(
    home, models, start, tmp_path
):
    models["foreign"].unlink()
    elsewhere = models["small"].rename(tmp_path / "small.gguf")
    tiny.write(home.paths.models / "hollow.gguf", quantized=True, metadata=odd_models.FAILS_LATE)
    async with start(target="big", draft=str(elsewhere)) as user:
        await user.until(r"(?s)2   hollow.*3 ● small")
        await user.press("f8")
        await user.notice("draft is not used")
        await in_use(user, "small")
        for label in ("off", "lookup only", "small"):
            await user.press("f9")
            await in_use(user, label)


async def test_a_race_leaves_its_results_and_says_which_draft_failed(home, models, start):
    tiny.write(home.paths.models / "hollow.gguf", quantized=True, metadata=odd_models.FAILS_LATE)
    async with start(target="big") as user:
        digits = user.now.library.choices
        await user.press("f6")
        await user.until("Esc close")
        await user.until(r"✗ hollow Q8_0.*\n.*llama.cpp can't load hollow")
        await user.until("same text")
        choice = user.now.race.advice or user.now.pairing.draft
        await user.press("enter")
        await in_use(user, choice.label)
        assert user.now.library.choices == digits
        await user.until(r"hollow Q8_0 +failed")
        await user.until(r"(?s)speed-up, raced on code.*small Q8_0 +\d\.\d\d×")
        await user.press("f6", "w", *"story", "enter")
        await user.until("Race on story")
        await user.press("escape")
        await user.say("still working")
        assert len(user.messages) == 2


async def test_a_built_in_mtp_head_is_a_draft_like_any_other(home, start):
    wired_mtp.write(home.paths.models, "inside")
    async with start(target="otter", speculation={"draft_tokens": 3}) as user:
        await in_use(user, "MTP head")
        await user.until(r"2 ● MTP head")
        await user.until(r"━ draft +2\d\dK")
        await user.say("hello")
        await user.until(r"(?s)accepted +100%.*100% accepted|100% accepted.*accepted +100%")
        for label in ("off", "lookup only", "MTP head"):
            await user.press("f9")
            await in_use(user, label)
        await user.say("/save p")
    assert home.profiles.load("p")["draft"] == "head"


async def test_a_dflash_head_is_listed_and_is_its_targets_draft(home, start):
    wired_features.write(home.paths.models, "dflash")
    async with start(target="otter", speculation={"draft_tokens": 3}) as user:
        await in_use(user, "dflash otter")
        await user.until("DFlash head")
        await user.say("hello")
        await user.until("100% accepted")


async def test_profiles(home, models, start):
    async with start(target="big", draft="small") as user:
        await user.press("ctrl+g", *"top_k", "enter", *"x", "enter")
        await user.until("sampling.top_k must be")
        await user.press("7", "enter", "escape")
        await user.say("/set ctx_size 512")
        await user.until("0/512")
        await user.press("ctrl+s", *"work", "enter")
        await user.notice("Saved the profile work")
        await user.say("/draft off")
        await user.enter("/save plain")
        await user.until("Chat · plain")
        await user.press("ctrl+o", "down", "ctrl+f")
        await user.until("work +default")
        await user.press("ctrl+r", *"job", "enter")
        await user.until("job +default")
        await user.press("enter")
        await in_use(user, "small")
        await user.press("ctrl+o", "down", "ctrl+d", "y")
        await user.until(lambda: home.profiles.names() == ["job"])
    models["big"].rename(home.paths.models / "moved")
    (home.paths.models / "sub").mkdir()
    (home.paths.models / "moved").rename(home.paths.models / "sub/big.gguf")
    async with start() as user:
        await in_use(user, "small")
        assert (user.now.requested.profile, user.now.requested.settings.sampling.top_k) == (
            "job",
            7,
        )
        assert user.now.pairing.target.n_ctx == 512


async def test_the_library_filters_sorts_rescans_and_explains(home, models, start):
    async with start() as user:
        rows = user.app.main.library.rows
        (home.paths.models / "a.gguf").touch()
        await user.press("r")
        await user.until(r"✗ a +damaged")
        await user.press("s")
        assert rows.items[0].name == "foreign"
        await user.press("slash", *"q8 sm", "enter")
        await user.until(lambda: [model.name for model in rows.items] == ["small"])
        await user.until("Plan for small: all on CPU")
        await user.press("i")
        await user.until("gpt2, 263 tokens")
        await user.press("escape", "d")
        await user.notice("won't delete it")
        await user.press("escape")
        assert len(rows.items) == 4


async def test_the_first_run_fetches_a_pair_with_one_key(hub, start, monkeypatch):
    smallest = min(starters(), key=lambda pair: pair.download)
    monkeypatch.setattr("tui.ui.screens.first_run.best_fit", lambda *_: smallest)
    for source in (smallest.target, smallest.draft):
        hub.repos[source.sources[-1].split(":")[0]] = checkpoint.repository()
    async with start(size=(80, 24)) as user:
        await user.until("Welcome to draftdeck")
        await user.press("enter")
        await user.until("SmolLM2 1.7B · draft: SmolLM2 135M")
        await user.say("hello")
        assert len(user.messages) == 2


async def test_a_starter_that_is_larger_than_listed_asks_first(hub, start, monkeypatch):
    source = Source(1e-5, ("org/gone-GGUF:Q8_0", "org/weights:Q8_0"))
    starter = replace(starters()[0], target=source)
    monkeypatch.setattr("tui.ui.screens.first_run.starters", lambda: (starter,))
    monkeypatch.setattr("tui.ui.screens.first_run.best_fit", lambda *_: starter)
    hub.repos["org/weights"] = checkpoint.repository()
    size = text.size(len(hub.repos["org/weights"]["model.safetensors"]))
    async with start() as user:
        await user.until("Welcome to draftdeck")
        await user.press("enter")
        await user.until(rf"is {size} to download, not 10K(.|\n)*safetensors")
        assert not hub.downloads
        await user.press("y")
        await user.until(lambda: user.now.pairing.target)


async def test_search_fetch_cancel_resume_and_delete(hub, models, start, tmp_path):
    data = tiny.write(tmp_path / "x.gguf").read_bytes()
    hub.repos["org/zebra-GGUF"], hub.pause = {"zebra-Q4_0.gguf": data}, 0.2
    async with start() as user:
        await user.press("h", *"zeb")
        await user.until("7 downloads")
        await user.press("enter")
        await user.until("Q4_0 .* fits")
        await user.press("enter")
        await user.until(r"Downloading: .*K/s")
        await user.press("escape")
        await user.rest()
        hub.pause = 0
        await user.until("zebra +unfinished")
        await user.press("f2", "end", "enter")
        await user.until(lambda: sum(m.usable for m in user.app.main.library.rows.items) == 4)
        assert hub.downloads[-1][1] > 0
        await user.press("f2", "end", "d", "y")
        await user.until(lambda: len(user.now.library.models) == 3)


async def test_a_suggested_draft_is_fetched_and_raced_with_one_key(hub, models, start, monkeypatch):
    hub.repos["org/kin"] = {"kin-Q8_0.gguf": models["small"].read_bytes()}
    models["small"].unlink()
    for module in ("session.models.draft_switcher", "ui.panes.drafts"):
        monkeypatch.setattr(f"tui.{module}.suggest_draft", lambda _: Source(0.1, ("org/kin",)))
    async with start(target="big") as user:
        await user.until("No good draft")
        await user.press("f3", "g")
        await user.until(r"(?s)Race on.*kin")
        await user.press("escape")
        await in_use(user, "kin")


async def test_short_memory_offers_a_smaller_context(models, start, monkeypatch):
    monkeypatch.setattr(
        "tui.session.models.target_switcher.read_memory", lambda: Memory(0, 8 << 20)
    )
    async with start() as user:
        await user.press("enter")
        await user.until("Use a smaller context of 1024")
        await user.pilot.pause(0.6)
        await user.press("s")
        await user.until("0/1,024")


async def test_a_failed_load_leaves_a_usable_app(home, models, start):
    tiny.write(home.paths.models / "hollow.gguf", metadata=odd_models.FAILS_LATE)
    async with start(target="hollow") as user:
        await user.until("can't load hollow.gguf")
        await user.enter("anyone?")
        assert user.composer.text == "anyone?"
        await user.press("f2", "home", "enter")
        await in_use(user, "lookup only")
        await user.say("")
        assert len(user.messages) == 2


async def test_the_settings_say_where_each_value_comes_from(home, start):
    names = {"temp": 0.6, "top_k": 20, "top_p": 0.7, "min_p": 0.2, "penalty_last_n": 9}
    defaults = {f"general.sampling.{name}": value for name, value in names.items()}
    tiny.write(home.paths.models / "otter.gguf", metadata=defaults)
    home.paths.config.write_text("[sampling]\ntop_k = 5\ntop_p = 0.5\nmin_p = 0.5")
    home.profiles.save("p", {"target": "otter", "sampling": {"top_p": 0.4, "min_p": 0.4}}, None)
    async with start(profile="p", sampling={"min_p": 0.3}) as user:
        await user.until("otter · draft")
        user.session.set("sampling.repeat_last_n", 7)
        await user.press("ctrl+g")
        for row in (
            *("temperature +0.6  model", "top_k +5  config", "top_p +0.4  profile"),
            *("min_p .* 0.3  flag", "repeat_penalty +1.0  default", "last_n .* 7  set here"),
        ):
            await user.until(row)


async def test_an_ollama_name_keeps_its_defaults_from_run_to_run(home, models, start):
    ollama.create("rook:1b", models["big"])
    ollama.create("pirate:latest", models["big"], system="Arr.")
    async with start(target="rook:1b") as user:
        await user.until("rook:1b · draft")
        user.app.perform("model", "pirate")
        await user.until("pirate:latest · draft")
    async with start() as user:
        await user.until("pirate:latest · draft")
        assert user.now.requested.settings.system == "Arr."


async def test_enter_on_a_blob_that_only_ollama_can_load_looks_for_its_gguf(hub, start, tmp_path):
    ollama.create("rook:latest", tiny.write(tmp_path / "m.gguf", family="gptoss"))
    hub.repos["org/rook-GGUF"] = {}
    async with start() as user:
        await user.press("escape")
        await user.until("rook:latest +can't load")
        await user.press("f2", "enter")
        await user.until("org/rook-GGUF +7 downloads")


async def test_a_folder_is_added_on_the_first_run_and_remembered_until_forgotten(start, tmp_path):
    tiny.write(tmp_path / "my models/deep/otter.gguf")
    async with start() as user:
        await user.until("Welcome to draftdeck")
        await user.press("a")
        await user.until("Add a folder")
        await user.paste(str(tmp_path / "my models"))
        await user.press("enter")
        await user.notice("with 1 model")
    async with start() as user:
        await user.until("otter")
        user.app.perform("folder", str(tmp_path / "none"))
        await user.notice("no such file or directory")
        await user.press("f2", "a")
        await user.until("Folders of models")
        await user.press("down", "ctrl+d")
        await user.until(lambda: not user.now.library.models)


async def test_a_starter_comes_with_its_mtp_head(hub, start, monkeypatch, tmp_path):
    gemma = next(pair for pair in starters() if pair.name.startswith("Gemma"))
    monkeypatch.setattr("tui.ui.screens.first_run.best_fit", lambda *_: gemma)
    model, head = (path.read_bytes() for path in wired_mtp.write(tmp_path, "assistant"))
    repo, tag = gemma.target.sources[0].split(":")
    hub.repos[repo] = {f"gem-{tag}.gguf": model, "mtp-gem.gguf": head}
    async with start(size=(80, 24)) as user:
        await user.until("Welcome to draftdeck")
        await user.press("enter")
        await user.until("gem · draft: mtp gem")
