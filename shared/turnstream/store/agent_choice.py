"""Which agent answers in a conversation when a request names none.

The default agent depends on which workers are up, so it can differ from one turn to the next. A
conversation that has no agent of its own therefore stays with the agent of its first turn.
"""

from collections.abc import Callable, Container
from typing import NamedTuple

import sqlalchemy as sa

from turnstream.store import workers
from turnstream.store.conversations import Locked
from turnstream.store.schema import messages, turns


class Catalog(NamedTuple):
    agents: Container[str]
    """Those that workers had announced a moment ago."""
    admit: Callable[[str | None], str]
    """Gives the wanted agent, or the default one. Refuses if it cannot take a turn."""


def choose(db: sa.Connection, here: Locked, replaced: str | None, catalog: Catalog) -> str:
    """`replaced` is the agent of the reply that this turn regenerates."""
    agent = here.agent_id or replaced or here.first_agent_id
    if agent is None or agent in catalog.agents:
        return catalog.admit(agent)
    served = {name for worker in workers.known(db) for name in worker.agents}
    if agent in served:  # it is newer than the catalog
        return agent
    # The agent has been retired. If nobody chose it, the conversation goes on with another.
    earlier = (
        sa.select(turns.c.agent_id).join(messages).where(messages.c.conversation_id == here.id)
    )
    successor = earlier.where(turns.c.agent_id.in_(served)).order_by(messages.c.position).limit(1)
    return catalog.admit(here.agent_id or db.scalar(successor))
