"""A conversation as its user believes it to be, from what they sent and were told. No I/O."""

from dataclasses import dataclass, field

from tests.chaos.script import Order, bytes_of, digest
from tests.harness.client import parts_of, text_of


@dataclass(eq=False, kw_only=True)
class Node:
    parent: "Node | None"
    id: str | None = None

    @property
    def branch(self):
        """From the first message to this one."""
        return [*(self.parent.branch if self.parent else []), self]

    @property
    def view(self):
        """What an agent must be told of this message, or None if it must be left out."""
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class Prompt(Node):
    order: Order
    files: list[str]
    rewritten: bool = False
    """Its text was changed in place, and its reply deleted."""

    @property
    def text(self):
        return f"{self.order}{' rewritten' * self.rewritten}"

    @property
    def view(self):
        return ["user", self.text, [digest(bytes_of(name)) for name in self.files]]


@dataclass(eq=False, kw_only=True)
class Reply(Node):
    parent: Prompt
    how: str
    """One of "send", "edit", "regenerate" and "retry"."""
    agent: str
    approves: bool
    retry_of: "Reply | None" = None
    frames: list = field(default_factory=list)
    connections: int = 0
    may_abort: bool = False
    stop_answer: dict | None = None

    @property
    def outcome(self):
        ended = self.frames and self.frames[-1].event in ("done", "error")
        return self.frames[-1].data["stopReason"] if ended else None

    @property
    def parts(self):
        return parts_of(self.frames)

    @property
    def tries(self):
        """The replies that this one goes on from, and itself."""
        return [*(self.retry_of.tries if self.retry_of else []), self]

    @property
    def view(self):
        names = [part["name"] for part in self.parts if part["type"] in ("file", "tool")]
        return ["assistant", text_of(self.frames), names] if self.parts else None


@dataclass
class Conversation:
    id: str | None = None
    nodes: list[Node] = field(default_factory=list)
    """Every message that must still be there, oldest first."""
    replies: list[Reply] = field(default_factory=list)
    """Deleted ones too."""
    head: Node | None = None
    switches: int = 0
    trouble: tuple[str, str] | None = None
    """Why its user gave up on it: the kind of finding, and the details."""

    def add(self, node):
        self.nodes.append(node)
        if isinstance(node, Reply):
            self.replies.append(node)
        self.head = node
        return node

    def switch_to(self, node):
        self.head = [other for other in self.nodes if node in other.branch][-1]
        self.switches += 1

    def rewrite(self, reply):
        self.nodes.remove(reply)
        self.head = reply.parent
        self.head.rewritten = True

    def versions_of(self, node):
        return [other for other in self.nodes if other.parent is node.parent]

    @property
    def leaves(self):
        parents = {node.parent for node in self.nodes}
        return [node for node in self.nodes if node not in parents]

    @property
    def retryable(self):
        retried = {reply.retry_of for reply in self.replies}
        failed = [reply for reply in self.replies if reply.outcome in ("error", "interrupted")]
        return [reply for reply in failed if reply in self.nodes and reply not in retried]
