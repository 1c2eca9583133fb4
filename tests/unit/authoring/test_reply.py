"""The limits on what an agent yields."""

import pytest

from turnstream import AgentError, Checkpoint, Data, Snapshot, TextPart, ToolUse, Turn, Usage
from turnstream.authoring import reply
from turnstream.authoring.reply import Reply
from turnstream.settings import Settings


def test_rewriting_a_reply_word_by_word_stays_within_the_limit():
    taking, text = Reply(Turn("go")), "word " * 3600
    for end in range(5, len(text) + 1, 5):
        assert taking.take(Snapshot([TextPart(text[:end])])) == Snapshot([TextPart(text[:end])])


@pytest.mark.parametrize("source", ["deltas", "snapshot", "earlier attempt"])
def test_the_limit_counts_the_reply_however_it_came_about(source):
    text, settings = '"\n' * 45, Settings(max_output_chars=100)
    earlier = [TextPart(text)] if source == "earlier attempt" else []
    taking = Reply(Turn("go", parts=earlier, settings=settings))
    outputs = {"deltas": [text], "snapshot": ["a" * 100, Snapshot([TextPart(text)])]}
    for output in [*outputs.get(source, []), "a" * 10]:
        taking.take(output)

    for output in ("a", Snapshot([TextPart("a" * 101)])):
        with pytest.raises(AgentError, match="limit of 100 characters"):
            taking.take(output)


def test_an_output_that_could_not_be_stored_is_refused_with_its_limit(monkeypatch):
    monkeypatch.setattr(reply, "MAX_STATE_BYTES", 100)
    circle = []
    circle.append(circle)
    for output, words in [
        (Data("x", circle), "Data was refused. JSON may be nested at most 100"),
        (Checkpoint(10**1000), "at most 1000 digits"),
        (Checkpoint("a" * 100), "at most 100 bytes"),
        (ToolUse("c", "n", {}, memo="a" * 100), "at most 100 bytes"),
        (ToolUse("é" * 1251, "n", {}), "at most 2500 bytes"),
        (Usage(output=10**400), "Usage may be at most"),
    ]:
        with pytest.raises(AgentError, match=words):
            Reply(Turn("go")).take(output)
