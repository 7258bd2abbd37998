from tui.config.settings import Sampling
from tui.decoding.events import PrefillProgress
from tui.engine.events import Pairing
from tui.session.client_replies import ClientReplies


def test_a_prefills_speed_is_by_when_its_chunks_ended_however_late_they_are_noted():
    replies = ClientReplies()
    for done, at in ((0, 10.0), (512, 12.0)):
        replies.note_prefill((1, 0), PrefillProgress(done, 2000, at=at), Pairing(), Sampling())
    assert replies.in_progress[1, 0].prefill_speed == 256
