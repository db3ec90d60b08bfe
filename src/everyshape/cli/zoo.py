"""`everyshape run zoo`: real packages' export scripts against their record."""

import argparse
import statistics
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing

from everyshape.cli.options import write_outputs
from everyshape.conformance.matrix import is_in_shard
from everyshape.engine.workspace import usable_cores
from everyshape.options import Options
from everyshape.repair.repairing import DEFAULT_SECONDS
from everyshape.report.terminal import printable
from everyshape.results.record import Record, update_record
from everyshape.results.result import Result
from everyshape.spec.errors import InputError
from everyshape.spec.quantities import seconds
from everyshape.stacks.interpreters import Interpreters
from everyshape.zoo.catalog import FAMILY, Entry, entry_id, is_in_zoo, zoo_entries
from everyshape.zoo.checking import Commands


def run_zoo(arguments: argparse.Namespace, options: Options) -> list[Result]:
    """Each entry goes into --out as soon as it is done, in place of what it had there, unless it has no verdict."""
    if others := [name for name in arguments.cases if not is_in_zoo(name)]:
        raise InputError(f"the zoo has a record of its own: run {others[0]} with another command")
    if (
        options != Options(jobs=options.jobs, matrix=options.matrix)
        or arguments.fixed
        or arguments.remove_stacks
    ):
        raise InputError(
            "the zoo's scripts are checked with no flag: to give one, use `everyshape check zoo/NAME.py`"
        )
    if arguments.resume and not arguments.out:
        raise InputError("--resume goes on from the results in a folder: name it with --out")
    entries = [entry for entry in zoo_entries(arguments.cases) if is_in_shard(entry.id, arguments.shard)]
    out = arguments.out and arguments.out / FAMILY
    earlier = Record(out).results() if arguments.resume else []
    limit = seconds(arguments.fix_time) if arguments.fix_time else DEFAULT_SECONDS
    jobs, stopping = options.jobs or 1, threading.Event()
    results, times = list[Result](), dict[str, float]()

    def save(entry: Entry, own: Sequence[Result], what: str, started: float) -> None:
        if out and all(result.is_firm and result.status != "invalid" for result in own):
            keys = {result.key for result in own}
            update_record(out, own, lambda old: entry_id(old.case) == entry.id and old.key not in keys)
        print(printable(f"{entry.id}: {what}, after {time.monotonic() - started:.0f} s"), file=sys.stderr)

    def run(entry: Entry) -> list[Result]:
        own = [
            result
            for result in earlier
            if entry_id(result.case) == entry.id and entry.is_script(result.script)
        ]
        if not own:
            commands.build(entry)
            started = time.monotonic()
            own = commands.check(entry)
            times[entry.id] = time.monotonic() - started
            save(entry, own, ", ".join(result.verdict for result in own), started)
        for index, result in enumerate(own):
            if arguments.fix and result.is_finding and not result.repair:
                started = time.monotonic()
                own[index] = fixed = commands.fix(entry, result, limit)
                save(entry, own, f"fix: {fixed.repair['status'] if fixed.repair else 'not run'}", started)
        return own

    interpreters = Interpreters(lambda event: print(event, file=sys.stderr), stopping)
    commands = Commands(interpreters, max(1, usable_cores() // jobs), stopping)
    with closing(interpreters), ThreadPoolExecutor(jobs) as pool:
        try:
            for done in as_completed([pool.submit(run, entry) for entry in entries]):
                results += done.result()
        finally:
            stopping.set()
            pool.shutdown(wait=False, cancel_futures=True)
            write_outputs(arguments, results)
    if times:
        slowest = max(times, key=times.__getitem__)
        median = statistics.median(times.values())
        print(f"check took a median of {median:.0f} s, and {times[slowest]:.0f} s for {slowest}", end="\n\n")
    return results
