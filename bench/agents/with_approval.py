from turnstream import ModelAgent, tool


@tool(approval=True)
async def lookup(size: int) -> str:
    """Text of the given length."""
    return "x" * size


assistant = ModelAgent("assistant", tools=[lookup])
