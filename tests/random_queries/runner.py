"""Starts sakia on a case, in a folder that holds its files."""

import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import duckdb

from . import files
from .case import Case
from .run_config import RunConfig

TIMEOUT_SECONDS = 300
CHECKPOINTS = "checkpoints"


@dataclass(frozen=True)
class Binaries:
    """The binary under test, and optionally an earlier release whose checkpoints it must restore."""

    sakia: Path
    previous: Path | None


@dataclass(frozen=True)
class Start:
    """One start of sakia."""

    command: list[str]
    new_files: list[str]  # These are put into the watched folders first.


@dataclass(frozen=True)
class RunExit:
    """How a run ended."""

    status: int | None  # None if it took too long
    message: str
    printed: str  # The stdout of all the run's starts
    start: int  # The number of the last start that was made, from 0


def watched_path(path: str) -> Path:
    return Path(files.WATCHED, *Path(path).parts[1:])


class Runner:
    """Writes a case's inputs into a folder, and runs sakia on them."""

    def __init__(self, binaries: Binaries, case: Case, folder: Path, duck: duckdb.DuckDBPyConnection) -> None:
        self.binaries = binaries
        self.case = case
        self.folder = folder
        self.duck = duck
        for table in case.tables:
            files.write_inputs(folder, table, duck)

    def new_files(self, start: int, starts: int) -> list[str]:
        """The input files that arrive before the start with this number, out of `starts` in all."""
        paths = []
        for table in self.case.tables:
            inputs = files.input_paths(table)
            paths += [path for number, path in enumerate(inputs) if number * starts // len(inputs) == start]
            if start == starts - 1 and table.watermark_delay is not None:
                paths.append(files.closing_path(table))
        return paths

    def starts(self, config: RunConfig) -> list[Start]:
        """The starts that make up one run: several if the run resumes from checkpoints."""
        options = ["--format", "json", "--set", f"execution.runtime-mode={config.mode}"]
        if config.max_rows:
            options += ["--set", f"sakia.micro-batch.max-rows={config.max_rows}"]
        if config.memory_limit:
            options += ["--memory-limit", config.memory_limit]
        if not config.optimized:
            options += ["--set", "sakia.optimizer.enabled=false"]
        if config.resumes:
            options += ["--checkpoint", CHECKPOINTS, "--once"]
        starts = []
        for number, parallelism in enumerate(config.parallelisms):
            binary = self.binaries.previous if config.begins_on_previous and number == 0 else self.binaries.sakia
            command = [str(binary), "run", "job.sql", "--parallelism", str(parallelism), *options]
            starts.append(Start(command, self.new_files(number, len(config.parallelisms)) if config.resumes else []))
        return starts

    def prepare(self, config: RunConfig) -> None:
        """Writes the script, and clears what an earlier run has left."""
        definitions = "".join(files.definition(table, watched=config.resumes) for table in self.case.tables)
        (self.folder / "job.sql").write_text(definitions + self.case.statements(), encoding="utf-8")
        if not config.resumes:
            return
        shutil.rmtree(self.folder / CHECKPOINTS, ignore_errors=True)
        shutil.rmtree(self.folder / files.WATCHED, ignore_errors=True)
        for table in self.case.tables:
            (self.folder / files.WATCHED / table.name).mkdir(parents=True)
            if table.watermark_delay is not None:
                files.write_closing_row(self.folder, table, self.duck)

    def run(self, config: RunConfig) -> RunExit:
        """Runs the case, and stops at the first start that fails."""
        self.prepare(config)
        printed = ""
        for number, start in enumerate(self.starts(config)):
            for path in start.new_files:
                shutil.copy2(self.folder / path, self.folder / watched_path(path))
            try:
                done = subprocess.run(
                    start.command, cwd=self.folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=TIMEOUT_SECONDS
                )
            except subprocess.TimeoutExpired:
                return RunExit(None, f"no end after {TIMEOUT_SECONDS} seconds", printed, number)
            printed += done.stdout.decode()
            message = done.stderr.decode(errors="replace")
            if done.returncode != 0 or "panicked" in message:
                break
        return RunExit(done.returncode, message, printed, number)

    def shell_script(self, config: RunConfig) -> str:
        """A shell script that does what `run` does."""
        lines = ["#!/bin/sh", "set -e", 'cd "$(dirname "$0")"']
        if config.resumes:
            lines.append(f"rm -rf {CHECKPOINTS} {files.WATCHED}/*/*")
        for start in self.starts(config):
            lines += [f"cp -p {path} {watched_path(path)}" for path in start.new_files]
            lines.append(shlex.join(start.command))
        return "".join(f"{line}\n" for line in lines)
