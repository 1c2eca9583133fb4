"""A clean chaos run means something only if its audit would notice damage."""

from collections import Counter
from types import SimpleNamespace

import pytest

from tests.chaos.audit import Evidence, audit
from tests.chaos.script import Order, bytes_of, digest
from tests.chaos.tree import Conversation, Prompt, Reply
from tests.chaos.user import Record
from tests.harness.client import Frame

PHOTO = digest(bytes_of("a.png"))


@pytest.fixture
def run():
    """A prompt with a photo, its reply and a regenerated one, all as they should be."""
    conversation = Conversation("c")
    prompt = Prompt(id="p", parent=None, order=Order("t1", 1, 0, 0), files=["a.png"])
    conversation.add(prompt)
    photo = {"type": "file", "id": "f", "name": "a.png"}
    stored = {"p": {"id": "p", "content": "t1 1 0 0", "parts": [photo]}}
    for id, how in ("old", "send"), ("new", "regenerate"):
        frames = [
            Frame("1", "text", {"type": "text", "delta": f"0:{id} "}),
            Frame("2", "done", {"type": "done", "sessionId": "c", "stopReason": "end_turn"}),
        ]
        conversation.add(
            Reply(id=id, parent=prompt, how=how, agent="once", approves=False, frames=frames)
        )
        stored[id] = {"id": id, "stopReason": "end_turn", "siblingIds": ["old", "new"]}
        stored[id]["parts"] = [{"type": "text", "text": f"0:{id} "}]
    branches = {id: [stored["p"], stored[id]] for id in ("old", "new")}
    record = Record(list(branches["new"]), branches, {"f": PHOTO})
    sights = {id: [[["user", "t1 1 0 0", [PHOTO]]]] for id in ("old", "new")}
    evidence = Evidence(Counter(), sights, {})
    return SimpleNamespace(
        record=record,
        stored=stored,
        sight=sights["new"][0],
        findings=lambda: list(audit(conversation, record, evidence)),
    )


DAMAGE = {
    "a branch holds ['p'], not": lambda run: run.record.branches["old"].pop(),
    "not ['p', 'new']": lambda run: run.record.current.reverse(),
    "has the versions ['new']": lambda run: run.stored["new"].pop("siblingIds"),
    "the viewer of old saw": lambda run: run.stored["old"]["parts"].clear(),
    "message p holds": lambda run: run.stored["p"]["parts"].clear(),
    "came back with other bytes": lambda run: run.record.digests.update(f="other"),
    "was given [['assistant'": lambda run: run.sight.insert(0, ["assistant", "0:old ", []]),
    "was given [['user', 't1 1 0 0', []]]": lambda run: run.sight[0][2].clear(),
}


@pytest.mark.parametrize("finding", DAMAGE)
def test_each_kind_of_damage_is_found(run, finding):
    assert run.findings() == []

    DAMAGE[finding](run)

    [(_, details)] = run.findings()
    assert finding in details
