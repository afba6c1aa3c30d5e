"""Time tensorc beside its peers, on the same data, after checking that the answers agree."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from . import cases, cold, contenders, machine, report, sampling, spins, steady, tuning
from .results import Failure, Measurement
from .worker import Worker


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(cases.NAMES)} (default: all)")
    parser.add_argument("--device", default="cpu", help="cpu or cuda; others meet the CPU's peers (default: cpu)")
    parser.add_argument("--tiny", action="store_true", help="small sizes, to check the answers; times mean nothing")
    parser.add_argument("--tuning", action="store_true", help="time the default schedules beside tuned ones, not peers")
    parser.add_argument("--scale", type=int, default=1, metavar="N", help="multiply the last number of each size")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save the time of every round")
    parser.add_argument("--timeout", type=float, default=90, metavar="SECONDS", help="for one row (default: 90)")
    parser.add_argument("--instances", type=Path, metavar="DIR", help="the G-set's folder (default: random graphs)")
    options = parser.parse_intermixed_args(arguments)
    if unknown := [name for name in options.names if name not in cases.NAMES]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join(cases.NAMES)}")
    if options.tuning and options.json:
        parser.error("--tuning only prints its table, and takes no --json")
    if options.scale < 1:
        parser.error(f"--scale must be 1 or more, not {options.scale}")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json takes a file in a folder that exists, not {options.json}")
    for name in spins.INSTANCES.values() if options.instances else ():
        if not (options.instances / name).is_file():
            parser.error(f"--instances takes a folder with the G-set's files, and {options.instances} has no {name}")
    return options


def run(case: cases.Case, options: argparse.Namespace, worker: Worker) -> Measurement | Failure:
    try:
        if case.cold:
            return cold.measure(case, options.device, options.tiny, options.timeout)
        if case.workload == "import":
            return cold.measure_import(case, options.tiny)
        if case.workload in sampling.NAMES:
            return worker.call(sampling.measure, case, options.device, options.tiny, options.instances)
        return worker.call(steady.measure, case, options.device, options.tiny)
    except Exception as error:
        return Failure(case, f"{type(error).__name__}: {error}")


def with_installed_peers(chosen: list[cases.Case]) -> tuple[list[cases.Case], list[str]]:
    """The cases that can run, and what to say of the others. NumPy stands in for any peer but a sampler."""
    kept, notices = [], []
    for case in chosen:
        peer = contenders.CONTENDERS[case.peer]
        advice = f"pip install {peer.package or peer.library}"
        if contenders.is_installed(case.peer):
            kept.append(case)
        elif case.workload in sampling.NAMES:
            notices.append(f"Left out, as {case.name} needs {case.peer}: {advice}")
        else:
            kept.append(replace(case, peer="numpy"))
            notices.append(f"Not installed, so NumPy stands in for {case.peer}: {advice}")
    return kept, list(dict.fromkeys(notices))


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    chosen = cases.select(options.device, options.names, options.tiny, options.scale)
    if options.tuning:
        return tuning.main(chosen, options.device, options.tiny, options.timeout, every_size=bool(options.names))
    chosen, notices = with_installed_peers(chosen)
    results = []
    with Worker(options.timeout) as worker:
        try:
            facts = worker.call(machine.describe, options.device)
        except Exception as error:
            sys.exit(f"the benchmarks cannot start: {error}")
        for name, fact in facts.items():
            print(f"{name}: {fact}")
        for notice in notices:
            print(notice)
        print(f"\n{report.HEADER}", flush=True)
        for case in chosen:
            results.append(run(case, options, worker))
            print(report.row(results[-1]), flush=True)
            if options.json:
                options.json.write_text(report.as_json(facts, results))
    print(f"\n{report.LEGEND}")
    if any(case.workload in sampling.NAMES for case in chosen):
        print(report.SAMPLING)
    if options.device == "cpu":
        print(report.PAGE_FAULTS)
    return int(any(isinstance(result, Failure) for result in results))


if __name__ == "__main__":
    sys.exit(main())
