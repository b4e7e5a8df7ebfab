"""Makes a failing case as short as it can in the time allowed."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from dice import Part, Trace

Case = TypeVar("Case")
# The choices of whole models, builds and columns. Cutting them first leaves far less to try.
OUTERMOST_LEVELS = 2


class Shrinker(Generic[Case]):
    def __init__(self, generate: Callable[[Trace], Case], fails: Callable[[Case], bool], seconds: float) -> None:
        self.generate, self.fails, self.deadline = generate, fails, time.monotonic() + seconds
        self.trace = Trace()
        self.case = generate(self.trace)
        self.passed: set[str] = set()

    def shrink(self) -> Case:
        while True:
            before = self.case
            self.cut_choices(OUTERMOST_LEVELS)
            self.hoist_parts()
            self.cut_choices()
            if self.case is before:
                return self.case

    def attempt(self, cuts: frozenset[str], hoists: Mapping[str, Part]) -> bool:
        """Keeps the case that these give, if it is shorter and still fails."""
        if time.monotonic() > self.deadline:
            return False
        trace = Trace(cuts, hoists)
        case = self.generate(trace)
        text = str(case)
        if len(text) >= len(str(self.case)) or text in self.passed:
            return False
        if not self.fails(case):
            self.passed.add(text)
            return False
        self.trace, self.case = trace, case
        return True

    def hoist_parts(self) -> None:
        for outer in list(self.trace.parts):
            within = [part for part in self.trace.parts if part.path.startswith(outer.path + "/")]
            for inner in within:
                if inner.sort == outer.sort and outer in self.trace.parts:
                    self.attempt(self.trace.cuts, {**self.trace.hoists, outer.path: inner})

    def cut_choices(self, levels: float = math.inf) -> None:
        """Goes from the outermost choices inwards, and takes more at once while cuts succeed."""
        paths = (path for path in dict.fromkeys(self.trace.choices) if path.count("/") <= levels)
        waiting = sorted(paths, key=lambda path: path.count("/"))
        count = 1
        while waiting:
            if self.attempt(self.trace.cuts.union(waiting[:count]), self.trace.hoists):
                remaining = set(self.trace.choices)
                waiting, count = [path for path in waiting if path in remaining], count * 2
            elif count > 1:
                count = 1
            else:
                del waiting[0]
