"""Random choices that can be taken back one at a time.

A choice depends only on its path, such as `7/where/1/operator`, and not on the choices before it. So forcing one to its
simplest outcome leaves the rest of a case as it was, and the generator still makes a valid case.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Part(NamedTuple):
    """A piece of a case. One that lies within it and has the same sort can take its place."""

    path: str
    sort: str
    budget: int


@dataclass
class Trace:
    """What the shrinker forces, and what the generator then chose."""

    cuts: frozenset[str] = frozenset()
    hoists: Mapping[str, Part] = field(default_factory=dict)
    choices: list[str] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)


def fraction(path: str) -> float:
    return int.from_bytes(blake2b(path.encode(), digest_size=6).digest()) / (1 << 48)


@dataclass(frozen=True)
class Dice:
    trace: Trace
    path: str
    # How many more levels may nest.
    budget: int = 0

    def __truediv__(self, name: object) -> "Dice":
        return Dice(self.trace, f"{self.path}/{name}", self.budget)

    def with_budget(self, budget: int) -> "Dice":
        return Dice(self.trace, self.path, budget)

    def part(self, sort: str) -> "Dice":
        """The dice of a piece one level down, or of the piece that was hoisted into its place."""
        part = Part(self.path, sort, self.budget - 1)
        while part.path in self.trace.hoists:
            part = self.trace.hoists[part.path]
        self.trace.parts.append(part)
        return Dice(self.trace, part.path, part.budget)

    def roll(self, name: object) -> float:
        """A number from 0 to 1, where 0 must stand for the simplest outcome."""
        path = f"{self.path}/{name}"
        if path in self.trace.cuts:
            return 0
        self.trace.choices.append(path)
        return fraction(path)

    def chance(self, name: object, odds: float) -> bool:
        return self.roll(name) > 1 - odds

    def one(self, name: str, options: Sequence[T]) -> T:
        return options[int(self.roll(name) * len(options))]

    def weighted(self, name: str, weights: Mapping[T, int]) -> T:
        return self.one(name, [option for option, weight in weights.items() for _ in range(weight)])

    def among(self, name: object, options: Iterable[T]) -> T:
        """Picks an option that stays picked when others go."""
        return min(options, key=lambda option: fraction(f"{self.path}/{name}/{option}"))

    def some(self, name: str, most: int, odds: float) -> list["Dice"]:
        """The dice of each item of a list."""
        return [self / f"{name}{slot}" for slot in range(most) if self.chance(f"{name}{slot}", odds)]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]
