"""The configurations in which a case is run. None of them may change its result."""

from dataclasses import dataclass, replace

from .case import Case, Requirement
from .choices import Choices


@dataclass(frozen=True)
class RunConfig:
    """The settings of one run of sakia."""

    mode: str  # "batch" or "streaming"
    # One for each start of sakia. With several, the tables are watched folders that gain files between the starts.
    parallelisms: tuple[int, ...] = (1,)
    max_rows: int | None = None  # The most rows in a micro-batch
    memory_limit: str | None = None
    optimized: bool = True
    begins_on_previous: bool = False  # An earlier release makes the first start.

    @property
    def resumes(self) -> bool:
        return len(self.parallelisms) > 1

    @property
    def kind(self) -> str:
        """The label under which the summary counts this run."""
        if self.resumes:
            return "resumed from the previous release" if self.begins_on_previous else "resumed"
        return self.mode if self.optimized else "unoptimized"


def reference_config(case: Case) -> RunConfig | None:
    """The configuration in which sakia itself computes the expected result, if DuckDB cannot."""
    if case.has_late_rows:
        return RunConfig("streaming")
    return RunConfig("batch") if case.has_open_ties else None


def random_config(random: Choices, case: Case, mode: str, starts: int = 1) -> RunConfig:
    # The more rows, the fewer micro-batches, as each may change every row of the answer.
    if case.size < 100:
        max_batches = 45
    elif case.size < 2500:
        max_batches = 20
    else:
        max_batches = 6
    sizes = [1, 1, 2, 3, 7, 17, 63, 64, 65, 255, 257, 1023, 1025, 8191, 8193, 32_769]
    fitting = [rows for rows in sizes if rows < case.size <= rows * max_batches]
    max_rows = random.choice(fitting) if fitting and random.chance(0.75) else None
    parallelisms = tuple(random.sample([1, 2, 3, 5], starts))
    memory_limits = ["1", "64KB"] if case.size < 2500 else ["1MB"]
    memory_limit = random.choice(memory_limits) if random.chance(0.2) else None
    return RunConfig(mode, parallelisms, max_rows, memory_limit)


def random_configs(random: Choices, case: Case, all_pairs_are_few: bool) -> list[RunConfig]:
    """The configurations to check a case in: each mode that can run it, and sometimes an unoptimized or a resumed run."""
    if case.has_late_rows:  # No resumes: files that are listed hold the watermark back, so it matters when they come.
        return [random_config(random, case, "streaming") for _ in range(2)]
    modes = ["batch"] if case.needs(Requirement.BATCH_MODE) else ["batch", "streaming"]
    configs = [random_config(random, case, mode) for mode in modes]
    # Open ties are broken by a row's other columns, and the optimizer decides which of those are left.
    if all_pairs_are_few and not case.has_open_ties and random.chance(0.5):
        configs.append(replace(random_config(random, case, random.choice(modes)), optimized=False))
    if "streaming" in modes and not case.needs(Requirement.END_OF_INPUT) and random.chance(0.3):
        configs.append(random_config(random, case, "streaming", starts=random.choice([2, 2, 3])))
    return configs
