"""`turnstream chat`

The event loop runs only while a reply streams. Questions are plain `input` calls between its
runs, so line editing works, and Ctrl-C is a `KeyboardInterrupt` wherever it lands.
"""

import argparse
import asyncio
import contextlib
import getpass
import io
import os
import readline
import select
import sys
import termios
import uuid

from turnstream.protocol.events import Approval, Error, Outcome, Snapshot
from turnstream.protocol.parts import ToolPart
from turnstream_cli.client import KEY_VARIABLE, Client, ClientError, Started
from turnstream_cli.exact import exact_call
from turnstream_cli.screen import Screen, one_line

GREETING = "Chatting with {agent} at {url}. Ctrl-C stops a reply, Ctrl-D leaves."
QUIET_S = 0.7
"""Longer than the gap before a held key repeats, and shorter than it takes to read a question."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="default: %(default)s")
    parser.add_argument("--agent", metavar="NAME", help="default: the server's default agent")
    parser.add_argument("--session", metavar="ID", help="go on with this conversation")
    parser.epilog = f"A server's API key or token is read from {KEY_VARIABLE}, or asked for."


def run(args: argparse.Namespace) -> None:
    for stream in (sys.stdin, sys.stdout):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    # A pasted text is one prompt, however many lines it has.
    readline.parse_and_bind("set enable-bracketed-paste on")
    client = Client(args.url, os.environ.get(KEY_VARIABLE))
    with asyncio.Runner() as runner:
        runner.run(client.__aenter__())
        try:
            Chat(runner, client, args.agent, args.session).converse()
        except ClientError as error:
            raise ClientError(one_line(str(error))) from None
        finally:
            runner.run(client.__aexit__())


class Chat:
    def __init__(
        self, runner: asyncio.Runner, client: Client, agent: str | None, conversation_id: str | None
    ) -> None:
        self._run = runner.run
        self._client = client
        self._agent = agent
        self._conversation_id = conversation_id
        self._interactive = sys.stdin.isatty()

    def converse(self) -> None:
        agents = self._log_in()
        if self._agent and agents and self._agent not in agents:
            raise ClientError(f"There is no agent {self._agent}. Choose from {', '.join(agents)}.")
        if self._interactive:
            agent = self._agent or next(iter(agents), "the default agent")
            print(one_line(GREETING.format(agent=agent, url=self._client.url)))
        with contextlib.suppress(EOFError):
            while True:
                if (prompt := input("> " if self._interactive else "")).strip():
                    self._take_turn(prompt)
        if self._interactive:
            hint = f"\nTo go on later, add --session {self._conversation_id}"
            print(hint if self._conversation_id else "")

    def _log_in(self) -> list[str]:
        """The server's agents. A wrong URL is reported at once, not waited out."""
        client = self._client
        patience_s, client.patience_s = client.patience_s, 0
        while True:
            try:
                listed = self._run(client.call("GET", "/api/agents"))
            except ClientError as error:
                if error.status != 401:
                    raise
                trouble = "refused the key" if client.key else "needs a key"
                client.key = None
                if self._interactive:
                    with contextlib.suppress(EOFError):
                        client.key = getpass.getpass(f"The server {trouble}. Key: ")
                if not client.key:
                    raise ClientError(f"The server {trouble}. Set {KEY_VARIABLE}.") from None
            else:
                client.patience_s = patience_s
                match listed:
                    case {"items": list(items)}:
                        return [item["id"] for item in items]
                raise ClientError(f"{client.url} is not a turnstream server.")

    def _take_turn(self, prompt: str) -> None:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        screen = Screen(sys.stdout, colour=colour)
        self._client.on_trouble = screen.trouble if self._interactive else None
        options = {"sessionId": self._conversation_id, "agentId": self._agent}
        turn = ChatTurn(self._client, screen, prompt, {k: v for k, v in options.items() if v})
        try:
            try:
                while call := self._run(turn.watch()):
                    self._run(turn.answer(call, self._ask(call, screen)))
            except KeyboardInterrupt:
                # A second Ctrl-C leaves the program.
                self._run(turn.stop())
                if not self._interactive:
                    raise
        except ClientError as error:
            if not self._interactive:
                raise
            screen.aside(str(error))
        if turn.started:
            self._conversation_id = turn.started.session_id
        if isinstance(turn.outcome, Error) and not self._interactive:
            sys.exit(1)

    def _ask(self, call: ToolPart, screen: Screen) -> bool:
        screen.end_line()
        print(f"The agent wants to run {exact_call(call.name, call.args)}", flush=True)
        if self._interactive:
            _discard_typing()
        try:
            return input("Allow it? [y/N] ").strip().lower() in ("y", "yes")
        except EOFError:
            print()
            return False


def _discard_typing() -> None:
    """Drop input until the keyboard has been quiet for a moment.

    What was typed before a question, or just as it came up, was meant for an earlier one.
    """
    typing = True
    while typing:
        typing = bool(select.select([sys.stdin], [], [], QUIET_S)[0])
        termios.tcflush(sys.stdin, termios.TCIFLUSH)


class ChatTurn:
    """One prompt and its reply. Any method can be cancelled, and another one called after it."""

    def __init__(
        self, client: Client, screen: Screen, prompt: str, options: dict[str, str]
    ) -> None:
        self.started: Started | None = None
        self.outcome: Outcome | None = None
        self._client = client
        self._screen = screen
        self._request = {"prompt": prompt, "request_id": str(uuid.uuid4()), **options}
        self._cursor: str | None = None
        self._answered: set[str] = set()
        self._stopped = False

    async def watch(self) -> ToolPart | None:
        """Show the reply to its end, or up to a call that needs an answer."""
        if call := self._pending():
            return call
        events = self._client.follow(await self._id(), self._cursor)
        async with contextlib.aclosing(events):
            async for self._cursor, event in events:
                self._screen.show(event)
                if isinstance(event, Outcome):
                    self.outcome = event
                elif isinstance(event, Approval | Snapshot) and (call := self._pending()):
                    return call
        return None

    async def answer(self, call: ToolPart, approved: bool) -> None:
        self._answered.add(call.id)
        try:
            await self._client.answer(await self._id(), call.id, approved)
        except ClientError as error:
            if error.status != 409:
                raise
            self._screen.aside(str(error))

    async def stop(self) -> None:
        self._stopped = True
        await self._client.stop(await self._id())
        await self.watch()

    async def _id(self) -> str:
        # If Ctrl-C cut the first request off, its repeat finds the turn that it may have started.
        self.started = self.started or await self._client.start(**self._request)
        return self.started.turn_id

    def _pending(self) -> ToolPart | None:
        calls = (part for part in self._screen.parts if isinstance(part, ToolPart))
        waiting = (c for c in calls if c.approval == "pending" and c.id not in self._answered)
        return None if self._stopped else next(waiting, None)
