"""What a user was told, what is stored and what was done, checked against each other. No I/O."""

from collections import Counter
from dataclasses import dataclass

from tests.chaos.script import bytes_of, digest
from tests.chaos.tree import Prompt
from tests.harness.client import text_of
from turnstream_worker.suspects import SUSPECT_CRASHES

KINDS = ("lost", "repeated", "stuck", "wrong")


@dataclass
class Evidence:
    """What the workers left behind."""

    effects: Counter
    """How often each `(turn id, effect)` happened."""
    sights: dict
    """For each turn, the conversation that each of its attempts was given."""
    crashes: dict
    """For each turn, the number of workers that died with it."""


def audit(conversation, record, evidence):
    """Yields the kind and the details of each finding."""
    if conversation.trouble:
        kind, details = conversation.trouble
        yield kind, f"conversation {conversation.id}: {details}"
        return
    for kind, details in _check_tree(conversation, record):
        yield kind, f"conversation {conversation.id}: {details}"
    for reply in conversation.replies:
        findings = [
            *_check_words(reply),
            *_check_picture(reply),
            *_check_outcome(conversation, reply, evidence.crashes.get(reply.id, 0)),
            *_check_effects(reply, evidence.effects),
            *_check_retry(reply),
            *_check_sights(reply, evidence.sights.get(reply.id, [])),
            *(_check_reply(reply, reply.stop_answer) if reply.stop_answer else ()),
        ]
        for kind, details in findings:
            yield kind, f"turn {reply.id} ({reply.agent}, {reply.how}): {details}"


def _check_tree(conversation, record):
    """Every message is on its branch, whole, among its versions, and nothing else is there."""
    listings = [(leaf, record.branches[leaf.id]) for leaf in conversation.leaves]
    stored = {}
    for end, messages in [(conversation.head, record.current), *listings]:
        found, expected = [message["id"] for message in messages], _ids(end.branch)
        if found != expected:
            kind = "repeated" if len(found) > len(expected) else "lost"
            yield kind, f"a branch holds {found}, not {expected}"
            return
        stored |= zip(end.branch, messages, strict=True)
    for node, message in stored.items():
        found, expected = message.get("siblingIds", [node.id]), _ids(conversation.versions_of(node))
        if found != expected:
            kind = "repeated" if len(found) > len(expected) else "lost"
            yield kind, f"message {node.id} has the versions {found}, not {expected}"
        files = [part for part in message["parts"] if part["type"] == "file"]
        for file in files:
            if record.digests[file["id"]] != digest(bytes_of(file["name"])):
                yield "wrong", f"{file['name']} of message {node.id} came back with other bytes"
        if not isinstance(node, Prompt):
            yield from _check_reply(node, message)
        elif (held := (message["content"], [f["name"] for f in files])) != (node.text, node.files):
            yield "wrong", f"message {node.id} holds {held}, not {node.text, node.files}"


def _ids(nodes):
    return [node.id for node in nodes]


def _check_reply(reply, message):
    seen = reply.outcome, _comparable(reply.parts)
    if (stored := (message.get("stopReason"), _comparable(message["parts"]))) != seen:
        yield "wrong", f"the viewer of {reply.id} saw {seen}, but the message has {stored}"


def _comparable(parts):
    """A file's link differs with the replica that made it."""
    return [{key: value for key, value in part.items() if key != "url"} for part in parts]


def _check_words(reply):
    """The text counts up from 0 at every moment, also where a snapshot later puts it right."""
    frames, words = reply.frames, reply.parent.order.words
    snapshots = [index for index, frame in enumerate(frames) if frame.event == "snapshot"]
    for end in [*snapshots, len(frames)]:
        numbers = [int(word.split(":")[0]) for word in text_of(frames[:end]).split()]
        if numbers != list(range(len(numbers))):
            kind = "repeated" if len(set(numbers)) < len(numbers) else "lost"
            yield kind, f"its viewer saw the words {numbers}"
            return
    if reply.outcome == "end_turn" and len(numbers) != words:
        yield "lost", f"it completed with {len(numbers)} of {words} words"


def _check_picture(reply):
    order = reply.parent.order
    drawn = [part["name"] for part in reply.parts if part["type"] == "file"]
    # The tool that draws has an error for its result if its worker died in it.
    due = reply.outcome == "end_turn" and not _result_of(reply, "charge").get("isError")
    if drawn != [order.picture] * order.draws and (drawn or due):
        yield "repeated" if drawn else "lost", f"it has the files {drawn} for the order {order}"


def _result_of(reply, tool):
    return next((p for p in reply.parts if p.get("name") == tool and "isError" in p), {})


def _check_outcome(conversation, reply, crashes):
    prompt, cap = reply.parent, 1 if reply.agent == "once" else SUSPECT_CRASHES + 1
    failed = [r for r in conversation.replies if r.parent is prompt and r.outcome == "error"]
    allowed = {
        "end_turn": True,
        "aborted": reply.may_abort,
        "error": prompt.order.fails_at and len(failed) == 1,
        # A rewrite takes the row, and its count of crashes, away.
        "interrupted": crashes >= cap or prompt.rewritten,
    }
    if not allowed.get(reply.outcome):
        yield "lost", f"it ended with {reply.frames[-1].data} after {crashes} crashes"


def _check_effects(reply, effects):
    """A tool runs once in a reply and all its retries. An agent with no recovery, once a turn."""
    runs = {
        tool: sum(effects[earlier.id, tool] for earlier in reply.tries)
        for tool in ("charge", "refund")
    }
    for effect, count in (runs | {"once": effects[reply.id, "once"]}).items():
        if count > 1:
            yield "repeated", f"{effect} ran {count} times"
    if runs["refund"] and not reply.approves:
        yield "wrong", "refund ran without approval"
    for tool, count in runs.items():
        if _result_of(reply, tool).get("isError") is False and not count:
            yield "lost", f"{tool} has a result but never ran"


def _check_retry(reply):
    for tool in ("charge", "refund") if reply.retry_of else ():
        if (kept := _result_of(reply.retry_of, tool)) and kept != _result_of(reply, tool):
            yield "lost", f"it does not have {kept} from the reply that it retries"


def _check_sights(reply, sights):
    """Every attempt was given the reply's own branch, with the bytes of its files."""
    if reply.parent.rewritten:
        return  # its attempts raced with the change of their prompt
    expected = [view for node in reply.parent.branch if (view := node.view)]
    if reply.outcome == "end_turn" and not sights:
        yield "lost", "it completed, though no agent ran"
    for sight in sights:
        if sight != expected:
            yield "wrong", f"its agent was given {sight}, not {expected}"
