"""`turnstream chat` as a process on a pseudo-terminal."""

import asyncio
import contextlib
import os
import subprocess
import sys

import pytest

from tests.harness.client import KEYS
from tests.harness.cluster import TURNSTREAM, environment
from tests.harness.processes import eventually, free_port
from turnstream import AgentError, AskApproval, Data, File, Thinking, ToolResult, ToolUse

# It becomes the terminal's foreground process, so that the byte 3 is a real Ctrl-C.
ON_TERMINAL = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell ignores it in a background job
os.login_tty(0)
os.execv(sys.argv[1], sys.argv[1:])
"""
CTRL_C, CTRL_D = "\x03", "\x04"


def chat_environment(key):
    return environment() | {"TERM": "xterm", "LC_ALL": "C.UTF-8", "TURNSTREAM_KEY": key}


class Terminal:
    def __init__(self, url, key, folder):
        self._master, slave = os.openpty()
        os.set_blocking(self._master, False)
        command = [sys.executable, "-c", ON_TERMINAL, *TURNSTREAM, "chat", "--url", url]
        self.popen = subprocess.Popen(command, stdin=slave, env=chat_environment(key), cwd=folder)
        os.close(slave)
        self.output = b""
        self._seen = 0

    def type(self, text):
        os.write(self._master, text.encode())

    async def expect(self, text):
        def find():
            with contextlib.suppress(OSError):
                self.output += os.read(self._master, 65536)
            return self.output.find(text.encode(), self._seen) + 1

        self._seen = await eventually(find, 60) - 1 + len(text.encode())

    async def send(self, prompt):
        await self.expect("> ")
        self.type(prompt + "\r")

    def close(self):
        self.popen.kill()
        self.popen.wait()
        os.close(self._master)
        print(self.output)


@pytest.fixture
async def terminal(local, scripted, tmp_path):
    await local.start(scripted)
    with contextlib.ExitStack() as stack:
        yield lambda key=KEYS["ada"], url=local.url: stack.enter_context(
            contextlib.closing(Terminal(url, key, tmp_path))
        )


async def piped(url, text, *flags, key=KEYS["ada"]):
    done = await asyncio.to_thread(
        subprocess.run,
        [*TURNSTREAM, "chat", "--url", url, *flags],
        input=text,
        env=chat_environment(key),
        capture_output=True,
        text=True,
        timeout=60,
    )
    return done.returncode, done.stdout, done.stderr


async def test_it_asks_for_a_key_shows_every_part_and_keeps_the_conversation(terminal, scripted):
    chat = terminal(key="")
    await chat.expect("needs a key. Key: ")
    chat.type("wrong\r")
    await chat.expect("refused the key. Key: ")
    chat.type(KEYS["ada"] + "\r")
    await chat.send("Weather?")
    (await scripted.next_run()).finish(
        Thinking("Hm."),
        ToolUse("c", "weather", {"city": "Oslo"}),
        ToolResult("c", "grey"),
        Data("source", "met"),
        File(b"a,b", "text/csv", "week.csv"),
        "Grey.",
    )
    for text in ("[thinking] ", "Hm.", '[tool weather {"city":"Oslo"}]', "[weather gave: grey]"):
        await chat.expect(text)
    await chat.expect('[source "met"]')
    await chat.expect("[file week.csv (text/csv, 3 bytes): http://127.0.0.1:")
    await chat.expect("Grey.\r\n")
    await chat.send("\x1b[200~A pasted\rtëxt\x1b[201~")
    run = await scripted.next_run()
    run.finish(AgentError("No more."))
    await chat.expect("[error: No more.]")
    await chat.expect("> ")
    chat.type(CTRL_D)
    await chat.expect(f"--session {run.turn.conversation_id}")

    assert await asyncio.to_thread(chat.popen.wait, 30) == 0
    assert run.turn.prompt == "A pasted\ntëxt"
    assert [message.content for message in run.turn.history] == ["Weather?", "Grey."]
    assert KEYS["ada"].encode() not in chat.output


async def test_ctrl_c_stops_the_turn_and_then_leaves(terminal, scripted, local):
    chat = terminal()
    await chat.send("Go")
    run = await scripted.next_run()
    run.say("So far\x1b]0;title\x07\x9b2J")
    await chat.expect(r"So far\x1b]0;title\x07\x9b2J")

    chat.type(CTRL_C)

    await chat.expect("[stopped]")
    assert (await local.client().message(run.turn.id))["status"] == "stopped"
    assert b"\x1b]" not in chat.output
    await chat.send("Again")
    (await scripted.next_run()).finish("Next.")
    await chat.expect("Next.")
    await chat.expect("> ")
    chat.type(CTRL_C)
    assert await asyncio.to_thread(chat.popen.wait, 30) == 130


async def test_it_asks_for_each_approval_and_ignores_what_was_typed_before(terminal, scripted):
    chat = terminal()
    await chat.send("Pay")
    run = await scripted.next_run()
    chat.type("yes\r")
    await chat.expect("yes")
    long = "x" * 400 + "\u202eend"
    run.finish(ToolUse("a/1", "pay", {"to": long}), AskApproval("a/1"))
    await chat.expect("x" * 400 + r'\u202eend"}')
    await chat.expect("Allow it? [y/N] ")
    chat.type("\r")
    run = await scripted.next_run()
    assert run.turn.calls["a/1"].approved is False

    run.finish(ToolUse("b", "pay", {}), AskApproval("b"))
    await chat.expect("Allow it? [y/N] ")
    chat.type("Y\r")
    run = await scripted.next_run()
    assert run.turn.calls["b"].approved is True

    run.finish(ToolUse("c", "pay", {}), AskApproval("c"))
    await chat.expect("Allow it? [y/N] ")
    chat.type(CTRL_C)
    await chat.expect("[the approval for pay lapsed]")
    await chat.expect("[stopped]")
    assert b"taken back" not in chat.output


async def test_a_doubled_yes_approves_one_call_which_is_shown_exactly(terminal, scripted):
    chat = terminal()
    await chat.send("Pay")
    args = {"id": 1234567890123456789, "n": 1.0, "\u0430": "\u3164"}
    (await scripted.next_run()).finish(ToolUse("a", "pay", args), AskApproval("a"))
    await chat.expect(r'run pay {"id":1234567890123456789,"n":1.0,"\u0430":"\u3164"}')
    await chat.expect("Allow it? [y/N] ")
    chat.type("y\ry\r")
    (await scripted.next_run()).finish(ToolUse("b", "pay", {}), AskApproval("b"))
    await chat.expect("wants to run pay {}")
    chat.type("y\r")
    await chat.expect("Allow it? [y/N] ")
    chat.type("n\r")

    calls = (await scripted.next_run()).turn.calls
    assert (calls["a"].approved, calls["b"].approved) == (True, False)


async def test_it_resumes_after_its_replica_is_killed(cluster, tmp_path):
    replica, _ = await asyncio.gather(cluster.api(), cluster.worker())
    words = " ".join(f"w{number}" for number in range(40))
    with contextlib.closing(Terminal(replica.url, KEYS["ada"], tmp_path)) as chat:
        await chat.send(words)
        await chat.expect("w39")
        await chat.expect("w3 ")

        replica.kill()
        await replica.start()

        await chat.expect("> ")
        assert [chat.output.count(text.encode()) for text in (words, "w3 ")] == [2, 2]

        replica.kill()
        chat.type("once more\r")
        await chat.expect("[trying again: ")
        await replica.start()
        await chat.expect("once more\r\n")


async def test_piped_lines_are_prompts_and_the_output_is_the_replies(local):
    await local.start()
    url = local.url.removeprefix("http://") + "/"

    assert await piped(url, "one two\n\nthree\n") == (0, "one two\nthree\n", "")


async def test_a_wrong_url_key_or_agent_is_one_line(local):
    await local.start()
    nowhere = f"http://127.0.0.1:{free_port()}"

    answers = [
        await piped(nowhere, "hi"),
        await piped(local.url, "hi", key="wrong"),
        await piped(local.url, "hi", "--agent", "ecko"),
    ]

    assert [(code, error) for code, _, error in answers] == [
        (1, f"turnstream: {nowhere} is not available: Connection refused\n"),
        (1, "turnstream: The server refused the key. Set TURNSTREAM_KEY.\n"),
        (1, "turnstream: There is no agent ecko. Choose from echo.\n"),
    ]
