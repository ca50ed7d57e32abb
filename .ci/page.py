#!/usr/bin/env python3
"""Tests the page of `sakia run --ui` in headless Chromium.

Usage: page.py BINARY. Chromium is looked for on PATH, or at $CHROMIUM.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from browser import Browser
from results import CheckResult, report

# A table's name and a malformed row, which the page must show as text.
MARKUP = "<img src=x onerror=alert(1)>"

UNBOUNDED_JOB = f"""
SET 'execution.checkpointing.interval' = '500ms';
CREATE TABLE ticks (k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('connector' = 'datagen', 'rows-per-second' = '500', 'fields.k.min' = '0', 'fields.k.max' = '9');
CREATE TABLE `{MARKUP}` (k INT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts)
WITH ('path' = 'in', 'format' = 'json', 'json.ignore-parse-errors' = 'true', 'source.monitor-interval' = '100ms');
CREATE VIEW events AS SELECT * FROM ticks UNION ALL SELECT * FROM `{MARKUP}`;
SELECT k, COUNT(*) AS n FROM TUMBLE(TABLE events, DESCRIPTOR(ts), INTERVAL '1' SECOND)
GROUP BY k, window_start, window_end;
"""
BOUNDED_JOB = """
CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '100', 'number-of-rows' = '100000');
SELECT * FROM g"""
# JavaScript regular expressions for a step's rate, busy time, watermark and state size.
STEP_METRICS = [r"/[1-9][\d.]*\/s/", r"/busy \d+%/", r"/watermark \d\d:/", r"/[1-9][\d.]* (Ki)?B/"]


@dataclass(frozen=True)
class RunningJob:
    process: subprocess.Popen[str]
    page_url: str

    def stop(self) -> str:
        """Ends the job, and returns its log."""
        self.process.terminate()
        assert self.process.stderr
        return self.process.stderr.read()


@contextmanager
def start_job(binary: Path, folder: Path, *arguments: str) -> Iterator[RunningJob]:
    """Starts `sakia run` with its page on a free port, and kills it afterwards."""
    command = [str(binary), "run", *arguments, "--ui", "0"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            first_line = process.stderr.readline()
            if "http://" not in first_line:
                raise RuntimeError(first_line + process.stderr.read())
            yield RunningJob(process, page_url=first_line.split()[-1])
        finally:
            process.kill()


def write_input(folder: Path) -> None:
    """Writes the file source of `UNBOUNDED_JOB`: a row on time, a late row and a malformed one."""
    rows = [{"k": 1, "ts": "2024-01-01 00:01:00"}, {"k": 2, "ts": "2024-01-01 00:00:00"}]
    lines = [*map(json.dumps, rows), MARKUP]
    (folder / "in").mkdir()
    (folder / "in/1.json").write_text("\n".join(lines) + "\n")


def check_content(browser: Browser) -> Iterator[CheckResult]:
    """Checks what the page shows while `UNBOUNDED_JOB` runs."""
    yield CheckResult("it says that the job runs", browser.shows("#phase", "running"))
    yield CheckResult(
        "it draws sources, operators and sinks",
        browser.shows(".source b", "ticks") and browser.shows(".operator b", "window") and browser.shows(".sink b", "stdout"),
    )
    rows_flow = browser.wait_until("document.querySelector('#edges .flowing').getTotalLength() > 0")
    yield CheckResult("rows flow along edges", rows_flow)
    has_metrics = all(
        browser.wait_until(f"[...document.querySelectorAll('.step')].some(step => {pattern}.test(step.innerText))")
        for pattern in STEP_METRICS
    )
    yield CheckResult("a step has a rate, busy time, a watermark and state", has_metrics)
    for plot in ("throughput", "lag"):
        has_trace = browser.wait_until(f"document.querySelector('#{plot} .trace').getBBox().width > 300")
        yield CheckResult(f"it plots {plot}", has_trace)
    yield CheckResult("it lists checkpoints", browser.shows("#checkpoints td", " ago"))
    yield CheckResult("it lists a late row with its place", browser.shows("#rejected tr:has(.late)", "1.json:2"))
    yield CheckResult(
        "it names the source that holds the watermark",
        browser.shows("#notices", f"{MARKUP} holds the watermark at 2024-01-01 00:01:00") and browser.shows(".holding", MARKUP),
    )
    browser.evaluate("document.querySelector('.source').click()")
    yield CheckResult("a chosen step shows what it does", browser.shows("#detail code", "[k, ts]"))
    yield CheckResult(
        "names and rows stay text",
        browser.shows("#rejected code", MARKUP) and browser.evaluate("document.querySelectorAll('main img').length") == 0,
    )
    browser.resize(400, 800)
    yield CheckResult("it fits a phone", browser.wait_until("document.documentElement.scrollWidth <= innerWidth"))


def check_isolation(browser: Browser, page_url: str) -> Iterator[CheckResult]:
    """Checks the page's requests, its console and its content security policy."""
    urls = [event["request"]["url"] for event in browser.received_events("Network.requestWillBeSent")]
    yield CheckResult("it asks only its own server", bool(urls) and all(url.startswith(page_url) for url in urls))
    messages = browser.received_events("Runtime.exceptionThrown") + browser.received_events("Log.entryAdded")
    if messages:
        yield CheckResult(f"the console is clean {messages}", passed=False)
    else:
        yield CheckResult("the console is clean", passed=True)
    browser.evaluate("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    yield CheckResult("its policy refuses an inline script", browser.evaluate("window.ran") is None)


def check_unbounded_job(binary: Path, folder: Path, browser: Browser) -> Iterator[CheckResult]:
    write_input(folder)
    with start_job(binary, folder, "-e", UNBOUNDED_JOB, "-p", "2", "--checkpoint", "state") as job:
        browser.resize(1280, 900)
        browser.call("Page.navigate", url=job.page_url)
        yield from check_content(browser)
        yield from check_isolation(browser, job.page_url)
        log = job.stop()
        yield CheckResult("the holding source is in the log too", f"{MARKUP} holds the watermark" in log)
        yield CheckResult(
            "it says when the job is gone, and keeps the numbers",
            browser.shows("#phase", "ended") and browser.shows(".source b", "ticks"),
        )


def check_bounded_job(binary: Path, folder: Path, browser: Browser) -> Iterator[CheckResult]:
    with start_job(binary, folder, "-e", BOUNDED_JOB) as job:
        browser.call("Page.navigate", url=job.page_url)
        yield CheckResult(
            "input that ends has a bar and a time left",
            browser.shows("#tiles", "min left") and browser.evaluate("document.querySelector('progress').checkVisibility()"),
        )


def checks(binary: Path, folder: Path) -> Iterator[CheckResult]:
    """Runs every check in one browser. An error from Chromium or from sakia counts as a last, failed check."""
    browser = Browser(folder / "profile")
    try:
        yield from check_unbounded_job(binary, folder, browser)
        yield from check_bounded_job(binary, folder, browser)
    except RuntimeError as error:
        yield CheckResult(str(error), passed=False)
    finally:
        browser.close()


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return report(checks(Path(sys.argv[1]).resolve(), Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
