"""Agents: whatever turns a `Turn` into output."""

import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Literal, get_args, overload

from turnstream.authoring.outputs import Output
from turnstream.authoring.turn import Turn

Recovery = Literal["interrupt", "continue", "redo"]
AgentFunction = Callable[[Turn], AsyncIterator[Output]]


class Agent(ABC):
    """`recovery` says what becomes of a turn whose worker dies or shuts down.

    - "interrupt": it ends as `interrupted` with what it has. Nothing runs twice.
    - "continue": the agent runs again, after all that it had streamed.
    - "redo": the agent runs again from its last tool record or checkpoint. Later output is
      taken back.
    """

    file_copies = 3
    """About how many times it holds its turn's files in memory. A worker makes room for that."""

    def __init__(
        self, name: str, *, description: str | None = None, recovery: Recovery = "interrupt"
    ) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[\w.:/-]{1,100}", name):
            raise ValueError(f"an agent's name is letters, digits and _.:/-, not {name!r}")
        if recovery not in get_args(Recovery):
            raise ValueError(f"recovery must be one of {get_args(Recovery)}, not {recovery!r}")
        self.name = name
        self.description = description
        self.recovery = recovery

    @abstractmethod
    def __call__(self, turn: Turn) -> AsyncIterator[Output]: ...


class FunctionAgent(Agent):
    def __init__(self, function: AgentFunction, name: str | None, recovery: Recovery) -> None:
        if not inspect.isasyncgenfunction(inspect.unwrap(function)):
            raise TypeError(f"{function.__name__} must be an `async def` that yields")
        description = inspect.getdoc(function)
        super().__init__(name or function.__name__, description=description, recovery=recovery)
        self._function = function

    def __call__(self, turn: Turn) -> AsyncIterator[Output]:
        return self._function(turn)


@overload
def agent(function: AgentFunction, /) -> Agent: ...
@overload
def agent(
    *, name: str | None = None, recovery: Recovery = "interrupt"
) -> Callable[[AgentFunction], Agent]: ...
def agent(
    function: AgentFunction | None = None,
    /,
    *,
    name: str | None = None,
    recovery: Recovery = "interrupt",
) -> Agent | Callable[[AgentFunction], Agent]:
    """Make an agent of an async generator function. Its docstring is the description."""
    make = partial(FunctionAgent, name=name, recovery=recovery)
    return make(function) if function else make
