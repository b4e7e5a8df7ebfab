"""Compares incx with DuckDB on random queries and histories of builds, and shrinks the cases that differ."""

import argparse
import os
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Generic

import histories
import history_cases
import query_cases
from dice import Trace
from engines import Outcome
from shrink import Case, Shrinker

# A run in which fewer cases than this are compared to their end has checked too little.
LEAST_COMPARED = 0.6


@dataclass
class Suite(Generic[Case]):
    name: str
    generate: Callable[[int, Trace], Case]
    compare: Callable[[str, list[Case]], list[Outcome]]
    seeds_per_batch: int

    def run(self, binary: str, seeds: list[int]) -> list[Outcome]:
        return self.compare(binary, [self.generate(seed, Trace()) for seed in seeds])

    def shrunk(self, options: argparse.Namespace, seed: int, first: Outcome) -> str:
        outcomes = [first]

        def fails(case: Case) -> bool:
            [outcome] = self.compare(options.incx, [case])
            is_alike = outcome.verdict == first.verdict and (
                first.verdict == "differs" or cause(outcome) == cause(first)
            )
            outcomes.extend([outcome] * is_alike)
            return is_alike

        case = Shrinker(partial(self.generate, seed), fails, options.shrink_seconds).shrink()
        return f"\n== --{self.name} {seed} {first.verdict}\n{case}\n{outcomes[-1].detail[:1000]}"


SUITES: list[Suite[Any]] = [
    Suite("queries", query_cases.generate, query_cases.compare, query_cases.SEEDS_PER_BATCH),
    Suite("histories", histories.generate, history_cases.compare, history_cases.SEEDS_PER_BATCH),
]


def cause(outcome: Outcome) -> str:
    """An outcome's first line, without the names and values that vary from case to case."""
    if outcome.verdict in ("same", "differs"):
        return outcome.detail if outcome.verdict == "same" else ""
    line = outcome.detail.removeprefix("error: ").partition("\n")[0]
    return re.sub(r"""`[^`]*`|"[^"]*"|'[^']*'|\(.*\)|\b[abc]\d?\.\w+|-?\d[\d.]*""", "_", line)[:100]


def seed_list(text: str) -> list[int]:
    """Reads `7`, `0..500` (which leaves out 500), or several of those with commas."""
    ranges = (item.partition("..") for item in text.split(","))
    return [seed for start, _, end in ranges for seed in range(int(start), int(end or int(start) + 1))]


def check(suite: Suite[Any], seeds: list[int], options: argparse.Namespace, pool: Executor) -> bool:
    started = time.monotonic()
    batches = [list(batch) for _, batch in groupby(seeds, lambda seed: seed // suite.seeds_per_batch)]
    results = pool.map(partial(suite.run, options.incx), batches)
    outcomes = dict(zip(seeds, (outcome for batch in results for outcome in batch), strict=True))
    by_cause = defaultdict(list)
    for seed, outcome in outcomes.items():
        by_cause[outcome.verdict, cause(outcome)].append(seed)
    print(f"{len(seeds)} {suite.name} in {time.monotonic() - started:.0f} s")
    for (verdict, why), found in sorted(by_cause.items(), key=lambda item: (item[0][0], -len(item[1]))):
        examples = "" if verdict == "same" else f" [{','.join(map(str, found[: 40 if verdict == 'differs' else 3]))}]"
        print(f"{len(found):7} {verdict} {why}{examples}", flush=True)

    failing = ("differs", "crashed", "refused") if options.strict else ("differs", "crashed")
    failed = [seed for seed, outcome in outcomes.items() if outcome.verdict in failing]
    shown = failed[: options.shrink]
    for report in pool.map(partial(suite.shrunk, options), shown, [outcomes[seed] for seed in shown]):
        print(report, flush=True)
    compared = sum(outcome.verdict in ("same", "differs") for outcome in outcomes.values())
    if len(seeds) >= 20 and compared < LEAST_COMPARED * len(seeds):
        print(f"only {compared} {suite.name} were compared")
        return False
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("incx", type=lambda path: str(Path(path).resolve()), help="the binary")
    for suite in SUITES:
        parser.add_argument(f"--{suite.name}", type=seed_list, metavar="SEEDS", help="such as 0..500 or 7,12")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many cases run at once")
    parser.add_argument("--shrink", type=int, default=3, metavar="N", help="how many failures of each suite to shrink")
    parser.add_argument("--shrink-seconds", type=float, default=60, help="the time for each of those")
    parser.add_argument("--strict", action="store_true", help="also fail where incx gives an ordinary error")
    options = parser.parse_args()
    chosen = [(suite, seeds) for suite in SUITES if (seeds := getattr(options, suite.name))]
    if not chosen:
        parser.error("give --queries or --histories")
    with ProcessPoolExecutor(options.jobs) as pool:
        passed = [check(suite, seeds, options, pool) for suite, seeds in chosen]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
