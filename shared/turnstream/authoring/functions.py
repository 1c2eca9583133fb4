"""Python functions as tools."""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from functools import partial
from typing import Any, Generic, ParamSpec, TypeVar, overload

from turnstream.authoring.outputs import File
from turnstream.authoring.tools import TIMEOUT_S, Emit, Policy, Run, Tool
from turnstream.authoring.turn import Turn
from turnstream.protocol.events import Data
from turnstream.runtime import threads

P = ParamSpec("P")
R = TypeVar("R")


class FunctionTool(Tool, Generic[P, R]):
    def __init__(
        self,
        function: Callable[P, R],
        policy: Policy,
        name: str | None = None,
        description: str | None = None,
    ) -> None:
        # Here, so that a process with no tools does not import pydantic.
        from turnstream.authoring.signatures import Signature

        if not callable(function):
            raise TypeError(f"a tool is a function or an MCP(...), not {function!r}")
        if isinstance(function, FunctionTool):
            function = function._function
        inner = function.func if isinstance(function, partial) else function
        name = name or str(getattr(inner, "__name__", type(inner).__name__))
        self._function: Callable[..., Any] = function
        self._signature = Signature(function, name)
        description = description or inspect.getdoc(inner) or ""
        super().__init__(name, description, self._signature.schema, policy)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._function(*args, **kwargs)
        return result

    def bind(self, args: dict[str, Any]) -> Run:
        return partial(self._run, self._signature.keywords(args))

    async def _run(self, keywords: dict[str, Any], turn: Turn, emit: Emit) -> Any:
        call = partial(
            self._function, **keywords, **dict.fromkeys(self._signature.turn_names, turn)
        )
        is_async = inspect.iscoroutinefunction(call) or inspect.isasyncgenfunction(call)
        result = call() if is_async else await _in_thread(call, emit)
        # A plain decorator around an async function hides what it is until it is called.
        if inspect.isawaitable(result):
            return await result
        return await _drain(result, emit) if inspect.isasyncgen(result) else result


async def _drain(outputs: AsyncGenerator[Any, Any], emit: Emit) -> Any:
    result = None
    async with contextlib.aclosing(outputs):
        async for output in outputs:
            if isinstance(output, Data | File):
                emit(output)
                await asyncio.sleep(0)
            else:
                result = output
    return result


async def _in_thread(call: Callable[[], Any], emit: Emit) -> Any:
    loop, abandoned = asyncio.get_running_loop(), threading.Event()

    def drain(outputs: Generator[Any, Any, Any]) -> Any:
        result = None
        with contextlib.closing(outputs):
            while not abandoned.is_set():
                try:
                    output = next(outputs)
                except StopIteration as end:
                    return result if end.value is None else end.value
                if isinstance(output, Data | File):
                    loop.call_soon_threadsafe(emit, output)
                else:
                    result = output
        return None

    def work() -> Any:
        try:
            result = call()
            return drain(result) if inspect.isgenerator(result) else result
        except StopIteration as error:  # which an asyncio future cannot carry
            raise RuntimeError("StopIteration") from error

    try:
        return await loop.run_in_executor(threads.POOL, contextvars.copy_context().run, work)
    finally:
        abandoned.set()


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool = False,
    repeatable: bool = False,
    timeout_s: float = TIMEOUT_S,
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    approval: bool = False,
    repeatable: bool = False,
    timeout_s: float = TIMEOUT_S,
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Any,
) -> Any:
    """Give a tool options. A function that needs none can be passed to `ModelAgent` as it is.

    - `approval`: the turn's owner must say yes to each call.
    - `repeatable`: a call that a crash cut off may run again.
    - `timeout_s`: how long a call may take.
    """
    make = partial(FunctionTool, policy=Policy(**options), name=name, description=description)
    return make if function is None else make(function)
