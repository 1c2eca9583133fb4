"""A busy writer lingers between flushes, but not over what a viewer is waiting for."""

from turnstream import Thinking
from turnstream_worker import writer


def linger(monkeypatch, seconds):
    monkeypatch.setattr(writer, "LINGER_PER_TURN_S", seconds)
    monkeypatch.setattr(writer, "MAX_LINGER_S", seconds)


def deltas(stream):
    return [frame.data["delta"] for frame in stream.frames if frame.event == "text"]


async def test_first_and_last_tokens_go_ahead_of_lingering_ones(local, scripted, monkeypatch):
    linger(monkeypatch, 3600)
    client = await local.start(scripted)
    slow, slow_run = await client.start(), await scripted.next_run()
    slow_run.say("a")
    await slow.until("text")
    slow_run.say("b")

    quick, quick_run = await client.start(), await scripted.next_run()
    quick_run.say(Thinking("hm"))
    await quick.until("thinking")
    quick_run.say("x")
    await quick.until("text")
    quick_run.finish("y")
    await quick.finish()
    slow_run.finish("c")
    await slow.finish()

    assert deltas(quick) == ["x", "y"]
    assert deltas(slow) == ["a", "bc"]


async def test_a_token_that_nothing_follows_is_flushed(local, scripted, monkeypatch):
    linger(monkeypatch, 0.05)
    stream = await (await local.start(scripted)).start()
    run = await scripted.next_run()

    for token in "abc":
        run.say(token)
        await stream.until("text")

    assert deltas(stream) == ["a", "b", "c"]
