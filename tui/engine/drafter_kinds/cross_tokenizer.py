"""A small model with another tokenizer than the target's."""

import contextlib
import functools
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tui.base.errors import DeckError
from tui.config.settings import Sampling
from tui.decoding.calibration import profile_draft
from tui.decoding.costs import DrafterCosts
from tui.decoding.drafters.cross_tokenizer import CrossTokenizerDrafter
from tui.decoding.drafters.protocol import Drafter
from tui.decoding.drafters.retokenizer import PieceTable
from tui.decoding.hidden_states import HiddenStates
from tui.decoding.sampling import Sampler
from tui.engine.drafter_kinds.draft_model import StandaloneKind
from tui.engine.drafter_kinds.protocol import Measurement
from tui.engine.slots import Slot
from tui.engine.target import Target
from tui.prompt.builder import PromptBuilder
from tui.prompt.prompt import Prompt
from tui.prompt.template import ChatTemplate

if TYPE_CHECKING:
    from tui.native.model import NativeModel

_ANY_LENGTH = 1 << 30  # the drafter's window fits a long prompt into its context
_piece_table = functools.lru_cache(maxsize=2)(PieceTable)  # the drafters of all slots share them


class CrossTokenizerKind(StandaloneKind):
    def measure(self, native: "NativeModel", target: Target) -> Measurement:
        """The agreement is of the drafter's proposals with the target's picks in calibration."""
        calibration = target.calibration
        assert calibration
        seconds, _ = profile_draft(native, calibration)
        drafter = self.create(native, target, target.slots[0], DrafterCosts(seconds, lambda: 1.0))
        text, picks = list(calibration.text), calibration.greedy_tokens
        start = len(text) - len(picks) + 1
        opening = target.native.vocab.piece(text[0]).decode(errors="ignore")
        drafter.set_prompt(Prompt("" if target.native.vocab.wants_bos else opening, text[:1]))
        agreement = []
        try:
            drafter.begin(text[:start], Sampler(Sampling(temperature=0), 0), HiddenStates())
            for length, pick in enumerate(picks, start):
                drafter.commit(text[:length])
                agreement.append([p.token for p in drafter.propose(text[:length])] == [pick])
        finally:
            native.truncate(0)
        return Measurement(seconds, agreement)

    def create(
        self, native: "NativeModel", target: Target, slot: Slot, costs: DrafterCosts
    ) -> Drafter:
        template = ChatTemplate(native.chat_template, native.vocab, target.sandbox)
        builder = PromptBuilder(native.vocab, template, _ANY_LENGTH)
        tables = _piece_table(native.vocab), _piece_table(target.native.vocab)
        return CrossTokenizerDrafter(
            native, *tables, functools.partial(_draft_prompt, builder), costs
        )


def _draft_prompt(builder: PromptBuilder, prompt: Prompt) -> list[int]:
    """The chat in the draft model's own template. Where there is none, the prompt's text."""
    if chat := prompt.chat:
        prompting = replace(chat.prompting, template=None, reasoning_budget=-1)
        with contextlib.suppress(DeckError):
            return builder.build(chat.system, chat.turns, prompting, 0, False, chat.options).tokens
    return builder.verbatim(prompt.text).tokens
