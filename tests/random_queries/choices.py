"""The source of every random decision."""

from collections.abc import Mapping, Sequence
from random import Random
from typing import TypeVar

T = TypeVar("T")


class Choices(Random):
    """A seeded generator with a few more ways to choose."""

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def some(self, items: Sequence[T], least: int, most: int) -> list[T]:
        """From `least` to `most` different items, or all of them if there are fewer."""
        return self.sample(items, min(len(items), self.randint(least, most)))

    def maybe(self, probability: float, item: T) -> list[T]:
        """A list of the item, or an empty list."""
        return [item] if self.chance(probability) else []

    def weighted(self, weights: Mapping[T, float]) -> T:
        """One key, chosen with a probability in proportion to its weight."""
        return self.choices(list(weights), list(weights.values()))[0]
