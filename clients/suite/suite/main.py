"""Runs the scenarios side by side, or the benchmark."""

import argparse
import asyncio
import shlex
import signal
import sys
import traceback
from time import monotonic

from . import bench, peers, scenarios  # noqa: F401 (importing the scenarios registers them)
from .warm_up import warm_compilers
from .with_servers import run_with_servers
from .world import SCENARIOS, Shared, World


def named_command(text):
    name, _, command = text.partition("=")
    if not name or not (words := shlex.split(command)):
        raise argparse.ArgumentTypeError(f"give NAME=COMMAND, not {text!r}")
    return name, words


def parse_arguments():
    parser = argparse.ArgumentParser("clients/suite/run", description=__doc__)
    add = parser.add_argument
    add("--short", action="store_true", help="only a few scenarios")
    add("-k", action="append", metavar="WORD", help="only those whose name has this word")
    add("--protocol", type=int, choices=[2, 3], default=3)
    add("--jobs", type=int, default=16, help="how many scenarios run at once")
    add("--list", action="store_true", help="name the scenarios, and run none")
    add("--verbose", action="store_true", help="also name those that pass, with their times")
    add("--bench", action="store_true", help="run the benchmark instead")
    add("--peer", action="append", type=named_command, help="NAME=COMMAND: compare with it instead")
    add("--warm-up", type=int, default=0, metavar="SECONDS", help="work before the benchmark")
    add("--with-servers", action="store_true", help="run any program beside fresh servers")
    add("driver", nargs="*", help="after --, the driver and its arguments")
    arguments = parser.parse_args()
    if not arguments.driver and not arguments.list:
        parser.error("name the driver, after --")
    if arguments.jobs < 1:
        parser.error("--jobs must be 1 or more")
    if arguments.warm_up < 0 or (arguments.warm_up and not arguments.bench):
        parser.error("--warm-up needs --bench, and takes 0 or more seconds")
    if arguments.peer and (not arguments.bench or arguments.k or arguments.list):
        parser.error("--peer needs --bench, and takes no -k or --list")
    return arguments


def describe(error):
    frames = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in frames if "scenarios" in frame.filename] or frames
    return "".join(traceback.format_list(frames)) + f"  {type(error).__name__}: {error}"


async def run_scenarios(shared, chosen, arguments):
    jobs, began = asyncio.Semaphore(arguments.jobs), monotonic()

    async def run(each):
        async with jobs:
            began = monotonic()
            try:
                await World(shared, each.mode, each.own).run(each.function)
            except Exception as error:
                print(f"FAILED {each.name}\n{describe(error)}", flush=True)
                return False
            if arguments.verbose:
                print(f"ok {monotonic() - began:5.1f} s  {each.name}", flush=True)
            return True

    # Those with servers of their own take longest, and the shared cluster is the last to be ready.
    chosen.sort(key=lambda each: (each.own is None, each.own is None and each.mode == "cluster"))
    modes = {each.mode for each in chosen if each.own is None} - {"memory"}
    early = [shared.deployment(mode) for mode in modes]
    results = await asyncio.gather(*map(run, chosen), *early)
    passed = results.count(True)
    print(f"{passed} of {len(chosen)} scenarios passed in {monotonic() - began:.0f} s")
    return passed == len(chosen)


async def run(arguments):
    def wanted(name):
        return not arguments.k or any(word in name for word in arguments.k)

    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, asyncio.current_task().cancel)
    if arguments.with_servers:
        return await run_with_servers(arguments.driver)
    if arguments.peer:
        commands = {"cacheguard": arguments.driver, **dict(arguments.peer)}
        return await peers.compare(commands, arguments.protocol, arguments.warm_up)
    if arguments.bench:
        chosen = [each for each in bench.ROWS if wanted(each.__name__)]
    else:
        chosen = [s for s in SCENARIOS if wanted(s.name) and (s.short or not arguments.short)]
    if not chosen:
        print("error: nothing has such a name", file=sys.stderr)
        return False
    if arguments.list:
        print("\n".join(each.__name__ if arguments.bench else each.name for each in chosen))
        return True

    shared = Shared(arguments.driver, arguments.protocol)
    try:
        await shared.driver(0)
        if arguments.bench:
            await warm_compilers(shared, arguments.warm_up)
            passed = await bench.run(shared, chosen)
        else:
            passed = await run_scenarios(shared, chosen, arguments)
    finally:
        ended_well = await shared.stop()
    if not ended_well:
        print("FAILED: a driver did not exit with 0 when its input ended")
    return passed and ended_well


def main():
    try:
        sys.exit(not asyncio.run(run(parse_arguments())))
    except asyncio.CancelledError:
        sys.exit(130)
    except (OSError, AssertionError) as error:
        sys.exit(f"error: {error}")
