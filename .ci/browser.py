"""Drives headless Chromium through the DevTools protocol, over a pair of pipes."""

import fcntl
import json
import os
import select
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 60.0
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
# With --remote-debugging-pipe, Chromium reads commands from one of these descriptors and writes replies to the other.
COMMAND_FD = 3
REPLY_FD = 4


def start_chromium(profile: Path, command_reader: int, reply_writer: int) -> subprocess.Popen[bytes]:
    """Starts Chromium with these pipe ends as its `COMMAND_FD` and `REPLY_FD`."""
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    if not program:
        sys.exit("chromium is not on PATH")
    flags = list(FLAGS)
    if os.geteuid() == 0:
        flags.append("--no-sandbox")

    def attach_pipes() -> None:
        # Either end may already have one of the target numbers, so both are first copied to higher ones.
        reader_copy = fcntl.fcntl(command_reader, fcntl.F_DUPFD_CLOEXEC, REPLY_FD + 1)
        writer_copy = fcntl.fcntl(reply_writer, fcntl.F_DUPFD_CLOEXEC, REPLY_FD + 1)
        os.dup2(reader_copy, COMMAND_FD)
        os.dup2(writer_copy, REPLY_FD)

    return subprocess.Popen(
        [program, *flags, f"--user-data-dir={profile}", "about:blank"],
        preexec_fn=attach_pipes,
        close_fds=False,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


class Browser:
    """A Chromium process with one tab. Messages in both directions are JSON, each ended by a zero byte."""

    def __init__(self, profile: Path) -> None:
        command_reader, self.command_writer = os.pipe()
        self.reply_reader, reply_writer = os.pipe()
        self.process = start_chromium(profile, command_reader, reply_writer)
        os.close(command_reader)
        os.close(reply_writer)
        self.buffer = b""  # Received, but not yet parsed
        self.events: list[dict[str, Any]] = []
        self.session: dict[str, str] = {}  # The `sessionId` field that addresses a command to the tab
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Log", "Network", "Page", "Runtime"):
            self.call(f"{domain}.enable")

    def call(self, method: str, **params: Any) -> Any:
        """Sends a command and returns its result. Events that arrive meanwhile are added to `self.events`."""
        command = {"id": 1, "method": method, "params": params, **self.session}
        os.write(self.command_writer, json.dumps(command).encode() + b"\0")
        while True:
            message = self.receive()
            if message is None:
                raise RuntimeError(f"Chromium did not answer {method}")
            if "id" not in message:
                self.events.append(message)
            elif "error" in message:
                raise RuntimeError(f"{method}: {message['error']}")
            else:
                return message["result"]

    def receive(self) -> Any:
        """The next message, or None if Chromium has exited or sends nothing in time."""
        while b"\0" not in self.buffer:
            readable, _, _ = select.select([self.reply_reader], [], [], TIMEOUT_SECONDS)
            received = os.read(self.reply_reader, 1 << 20) if readable else b""
            if not received:
                return None
            self.buffer += received
        message, self.buffer = self.buffer.split(b"\0", 1)
        return json.loads(message)

    def resize(self, width: int, height: int) -> None:
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False)

    def evaluate(self, script: str) -> Any:
        """The value of a JavaScript expression in the page, or None if it is undefined."""
        reply = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return reply["result"].get("value")

    def wait_until(self, script: str) -> bool:
        """Polls a JavaScript expression until it is true. Returns False on a timeout."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.evaluate(script) is not True:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.1)
        return True

    def shows(self, selector: str, text: str) -> bool:
        """Waits until a visible element matches a CSS selector and contains `text`. Returns False on a timeout."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.wait_until(f"{elements}.some(e => e.checkVisibility() && e.textContent.includes({json.dumps(text)}))")

    def received_events(self, method: str) -> list[Any]:
        """The parameters of each event of one kind that has arrived so far."""
        return [event["params"] for event in self.events if event["method"] == method]

    def close(self) -> None:
        """Closes the command pipe, which makes Chromium exit."""
        os.close(self.command_writer)
        try:
            self.process.wait(TIMEOUT_SECONDS)
        finally:
            self.process.kill()
