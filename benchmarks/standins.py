"""The stand-ins for popular models, against llama.cpp's server and ik_llama.cpp's."""

import contextlib
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks import common, peers, standin_writer
from benchmarks.common import Choices
from benchmarks.standin_shapes import STANDINS
from tui.bench import suite
from tui.engine.draft import HEAD, OFF
from tui.engine.engine import Engine

_CONTEXT, _PREFILL_TOKENS, _PLAIN_REPLY = 2048, 256, 17
_IK, _LLAMA, _PLAIN = "ik_llama.cpp", "llama-server", "our plain"
_IK_HEADS = ("mtp:n_max=2,p_min=0.0", "mtp:n_max=3,p_min=0.0 -mtprot iq4_ks")
_COLUMNS = {
    "Plain decoding": (_IK, _LLAMA),
    "Prefill": (_IK, _LLAMA),
    "With its head": (_PLAIN, _IK),
}


class _Race:
    """Our side takes turns with one peer at a time, so that memory holds two copies at most."""

    def __init__(self, runner: Engine, choices: Choices, path: Path) -> None:
        self._runner, self._choices, self._path = runner, choices, path
        self._ours: dict[str, list[float]] = defaultdict(list)
        self._ratios: dict[tuple[str, str], float] = {}

    @contextlib.contextmanager
    def _peer(self, name: str, tokens: int, *more: str) -> Iterator[peers.Side]:
        choices = self._choices
        own = (choices.ik_server, "-rtr") if name == _IK else (choices.server, "-lm", "none")
        command = [*map(str, own), "-m", str(self._path), *more]
        with peers.served(self._runner, choices, command, tokens, _CONTEXT, True) as side:
            yield side

    def _turns(
        self, ours: peers.Side, theirs: peers.Side, case: suite.Case
    ) -> list[tuple[peers.Pace, peers.Pace]]:
        pairs = []
        for run in range(self._choices.runs):
            paces = {side: side(case) for side in (ours, theirs)[:: -1 if run % 2 else 1]}
            pairs.append((paces[ours], paces[theirs]))
            common.progress(f"ours {paces[ours]}, against {paces[theirs]}")
        return pairs

    def _note(self, measure: str, rival: str, pairs: list[tuple[float, float]]) -> None:
        """Of a rival's several settings, its best counts."""
        self._ours[measure] += [ours for ours, _ in pairs]
        ratio = statistics.median(ours / theirs for ours, theirs in pairs)
        self._ratios[measure, rival] = min(ratio, self._ratios.get((measure, rival), ratio))

    def _our_side(self, with_head: bool) -> peers.Side:
        draft, tokens = (HEAD, self._choices.tokens) if with_head else (OFF, _PLAIN_REPLY)
        return peers.ours(self._runner, draft, peers.settings_for(self._choices, tokens), True)

    def plain(self, rival: str) -> None:
        case = peers.lengthened(self._runner, self._choices, _PREFILL_TOKENS)
        with self._peer(rival, _PLAIN_REPLY) as theirs:
            pairs = self._turns(self._our_side(False), theirs, case)
        self._note("Plain decoding", rival, [(a.decode, b.decode) for a, b in pairs])
        self._note("Prefill", rival, [(a.prefill, b.prefill) for a, b in pairs])

    def _head_against(self, rival: str, theirs: peers.Side) -> None:
        pairs = self._turns(self._our_side(True), theirs, suite.built_in()[-1])
        self._note("With its head", rival, [(a.decode, b.decode) for a, b in pairs])

    def head(self) -> None:
        self._head_against(_PLAIN, self._our_side(False))
        for setting in _IK_HEADS if self._choices.ik_server else ():
            with self._peer(_IK, self._choices.tokens, "--spec-type", *setting.split()) as theirs:
                self._head_against(_IK, theirs)

    def cells(self) -> Iterator[str]:
        for measure, rivals in _COLUMNS.items():
            yield f"{statistics.median(ours):.1f}" if (ours := self._ours[measure]) else ""
            for rival in rivals:
                yield f"{ratio:.2f}" if (ratio := self._ratios.get((measure, rival))) else ""


def _row(choices: Choices, name: str, llama_source: Path) -> list[object]:
    design_for, usual_layers = STANDINS[name]
    layers = choices.layers or usual_layers
    design = design_for(layers)
    with common.scratch() as folder:
        path = (choices.keep or folder) / f"{name}-{layers}-layers.gguf"
        if not path.exists():
            common.progress(f"writing {path}")
            standin_writer.write(path, design, llama_source)
        with common.running(common.model(str(path)), HEAD if design.has_head else OFF) as runner:
            race = _Race(runner, choices, path)
            for rival, program in ((_IK, choices.ik_server), (_LLAMA, choices.server)):
                if program:
                    race.plain(rival)
            if design.has_head:
                race.head()
    return [name, layers, *race.cells()]


def standins(choices: Choices) -> None:
    if choices.llama_source is None:
        common.progress("skipping standins: see --llama-source")
        return
    rows = [_row(choices, name, choices.llama_source) for name in choices.standins or STANDINS]
    head = ["Stand-in", "layers"]
    for measure, rivals in _COLUMNS.items():
        head += [f"{measure}, tok/s", *(f"over {rival}" for rival in rivals)]
    common.table(f"Stand-ins (runs: {choices.runs})", head, rows)
