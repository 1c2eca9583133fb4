"""A measure is an async generator that does one run and yields its figures."""

from bench.measures import (
    branches,
    capacity,
    encodings,
    growth,
    migration,
    recovery,
    storage,
    turns,
    viewers,
    waiting,
    working_day,
    writes,
)

_PEERS = {
    "day": working_day.capacity,
    "day-cost": working_day.cost,
    "capacity": capacity.capacity,
    "saturation": capacity.saturation,
    "peer-load": capacity.peer_load,
    "idle": turns.idle,
    "short": turns.short,
    "fan-out": viewers.fan_out,
}
_LIMITS = {
    "quiet": viewers.quiet,
    "resume": viewers.resume,
    "reconnect": recovery.reconnect,
    "takeover": recovery.takeover,
    "stop": recovery.stop,
    "database": storage.database,
    "branches": branches.branches,
    "writes": writes.writes,
    "waiting": waiting.waiting,
}
_CORNERS = {
    "curve": capacity.curve,
    "uneven": capacity.uneven,
    "encodings": encodings.encodings,
    "shapes": turns.shapes,
    "rates": turns.rates,
    "adapters": turns.adapters,
    "dev": turns.dev,
    "start-up": growth.start_up,
    "scaling": growth.scaling,
    "migration": migration.migration,
}

MEASURES = _PEERS | _LIMITS | _CORNERS | {"soak": growth.soak}
GROUPS = {"peers": list(_PEERS), "limits": list(_LIMITS), "corners": list(_CORNERS)}
RUN_ONCE = {"curve", "migration", "soak"}
