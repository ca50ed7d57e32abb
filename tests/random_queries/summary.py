"""Counts the trials, and prints the totals."""

from collections import Counter, defaultdict

from .check import Verdict
from .trial import Trial


def print_table(title: str, rows: dict[str, Counter[Verdict]]) -> None:
    print(f"\n{title:<52}{'all':>8}" + "".join(f"{verdict.value:>9}" for verdict in Verdict))
    for name, counts in sorted(rows.items()):
        print(f"{name:<52}{counts.total():>8}" + "".join(f"{counts[verdict]:>9}" for verdict in Verdict))


class Summary:
    """The totals of the trials, which must be added in the order of their seeds."""

    def __init__(self) -> None:
        self.queries: Counter[Verdict] = Counter()
        self.by_feature: dict[str, Counter[Verdict]] = defaultdict(Counter)
        self.runs: dict[str, Counter[Verdict]] = defaultdict(Counter)
        self.refused_seeds: dict[str, list[int]] = defaultdict(list)  # By reason
        self.right_since_fault = 0

    @property
    def faults(self) -> int:
        return self.queries[Verdict.WRONG] + self.queries[Verdict.FAILED]

    @property
    def passed(self) -> bool:
        return self.faults == 0 and self.queries[Verdict.RIGHT] > 0

    def add(self, trial: Trial) -> None:
        self.queries[trial.verdict] += 1
        for feature in trial.features:
            self.by_feature[feature][trial.verdict] += 1
        for run in trial.runs:
            self.runs[run.kind][run.verdict] += 1
        for reason in {run.reason for run in trial.runs if run.verdict == Verdict.REFUSED and run.kind != "unoptimized"}:
            self.refused_seeds[reason].append(trial.seed)
        if trial.fault:
            self.right_since_fault = 0
        elif trial.verdict == Verdict.RIGHT:
            self.right_since_fault += 1

    def print(self) -> None:
        print_table("Queries by feature", self.by_feature)
        print_table("Runs by kind", self.runs)
        print("\nQueries that an optimized run refused, by reason")
        for reason, seeds in sorted(self.refused_seeds.items(), key=lambda item: (-len(item[1]), item[0])):
            print(f"{len(seeds):>6}  {reason} (first: seed {seeds[0]})")
        counts = ", ".join(f"{self.queries[verdict]} {verdict.value}" for verdict in Verdict)
        print(f"\n{self.queries.total()} queries: {counts}. The last {self.right_since_fault} that ran were right.")
        print(f"{self.queries[Verdict.RIGHT]} passed, {self.faults} failed")
