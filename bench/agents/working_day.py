from turnstream import ModelAgent

SENTENCE = "Text that a search has found. "


async def lookup(size: int) -> str:
    """Text of the given length."""
    return SENTENCE * (size // len(SENTENCE))


assistant = ModelAgent(
    "assistant", instructions="Be brief, and cite a source. " * 62, tools=[lookup]
)
