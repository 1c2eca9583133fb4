"""Measure turnstream and its peers: the servers on one core, the load and the model on another."""

import argparse
import gc
import inspect
import os
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

import uvloop

from bench import chart
from bench.lab import Lab, Options
from bench.measures import GROUPS, MEASURES, RUN_ONCE
from bench.results import Results
from bench.systems import Missing
from tests.harness.services import program

RESULTS = Path(__file__).parent / "results"


def parse() -> argparse.Namespace:
    listing = [f"  {name:<12}{inspect.getdoc(m).splitlines()[0]}" for name, m in MEASURES.items()]
    groups = [f"  {name:<12}{' '.join(members)}" for name, members in GROUPS.items()]
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=__doc__,
        epilog="\n".join(["measures:", *listing, "", "groups:", *groups]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("measures", nargs="*", metavar="MEASURE", help="measures or groups; all but soak if none")
    add("--runs", type=int, help="runs to take the median of (3)")
    add("--seconds", type=float, help="how long each steady load is watched (6)")
    add("--minutes", type=float, help="how long the soak lasts (20)")
    add("--streams", type=int, help="turnstream's capacity: a guess, or in place of the last found")
    add("--peer-streams", type=int, help="the same for the AI SDK")
    add("--against", type=Path, metavar="CHECKOUT", help="day and day-cost: in place of the AI SDK")
    add("--quick", action="store_true", help="tiny sizes, only to see that a measure works")
    add("--report", action="store_true", help="print the saved results, and run nothing")
    add("--results", type=Path, metavar="FILE", help="where results are kept (in bench/results/)")
    args = parser.parse_args()
    for name in set(args.measures) - {*MEASURES, *GROUPS}:
        parser.error(f"there is no measure named {name!r}")
    if args.against and not (args.against / "cli" / "turnstream_cli").is_dir():
        parser.error(f"{args.against} is not a checkout of turnstream")
    return args


async def run(names: list[str], runs: int, options: Options, results: Results) -> list[str]:
    """Returns the measures that failed. One failure does not hold up the rest."""
    failed = []
    async with Lab(options, results) as lab:
        for name in names:
            began = time.monotonic()
            results.begin(name)
            try:
                for number in range(1 if name in RUN_ONCE else runs):
                    print(f"{name}, run {number + 1}", file=sys.stderr)
                    async for figure in MEASURES[name](lab):
                        results.add(figure)
                    gc.collect()
            except Missing as missing:
                print(f"{name} needs {missing}.", file=sys.stderr)
                failed.append(name)
            except Exception:
                traceback.print_exc()
                failed.append(name)
            else:
                print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
                print(f"\n{results.table(name)}\n", flush=True)
    return failed


def prepare_process() -> None:
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        sys.exit("The benchmarks need Linux and two cores.")
    if not (program("redis-server") and program("initdb")):
        sys.exit("The benchmarks need Redis and PostgreSQL installed.")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A pause of the load's own would be charged to the system under test.
    gc.freeze()
    gc.set_threshold(100_000, 50, 1000)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def main() -> None:
    args = parse()
    results = Results(args.results or RESULTS / ("quick.json" if args.quick else "results.json"))
    wanted = [name for word in args.measures or GROUPS for name in GROUPS.get(word, [word])]
    failed = []
    if args.report:
        saved = [name for name in (wanted if args.measures else MEASURES) if name in results.names]
        print("\n\n".join(map(results.table, saved)))
    else:
        prepare_process()
        runs, seconds, minutes = (1, 1, 0.1) if args.quick else (3, 6, 20)
        seconds, minutes = args.seconds or seconds, args.minutes or minutes
        options = Options(
            args.quick, seconds, minutes, args.streams, args.peer_streams, args.against
        )
        failed = uvloop.run(run(list(dict.fromkeys(wanted)), args.runs or runs, options, results))
    if curves := results.curves():
        results.path.with_suffix(".svg").write_text(chart.draw(curves))
    if failed:
        sys.exit(f"Failed: {' '.join(failed)}")


if __name__ == "__main__":
    main()
