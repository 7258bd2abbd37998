"""Settings, given as a flag or in the app, whose value may name a file."""

from tui.base import files
from tui.config.settings import OFF, TEXT_OR_PATH, names_a_file


def resolve_path_setting(key: str, value: object) -> object:
    """Make a path absolute, since a profile may store it. A bad schema or projector raises."""
    if key == "load.mmproj" and isinstance(value, str) and value != OFF:
        from tui.library import projectors

        projectors.named(value)
        return str(files.expand(value).absolute())
    if key not in TEXT_OR_PATH or not value or not isinstance(value, str):
        return value
    if key == "sampling.json_schema":
        from tui.prompt import schema

        schema.load(value)
    return str(files.expand(value).absolute()) if names_a_file(key, value) else value
