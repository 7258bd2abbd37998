"""A draft model with another tokenizer than its target's, and with its own chat template."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from tui.base.errors import DeckError
from tui.config.settings import Sampling
from tui.decoding.calibration import Calibration, profile_draft
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.cross_tokenizer import CrossTokenizerDrafter
from tui.decoding.drafters.retokenizer import PieceTable
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler
from tui.native.model import NativeModel
from tui.native.weights import Options
from tui.prompt.builder import PromptBuilder
from tui.prompt.prompt import Prompt
from tui.prompt.template import ChatTemplate, Sandbox

_ANY_LENGTH = 1 << 30  # the drafter's window fits a long prompt into its context


class ForeignModel(NativeModel):
    """Its prompts are built on a thread of its own, so that no pass waits for its template."""

    def __init__(
        self, target: NativeModel, path: Path, options: Options, progress: Callable[[float], bool]
    ) -> None:
        super().__init__(path, options, progress)
        self._sandbox, self._prompts = Sandbox(), ThreadPoolExecutor(1, "draft-prompts")
        self._sandbox.start()
        self._tables = PieceTable(self.vocab), PieceTable(target.vocab)
        template = ChatTemplate(self.chat_template, self.vocab, self._sandbox)
        self._builder = PromptBuilder(self.vocab, template, _ANY_LENGTH)

    def drafter(self, costs: DrafterCosts) -> CrossTokenizerDrafter:
        def start(prompt: Prompt) -> Future[list[int]]:
            return self._prompts.submit(self._own_prompt, prompt)

        return CrossTokenizerDrafter(self, *self._tables, start, costs)

    def own_tokens(self, token: int) -> tuple[int, ...]:
        """How this model would write one of the target's tokens."""
        own, target = self._tables
        if target.vocab.ends_turn(token):
            return () if self.vocab.eos is None else (self.vocab.eos,)
        return own.encode(target.text([token]))

    def _own_prompt(self, prompt: Prompt) -> list[int]:
        """The chat in this model's template. Where there is none, the prompt's text."""
        if chat := prompt.chat:
            prompting = replace(chat.prompting, template=None, reasoning_budget=-1)
            with contextlib.suppress(DeckError):
                build = self._builder.build
                return build(chat.system, chat.turns, prompting, 0, False, chat.options).tokens
        return self._builder.verbatim(prompt.text).tokens

    def measure(self, calibration: Calibration) -> tuple[dict[int, float], list[bool]]:
        """As `profile_draft`, with the agreement of the drafter's own proposals."""
        seconds, _ = profile_draft(self, calibration)
        drafter, vocab = self.drafter(DrafterCosts(seconds, lambda: 1.0)), self._tables[1].vocab
        text, picks = list(calibration.text), calibration.greedy_tokens
        start = len(text) - len(picks) + 1
        opening = "" if vocab.wants_bos else vocab.piece(text[0]).decode(errors="ignore")
        drafter.prepare(Prompt(opening, text[:1]), seconds=None)
        agreement = []
        try:
            drafter.begin(text[:start], Sampler(Sampling(temperature=0), 0), HiddenStates())
            for length, pick in enumerate(picks, start):
                drafter.commit(text[:length])
                agreement.append([p.token for p in drafter.propose(text[:length])] == [pick])
        finally:
            self.truncate(0)
        return seconds, agreement

    def close(self) -> None:
        self._prompts.shutdown(cancel_futures=True)
        self._sandbox.close()
        super().close()
