#!/usr/bin/env python3
"""Tests the progress line and the shell on a pseudo-terminal.

Usage: terminal.py BINARY
"""

import os
import pty
import re
import select
import signal
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from results import CheckResult, report

TIMEOUT_SECONDS = 60.0
ANSI_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
CTRL_C = "\x03"
UP_ARROW = "\x1b[A"
# `{}` is the place for further options.
TICKS_TABLE = """CREATE TABLE ticks (kind INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'datagen', 'rows-per-second' = '200', 'fields.kind.min' = '7', 'fields.kind.max' = '7'{});"""
BLACKHOLE_JOB = """CREATE TABLE nowhere WITH ('connector' = 'blackhole');
INSERT INTO nowhere SELECT COUNT(*) FROM TUMBLE(TABLE ticks, DESCRIPTOR(ts), INTERVAL '1' DAY)
GROUP BY window_start, window_end"""


class Terminal:
    """The master side of a pseudo-terminal, through which a test types keys and reads the screen."""

    def __init__(self, master_fd: int) -> None:
        self.master_fd = master_fd
        self.unmatched = b""  # The output since the last match

    def type(self, keys: str) -> None:
        os.write(self.master_fd, keys.encode())

    def wait_for(self, pattern: str) -> bool:
        """Waits for output that matches a regular expression, and consumes it. Returns False on a timeout or an exit."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            text = ANSI_ESCAPE.sub("", self.unmatched.decode(errors="ignore"))
            match = re.search(pattern, text, re.DOTALL)
            if match:
                self.unmatched = text[match.end() :].encode()
                return True
            try:
                self.unmatched += self.read(deadline)
            except OSError:
                print(f"no {pattern!r} in {self.unmatched[-500:]!r}")
                return False

    def read(self, deadline: float) -> bytes:
        """The next output. Raises `OSError` if the deadline passes or the program has exited."""
        timeout = max(0, deadline - time.monotonic())
        readable, _, _ = select.select([self.master_fd], [], [], timeout)
        if not readable or time.monotonic() > deadline:
            raise TimeoutError
        return os.read(self.master_fd, 1 << 16)


@contextmanager
def start_sakia(binary: Path, folder: str, *arguments: str) -> Iterator[Terminal]:
    """Starts sakia on a new pseudo-terminal with `folder` as its home and working directory, and kills it afterwards."""
    child, master_fd = pty.fork()
    if child == 0:
        termios.tcsetwinsize(0, (30, 140))
        os.chdir(folder)
        os.execve(binary, [str(binary), *arguments], {"TERM": "xterm", "HOME": folder})
    try:
        yield Terminal(master_fd)
    finally:
        with suppress(ProcessLookupError):
            os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        os.close(master_fd)


def checks(binary: Path, folder: str) -> Iterator[CheckResult]:
    with start_sakia(binary, folder, "run", "-e", TICKS_TABLE.format(", 'number-of-rows' = '100000'") + BLACKHOLE_JOB) as job:
        yield CheckResult("input that ends has a bar and a time left", job.wait_for(r"░ \d+%, \d+ min left"))
    with start_sakia(binary, folder, "run", "-e", TICKS_TABLE.format("") + BLACKHOLE_JOB) as job:
        yield CheckResult("a stream has a live line", job.wait_for(r"rows/s · watermark [^·]+· lag "))
        job.type(CTRL_C)
        yield CheckResult("Ctrl-C ends it with a summary", job.wait_for(r"rows read"))
    with start_sakia(binary, folder, "shell") as shell:
        shell.wait_for("sakia> ")
        shell.type(TICKS_TABLE.format("").replace("\n", "\r") + "\r")
        yield CheckResult("a statement takes several lines", shell.wait_for(r"'7'\);.*?\n.*?sakia> "))
        shell.type("SELECT ki\t")
        yield CheckResult("Tab completes a column", shell.wait_for("nd"))
        shell.type(", COUNT(*) AS n FROM tic\t")
        yield CheckResult("Tab completes a table", shell.wait_for("ks"))
        shell.type(" GROUP BY kind;\r")
        yield CheckResult("an updating query is a live table", shell.wait_for(r"(kind +n\W+7 +\d+.*){2}"))
        shell.type(CTRL_C)
        shell.wait_for("rows read.*sakia> ")
        shell.type("SELECT 6 * 7 AS answer;\r")
        yield CheckResult("Ctrl-C stops the query and not the shell", shell.wait_for(r" 42 .*sakia> "))
    with start_sakia(binary, folder, "shell") as shell:
        shell.wait_for("sakia> ")
        shell.type(UP_ARROW)
        yield CheckResult("the history outlasts the shell", shell.wait_for(r"SELECT 6 \* 7"))


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        return report(checks(Path(sys.argv[1]).resolve(), folder))


if __name__ == "__main__":
    sys.exit(main())
