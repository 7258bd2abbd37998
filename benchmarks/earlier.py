"""One side of a comparison, run by `peers.py` inside another checkout, on that checkout's code.

It takes the choices as an argument, and answers each line of JSON with a pace.
"""

import json
import sys

from benchmarks import peers
from benchmarks.common import Choices
from tui.bench.suite import Case
from tui.message.parts import Turn

with peers._sides(Choices(**json.loads(sys.argv[1])), ("draftdeck",)) as (_, sides):
    print(flush=True)
    for line in sys.stdin:
        system, prompt = json.loads(line)
        print(
            json.dumps(sides["draftdeck"](Case("", (Turn.of("user", prompt),), system))), flush=True
        )
