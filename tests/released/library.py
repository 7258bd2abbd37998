"""The models that the released homes refer to. A home's state names the folders that it knew."""

import os

from tests.released import reasoners
from tests.support.tool_users import write_agent
from tui.selftest import pictures, tiny


def write(home, models):
    for path in models.values():
        os.utime(path, ns=(1, 1))  # race results are stored by a model's size and time
    reasoners.write_all(home.paths.data / "reasoners")
    others = home.paths.data / "others"
    pictures.write_seeing(others)
    write_agent(others / "agent.gguf")
    tiny.write(others / "embedder.gguf", context=64, metadata={"llama.pooling_type": 1})
