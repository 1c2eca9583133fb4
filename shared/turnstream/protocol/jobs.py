"""A job: the request that some worker run a turn."""

from typing import NamedTuple

from turnstream.runtime import shares


class Job(NamedTuple):
    agent: str
    turn_id: str
    owner_tag: str

    @classmethod
    def of(cls, agent: str, turn_id: str, owner: str) -> "Job":
        return cls(agent, turn_id, shares.tag(owner))
