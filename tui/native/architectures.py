"""Which architectures this build of llama.cpp knows."""

import functools
import os
import struct
import tempfile

from tui.native.runtime import api, listen

_STRING = 8


@functools.cache
def is_known(architecture: str) -> bool:
    """llama.cpp exports no list, so offer it a file that holds nothing but the name.

    The user's own file isn't opened: a damaged one could abort the process.
    """
    key, name = b"general.architecture", architecture.encode(errors="replace")
    header = struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, len(key)) + key
    header += struct.pack("<IQ", _STRING, len(name)) + name
    try:
        with tempfile.NamedTemporaryFile(suffix=".gguf") as probe, listen() as heard:
            probe.write(header + bytes(-len(header) % 32))
            probe.flush()
            params = api.llama_model_default_params()
            params.vocab_only = True
            if model := api.llama_model_load_from_file(os.fsencode(probe.name), params):
                api.llama_model_free(model)
    except OSError:
        return True  # loading the model will tell
    return not any("unknown model architecture" in line for line in heard.errors)
