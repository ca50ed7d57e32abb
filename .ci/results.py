"""The result of one check in a CI script, and how the scripts print their results."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool


def print_totals(passed: int, failed: int) -> None:
    """Prints the last line of a CI script."""
    print(f"{passed} passed, {failed} failed")


def report(results: Iterable[CheckResult]) -> int:
    """Prints each result as it arrives and then the totals, and returns the script's exit status."""
    passed = 0
    failed = 0
    for result in results:
        if result.passed:
            print("ok  ", result.name, flush=True)
            passed += 1
        else:
            print("FAIL", result.name, flush=True)
            failed += 1
    print_totals(passed, failed)
    return 1 if failed else 0
