"""Profiles and settings."""

import functools
import re

from tui import files, layers, settings, text
from tui.errors import DeckError
from tui.settings import Field
from tui.ui.actions.base import Actions, background
from tui.ui.screens.dialog import Prompt, Question
from tui.ui.screens.picker import Choice, Picker

FIELDS = settings.PROFILE_FIELDS
_KEYS = {"ctrl+f": "default", "ctrl+r": "rename", "ctrl+d": "delete"}


class Configuring(Actions):
    async def do_save(self, name: str) -> None:
        workspace, profiles = self.workspace, self.home.profiles
        usual = workspace.profile or re.sub(r"[^\w.]+", "-", self.target().label.lower())[:60]
        asked = Prompt(
            "Save a profile", "A name for this pair and its settings.", usual.strip("-.")
        )
        self.target()
        name = (name or await self.app.ask(asked) or "").strip()
        if not name:
            return
        same = name == workspace.profile
        if not same and files.exists(profiles.path(name)):
            question = Question("Save a profile", f"{name} exists already.", {"y": "Replace it"})
            if not await self.app.ask(question):
                return
        layer, loaded = workspace.layer, workspace.saved if same else None
        await background(lambda: profiles.save(name, layer, loaded))
        workspace.profile, workspace.saved = name, layer
        await self.app.loading.remember()
        self.app.tell(f"Saved the profile {name}.")

    def _profiles(self) -> list[Choice]:
        default = self.home.state.read().default_profile
        choices = []
        for listed in self.home.profiles.listing():
            marks = {"in use": self.workspace.profile, "default": default}
            note = ", ".join(mark for mark, name in marks.items() if name == listed.name)
            names = {key: listed.layer.get(key, settings.LOOKUP) for key in ("target", "draft")}
            pair = "\n".join(f"{key}: {name.rpartition('/')[2]}" for key, name in names.items())
            if listed.problem:
                choices.append(Choice(listed.name, listed.name, "broken", listed.problem, "error"))
            else:
                choices.append(Choice(listed.name, listed.name, note, pair))
        return choices

    async def do_profile(self, name: str) -> None:
        empty = f"No profiles found. {self.app.keys.hint('save')} saves one."
        start = self.workspace.profile
        while not name:
            choices = await background(self._profiles)
            picker = Picker("Profiles", choices, "switch", _KEYS, start, empty=empty)
            picked = await self.app.ask(picker)
            if picked is None:
                return
            key, start = picked
            if key == "enter":
                name = picked[1]
            else:
                await self._manage(_KEYS[key], picked[1])
        layer = await background(lambda: self.home.profiles.load(name))
        self.app.main.go_to("chat")
        self.workspace.chat_system = None
        await self.app.loading.open(layer, name, layer)

    async def _manage(self, verb: str, name: str) -> None:
        home, new_name = self.home, None
        if verb == "default":
            is_default = home.state.read().default_profile == name
            await background(lambda: home.set_default_profile(None if is_default else name))
            return
        if verb == "rename":
            new_name = await self.app.ask(Prompt("Rename a profile", "Its new name.", name))
            if not new_name:
                return
        elif not await self.app.ask(
            Question("Delete a profile", f"Delete {name}?", {"y": "Delete"})
        ):
            return
        await background(lambda: home.rename_profile(name, new_name))
        if self.workspace.profile == name:
            self.workspace.profile = new_name

    def _value(self, key: str) -> str:
        return layers.spell(functools.reduce(getattr, key.split("."), self.workspace.settings))

    async def do_set(self, argument: str) -> None:
        workspace = self.workspace
        if argument:
            key, _, typed = re.sub(r"\s*=\s*|\s+", " ", argument, count=1).partition(" ")
            await self._edit(_field(key), typed or None)
        key = ""
        while not argument:
            own = layers.flatten(workspace.layer)
            choices = [
                Choice(k, k, self._value(k) or "unset", _help(f), "accent" if k in own else "muted")
                for k, f in FIELDS.items()
            ]
            picked = await self.app.ask(Picker("Settings", choices, "change", start=key))
            if picked is None:
                break
            key = picked[1]
            try:
                await self._edit(FIELDS[key], None)
            except DeckError as error:
                self.app.tell(str(error), "error")
        if workspace.target and workspace.settings.load != self.runner.load_settings:
            await self.app.loading.reload()

    async def _edit(self, field: Field, typed: str | None) -> None:
        if typed is None:
            words = f"{_help(field)} Leave it empty for the default."
            lines = field.key in ("system", "prompt.template")
            typed = await self.app.ask(Prompt(field.key, words, self._value(field.key), lines))
        if typed is None:
            return
        if field.key in ("target", "draft"):
            self.app.perform("model" if field.key == "target" else "draft", typed or "lookup")
            return
        value = layers.parse(field.key, typed)
        if value is not None:
            layers.check_value(field.key, value, field.key)
        self.workspace.change({field.key: value})
        if field.key.startswith("speculation.") and self.workspace.target:
            await self.app.drafting.choose(self.runner.pairing.wanted)


def _help(field: Field) -> str:
    return f"{field.meaning[0].upper()}{field.meaning[1:]}. It takes {field.expects}."


def _field(name: str) -> Field:
    """By its dotted key, or by the last part of that."""
    known = {key.rpartition(".")[2]: field for key, field in FIELDS.items()} | FIELDS
    if name not in known:
        raise DeckError(f"There is no setting {name}.{text.suggestion(name, known)}")
    return known[name]
