"""Settings that were typed, as a flag or in the app, and that name a file."""

from tui.base import files
from tui.config.settings import TEXT_OR_PATH, names_a_file


def settled(key: str, value: object) -> object:
    """A path becomes absolute, since it may be saved in a profile. A bad schema is refused now."""
    if key not in TEXT_OR_PATH or not value or not isinstance(value, str):
        return value
    if key == "sampling.json_schema":
        from tui.prompt import schema

        schema.grammar(value)
    return str(files.expand(value).absolute()) if names_a_file(key, value) else value
