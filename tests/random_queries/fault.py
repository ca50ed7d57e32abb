"""Saves a fault as a folder that shows it and can repeat it."""

from .answers import lines_of
from .check import Outcome
from .run_config import reference_config
from .runner import Runner


def save_fault(runner: Runner, outcome: Outcome) -> None:
    """Writes the scripts and both results into the runner's folder, which already holds the inputs."""
    case = runner.case
    runner.prepare(outcome.config)
    reference = reference_config(case)
    source = f"sakia in {reference.mode} mode and one partition" if reference else "duckdb.sql"
    contents = {
        "run.sh": runner.shell_script(outcome.config),
        "fault.txt": f"{outcome.verdict.value}, {outcome.config}\nThe expected answer is that of {source}.\n{outcome.detail}\n",
        "duckdb.sql": "".join(f"CREATE TABLE {view.name} AS {view.body.duck_text()};\n" for view in case.views),
        "expected.jsonl": "".join(f"{line}\n" for line in lines_of(outcome.expected)),
        "actual.jsonl": "".join(f"{line}\n" for line in lines_of(outcome.actual)),
    }
    for name, text in contents.items():
        (runner.folder / name).write_text(text, encoding="utf-8")
    (runner.folder / "run.sh").chmod(0o755)
