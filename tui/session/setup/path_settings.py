"""Settings, given as a flag or in the app, whose value may name a file."""

from tui.base import files
from tui.config.settings import TEXT_OR_PATH, names_a_file


def resolve_path_setting(key: str, value: object) -> object:
    """Make a path absolute, since a profile may store it. Also rejects a bad JSON schema."""
    if key not in TEXT_OR_PATH or not value or not isinstance(value, str):
        return value
    if key == "sampling.json_schema":
        from tui.prompt import schema

        schema.load(value)
    return str(files.expand(value).absolute()) if names_a_file(key, value) else value
