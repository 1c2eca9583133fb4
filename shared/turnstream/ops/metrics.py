"""Prometheus metrics. Each is touched once a turn or once a viewer, never once a token."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

# Not the default registry, which belongs to the app that embeds this one.
REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


def _counter(name: str, about: str, *labels: str) -> Counter:
    return Counter(f"turnstream_{name}", about, labels, registry=REGISTRY)


def _gauge(name: str, about: str, *labels: str) -> Gauge:
    return Gauge(f"turnstream_{name}", about, labels, registry=REGISTRY)


def _seconds(name: str, about: str, *labels: str) -> Histogram:
    name = f"turnstream_{name}_seconds"
    return Histogram(name, about, labels, registry=REGISTRY, buckets=_SECONDS)


TURNS = _counter("turns", "Turns committed by this process", "agent", "status")
TOKENS = _counter("tokens", "Tokens that agents reported for committed turns", "agent", "kind")
TAKEOVERS = _counter("takeovers", "Turns claimed after a worker died", "agent")
RESUMES = _counter("resumes", "Viewers that attached with a cursor")
WEBHOOKS = _counter("webhooks", "Tries at delivering a webhook", "result")
VIEWERS = _gauge("viewers", "Open viewers")
RUNNING = _gauge("running_turns", "Turns that this worker holds")
QUEUE_DEPTH = _gauge("queue_depth", "Turns that wait for a worker", "agent")
QUEUE_WAIT = _seconds("queue_wait", "From acceptance to the first claim", "agent")
FIRST_TOKEN = _seconds("first_token", "From acceptance to the agent's first output", "agent")
LOOP_LAG = _seconds("event_loop_lag", "How late the event loop ran a timer")
