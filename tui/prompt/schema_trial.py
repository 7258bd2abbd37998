"""A child process that validates grammars, since a deep one overflows llguidance's stack."""

import json
import signal
import sys
import threading

from llguidance import LLMatcher, LLParserLimits

_SECONDS = 10
_STACK_BYTES = 2 << 20  # less than the engine's thread has, so that what passes here is safe there


def _serve() -> None:
    limits = LLParserLimits(verbose_errors=False)
    for line in sys.stdin:
        signal.alarm(_SECONDS)
        grammar = json.loads(line)["grammar"]
        _, problems = LLMatcher.validate_grammar_with_warnings(grammar, limits=limits)
        signal.alarm(0)
        print(json.dumps(problems), flush=True)


if __name__ == "__main__":
    threading.stack_size(_STACK_BYTES)
    serving = threading.Thread(target=_serve)
    serving.start()
    serving.join()
