import functools
import re
import tomllib
from pathlib import Path

import pytest

from tui.config import layers, settings

EXAMPLE = (Path(__file__).parents[1] / "config.example.toml").read_text()


def test_the_example_explains_every_setting_with_its_true_default():
    document = tomllib.loads(re.sub(r"(?m)^# (?=\w+ = )", "", EXAMPLE))
    del document["version"]
    layers.check(document, "example", settings.Config)
    assert layers.flatten(document).keys() == settings.CONFIG_FIELDS.keys()
    defaults = re.sub(r"(?m)^# Example(?:.*\n)+?# \w+ = .*", "", EXAMPLE)
    stated = tomllib.loads(re.sub(r"(?m)^# (?=\w+ = )", "", defaults))
    assert len(layers.flatten(stated)) > 15
    assert layers.build(stated) == settings.Config()


@pytest.mark.parametrize(
    ("key", "typed"),
    [
        ("sampling.stop", "a\\,b, \\n"),
        ("load.tensor_split", "3.0, 1.0"),
        ("prompt.thinking", "false"),
    ],
)
def test_a_typed_value_is_spelt_back_the_same(key, typed):
    built = layers.build(layers.nest({key: layers.parse(key, typed)}))
    assert layers.format_value(functools.reduce(getattr, key.split("."), built)) == typed


@pytest.mark.parametrize(
    ("key", "typed", "value"), [("temperature", ".7", 0.7), ("seed", "007", 7)]
)
def test_numbers_as_people_type_them(key, typed, value):
    assert layers.parse(f"sampling.{key}", typed) == value
