"""What an agent is told of its turn."""

from turnstream.authoring.turn import Turn
from turnstream.protocol.history import HistoryMessage, ToolCall
from turnstream.protocol.parts import FilePart
from turnstream.settings import Settings
from turnstream.store import history
from turnstream.store.attempts import Claim
from turnstream.store.database import Database


async def load_turn(db: Database, claim: Claim, settings: Settings) -> Turn:
    """The turn as its row has it. Its history ends at its own prompt."""
    records: dict[str, ToolCall] = {}
    if claim.only_prompt and not claim.parts:
        earlier = [HistoryMessage("user", claim.only_prompt)]
    else:
        earlier, records = await db.run(history.read, claim, settings.history_messages + 1)
    while earlier and earlier[-1].role != "user":
        earlier.pop()
    prompt = earlier.pop() if earlier else HistoryMessage("user", [])
    return Turn(
        prompt=prompt.content,
        files=[part for part in prompt.parts if isinstance(part, FilePart)],
        history=earlier,
        owner=claim.owner,
        claims=claim.request["claims"],
        context=claim.request["context"],
        parts=claim.parts,
        calls=records,
        checkpoint=claim.checkpoint,
        id=claim.id,
        conversation_id=claim.conversation_id,
        settings=settings,
    )
