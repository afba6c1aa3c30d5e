"""Time tensorc beside its peers, on the same data, after checking that the answers agree."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import cases, compare, contenders, machine, results, suite, sweep, tuning
from .arena import Arena
from .worker import Worker, describe
from .workloads import spins

_GROUPS = "\n".join(f"  {group:<12} {' '.join(names)}" for group, names in cases.GROUPS.items())


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"groups and their workloads:\n{_GROUPS}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("names", nargs="*", help="workloads or groups (default: all)")
    add("--device", action="append", help="may be repeated (default: cpu, and cuda if there is one)")
    add("--peers", type=lambda text: text.split(","), metavar="A,B", help=f"any of {', '.join(contenders.PEERS)}")
    add("--dtype", action="append", help="only the rows in this dtype; may be repeated")
    add("--tiny", action="store_true", help="small sizes, to check the answers; times mean nothing")
    add("--scale", type=int, default=1, metavar="N", help="multiply the last number of each size")
    add("--json", type=Path, metavar="FILE", help="save the time of every round, for python -m benchmarks.draw")
    add("--timeout", type=float, default=60, metavar="SECONDS", help="for one step of one library (default: 60)")
    add("--keep-caches", action="store_true", help="reuse what earlier runs compiled, and report no first calls")
    add("--instances", type=Path, metavar="DIR", help="the G-set's folder (default: random graphs)")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--sweep", action="store_true", help="the time for an element at many shapes, beside one eager peer")
    add("--tuning", action="store_true", help="time the default schedules beside tuned ones, not peers")
    add("--compare", nargs="+", metavar="REV", help="time a revision beside a later one, or beside the working tree")
    return parser


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_intermixed_args(arguments)
    if unknown := [name for name in options.names if name not in (*cases.NAMES, *cases.GROUPS)]:
        parser.error(f"there is no workload {unknown[0]!r}; choose from {', '.join([*cases.NAMES, *cases.GROUPS])}")
    for name in options.peers or ():
        if name not in contenders.PEERS:
            parser.error(f"there is no peer {name!r}; choose from {', '.join(contenders.PEERS)}")
    if options.compare and len(options.compare) > 2:
        parser.error("--compare takes one revision or two; put the workloads before it")
    if options.sweep and not set(cases.expand(options.names)) & set(sweep.NAMES):
        parser.error(f"--sweep takes any of {', '.join(sweep.NAMES)}")
    if options.sweep and (options.dtype or options.scale > 1):
        parser.error("--sweep has its own sizes and dtypes, and takes no --scale or --dtype")
    if options.tuning and options.json:
        parser.error("--tuning only prints its table, and takes no --json")
    if options.peers and (options.tuning or options.compare):
        parser.error("--tuning and --compare time tensorc alone, and take no --peers")
    if options.scale < 1:
        parser.error(f"--scale must be 1 or more, not {options.scale}")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json takes a file in a folder that exists, not {options.json}")
    for name in spins.INSTANCES.values() if options.instances else ():
        if not (options.instances / name).is_file():
            parser.error(f"--instances takes a folder with the G-set's files, and {options.instances} has no {name}")
    return options


def devices_present(timeout: float) -> list[str]:
    with Worker(timeout) as worker:
        try:
            worker.call(machine.describe, "cuda")
        except Exception:
            return ["cpu"]
    return ["cpu", "cuda"]


def installed_peers(wanted: Sequence[str], device: str) -> list[str]:
    """It says which of them are missing."""
    for name in wanted:
        if contenders.runs_on(name, device) and not contenders.is_installed(name):
            peer = contenders.PEERS[name]
            print(f"{name} is not installed: pip install {peer.package or peer.library}")
    return list(filter(contenders.is_installed, wanted))


def run_on(
    device: str,
    chosen: list[cases.Case],
    options: argparse.Namespace,
    trees: Mapping[str, Path],
    runs: list[results.Run],
) -> int:
    def save() -> None:
        if options.json:
            results.save(options.json, runs)

    with Arena(device, options.timeout, options.tiny, options.keep_caches, trees) as arena:
        try:
            facts = arena.worker("tensorc").call(machine.describe, device)
        except Exception as error:
            sys.exit(f"the benchmarks cannot start: {describe(error)}")
        facts |= dict(zip(("before", "after"), [*options.compare, "the working tree"])) if options.compare else {}
        print(*(f"{name}: {fact}" for name, fact in facts.items()), sep="\n")
        kind = "tiny" if options.tiny else "compare" if options.compare else "sweep" if options.sweep else "table"
        runs.append(run := results.Run(device, facts, kind))
        if options.compare:
            return compare.main(run, chosen, arena, save)
        usual = ["torch" if cases.is_gpu(device) else "numpy"] if options.sweep else list(contenders.PEERS)
        peers = installed_peers(options.peers or usual, device)
        if options.sweep:
            return sweep.main(run, options.names, arena, peers, save)
        return suite.main(run, chosen, arena, peers, options.instances, save)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    statuses, runs = [], []
    with tempfile.TemporaryDirectory() as folder:
        revisions = zip(("before", "tensorc"), options.compare or ())
        trees = {name: compare.export(revision, Path(folder, name)) for name, revision in revisions}
        for device in options.device or devices_present(options.timeout):
            chosen = cases.select(device, options.names, options.tiny, options.scale)
            chosen = [case for case in chosen if case.dtype in (options.dtype or [case.dtype])]
            if not chosen:
                print(f"The table of {device} has no such row.")
            elif options.tuning:
                statuses.append(tuning.main(chosen, device, options.tiny, options.timeout, bool(options.names)))
            else:
                statuses.append(run_on(device, chosen, options, trees, runs))
    return max(statuses, default=1)


if __name__ == "__main__":
    sys.exit(main())
