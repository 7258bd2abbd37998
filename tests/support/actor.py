"""Makes any model favour a scripted reply. The decoder, the grammar and the parser stay real."""

import re

from tui.decoding.token_picker import TokenPicker

real_pick = TokenPicker.pick


def act(monkeypatch, script):
    """`script` gives the reply's text for a prompt's text, or None to leave it to the model.

    Special tokens are written by name.
    """

    def pick(self, logits, history):
        vocab, prompt = self._parser._vocab, self._parser._prompt
        if not hasattr(self, "scripted"):
            self.scripted = (words := script(prompt.text)) and words.encode()
        if self.scripted is None:
            return real_pick(self, logits, history)
        written = b"".join(map(vocab.piece, history[len(prompt.tokens) :]))
        rest = self.scripted[len(written) :].decode(errors="ignore")[:200]
        special = next((t for name, t in vocab.specials.items() if rest.startswith(name)), None)
        word = re.match(r"(?s).?[^<]*", rest)[0]
        wanted = special or next(iter(vocab.encode(word)), vocab.eos)
        if self.scripted[len(written) : len(written) + 1] >= b"\x80":  # within a character
            wanted = vocab.pieces.index(self.scripted[len(written) : len(written) + 1])
        logits = logits.copy()
        logits[wanted] = logits.max() + 50
        return real_pick(self, logits, history)

    monkeypatch.setattr(TokenPicker, "pick", pick)
