"""An agent for each optional package. The frameworks' models are their own fakes, because a
provider's package would raise the versions that can be installed."""

import sys
from pathlib import Path

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel

from turnstream import MCP, ModelAgent
from turnstream.adapters.langgraph import LangGraphAgent
from turnstream.adapters.pydantic_ai import PydanticAIAgent

_SERVER = Path(__file__).parents[1] / "integration" / "model" / "mcp_server.py"


def add(a: int = 2, b: int = 3) -> int:
    """Adds two numbers."""
    return a + b


def _ask(state):
    return {"messages": [AIMessage("", tool_calls=[{"id": "c1", "name": "add", "args": {}}])]}


async def _answer(state):
    model = GenericFakeChatModel(messages=iter(["Five."]))
    return {"messages": [await model.ainvoke(state["messages"])]}


_steps = [("ask", _ask), ("tools", ToolNode([add])), ("answer", _answer)]
_graph = StateGraph(MessagesState).add_sequence(_steps).add_edge(START, "ask").compile()

mcp = ModelAgent("mcp", tools=[MCP([sys.executable, str(_SERVER)])])
langgraph = LangGraphAgent("langgraph", _graph)
pydantic_ai = PydanticAIAgent(
    "pydantic-ai", Agent(TestModel(custom_output_text="Five."), tools=[add])
)
