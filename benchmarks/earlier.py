"""One side of a comparison, run by `peers.py` inside another checkout, on that checkout's code.

It takes the choices as an argument, and answers each line of JSON with a pace.
"""

import json
import sys

from benchmarks import common, peers
from tui.bench import suite

choices = common.Choices(**json.loads(sys.argv[1]))
with peers._sides(choices, ("draftdeck",)) as (_, sides), common.scratch() as folder:
    print(flush=True)
    for line in sys.stdin:
        # A file of prompts is read alike by every checkout, whatever its types for a message.
        (folder / "prompt.jsonl").write_text(line, encoding="utf-8")
        (case,) = suite.from_file(folder / "prompt.jsonl")
        print(json.dumps(sides["draftdeck"](case)), flush=True)
