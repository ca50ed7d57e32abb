"""The ways to run a case. None of them may change its answer."""

from dataclasses import dataclass, replace

from .case import Case, Needs
from .choices import Choices


@dataclass(frozen=True)
class Shape:
    mode: str
    # One for each start of sakia. With several, the tables are watched folders that gain files between the starts.
    parallelisms: tuple[int, ...] = (1,)
    max_rows: int | None = None  # Of a micro-batch
    memory_limit: str | None = None
    optimized: bool = True
    begins_on_previous: bool = False  # An earlier release makes the first start.

    @property
    def resumes(self) -> bool:
        return len(self.parallelisms) > 1

    @property
    def kind(self) -> str:
        if self.resumes:
            return "resumed from the previous release" if self.begins_on_previous else "resumed"
        return self.mode if self.optimized else "unoptimized"


def reference_shape(case: Case) -> Shape | None:
    """The run of sakia that gives the expected answer, if DuckDB cannot."""
    if case.has_late_rows:
        return Shape("streaming")
    return Shape("batch") if case.has_open_ties else None


def random_shape(random: Choices, case: Case, mode: str, starts: int = 1) -> Shape:
    # The more rows, the fewer micro-batches, as each may change every row of the answer.
    most_batches = 45 if case.size < 100 else 20 if case.size < 2500 else 6
    sizes = [1, 1, 2, 3, 7, 17, 63, 64, 65, 255, 257, 1023, 1025, 8191, 8193, 32_769]
    fitting = [rows for rows in sizes if rows < case.size <= rows * most_batches]
    max_rows = random.choice(fitting) if fitting and random.chance(0.75) else None
    parallelisms = tuple(random.sample([1, 2, 3, 5], starts))
    memory_limit = random.choice(["1", "64KB"] if case.size < 2500 else ["1MB"]) if random.chance(0.2) else None
    return Shape(mode, parallelisms, max_rows, memory_limit)


def random_shapes(random: Choices, case: Case, all_pairs_are_few: bool) -> list[Shape]:
    if case.has_late_rows:  # No resumes: files that are listed hold the watermark back, so it matters when they come.
        return [random_shape(random, case, "streaming") for _ in range(2)]
    modes = ["batch"] if case.needs(Needs.BATCH_MODE) else ["batch", "streaming"]
    shapes = [random_shape(random, case, mode) for mode in modes]
    # Open ties are broken by a row's other columns, and the optimizer decides which of those are left.
    if all_pairs_are_few and not case.has_open_ties and random.chance(0.5):
        shapes.append(replace(random_shape(random, case, random.choice(modes)), optimized=False))
    if "streaming" in modes and not case.needs(Needs.END_OF_INPUT) and random.chance(0.3):
        shapes.append(random_shape(random, case, "streaming", starts=random.choice([2, 2, 3])))
    return shapes
