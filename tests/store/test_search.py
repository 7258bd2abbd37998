from tests.support.chats import store
from tui.store import search
from tui.store.search import ChatSearch


def test_hits_have_a_snippet_and_an_opening_and_agree_with_the_command(home, monkeypatch):
    monkeypatch.setattr(search, "_BATCH", 2)
    monkeypatch.setattr(search, "SHOWN", 3)
    for number in range(5):
        store(
            home.chats,
            f"question {number}",
            f"first line\nDie STRASSE {number} ist lang",
            title="t",
        )
    searching = ChatSearch(home.chats)
    for words in ("straße 0", "QUESTION t 3", "absent", "%"):
        hits, more = searching.find(words)
        assert [hit.chat for hit in hits] == home.chats.summaries(words) and not more
    hits, more = searching.find("lang")
    assert [hit.snippet for hit in hits] == [
        f"Die STRASSE {n} ist lang" for n in (4, 3, 2)
    ] and more
    assert hits[0].opening[0].content == "question 4"
