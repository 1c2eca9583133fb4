"""Run real replicas, workers, Redis and PostgreSQL under a seeded schedule of faults."""

import argparse
import signal
import sys
import tempfile

import uvloop

from tests.chaos.faults import DECK, schedule
from tests.chaos.run import run

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--turns", type=int, default=600, help="send at least this many")
parser.add_argument("--faults", type=int, default=len(DECK))
parser.add_argument("--users", type=int, default=60, help="clients at once")
parser.add_argument("--sabotage", choices=["fence", "gap", "forget"], help="break a safeguard")
options = parser.parse_args()
options.faults = schedule(options.seed, options.faults)

# As with Ctrl-C, so that the servers are ended too.
signal.signal(signal.SIGTERM, signal.default_int_handler)
folder = tempfile.mkdtemp(prefix="turnstream-chaos-")
print(f"logs         {folder}", flush=True)
report = uvloop.run(run(folder, **vars(options)))
print(report)
sys.exit(bool(report.findings))
