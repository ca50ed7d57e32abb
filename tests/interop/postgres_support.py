"""A PostgreSQL server on loopback, and sakia jobs that run against it. The tests and benches/postgres.py share them."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import psycopg

USER = "sakia"
PASSWORD = "pa'ss wörd-7Qx"
# The one part of the password that no quoting or escaping changes.
PASSWORD_MARK = "7Qx"
WAIT_SECONDS = 60

Row = tuple[Any, ...]


def server_programs() -> Path:
    """The folder of the newest PostgreSQL that Debian has installed, or of the one on the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    initdb = installed[-1] if installed else shutil.which("initdb")
    if not initdb:
        raise RuntimeError("PostgreSQL is not installed")
    return Path(initdb).parent


def wait_until(condition: Callable[[], object], description: str) -> None:
    deadline = time.monotonic() + WAIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting for {description}")
        time.sleep(0.02)


def sql_text(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def with_clause(options: dict[str, object]) -> str:
    pairs = (f"{sql_text(key)} = {sql_text(value)}" for key, value in options.items() if value is not None)
    return f"WITH ({', '.join(pairs)})"


class PostgresServer:
    """A server in a temporary folder. PostgreSQL refuses to run as root, so root runs it as the user `postgres`."""

    process: "subprocess.Popen[bytes]"

    def __init__(self, settings: dict[str, object]) -> None:
        self.owner = "postgres" if os.geteuid() == 0 else None
        self.folder = Path(tempfile.mkdtemp(prefix="sakia-postgres-"))
        self.data = self.folder / "data"
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.give_to_owner(self.folder)
        initdb = [str(server_programs() / "initdb"), "--no-sync", "-U", "admin", "-A", "trust", "-E", "UTF8", "--locale=C"]
        subprocess.run([*initdb, self.data], check=True, capture_output=True, user=self.owner, cwd=self.folder)
        # This method uses SCRAM unless the setting `password_encryption` says md5.
        self.write_access_rules([f"host all {USER} 127.0.0.1/32 md5"])
        self.settings = {"wal_level": "logical", "max_replication_slots": 40, "max_wal_senders": 40, **settings}
        self.start()
        self.administer(f"CREATE ROLE {USER} LOGIN REPLICATION PASSWORD {sql_text(PASSWORD)}")

    def give_to_owner(self, path: Path) -> None:
        if self.owner:
            shutil.chown(path, self.owner)

    def write_access_rules(self, rules: Sequence[str]) -> None:
        (self.data / "pg_hba.conf").write_text("\n".join(["host all admin 127.0.0.1/32 trust", *rules, ""]))

    def start(self) -> None:
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": "", **self.settings}
        command = [str(server_programs() / "postgres"), "-D", str(self.data)]
        command += [f"--{key}={value}" for key, value in settings.items()]

        def launch() -> "subprocess.Popen[bytes]":
            with open(self.folder / "log", "ab") as log:
                return subprocess.Popen(command, stdout=log, stderr=log, user=self.owner, cwd=self.folder)

        def accepts_connections() -> bool:
            # After a kill, the server refuses to start until the last of its old processes has ended.
            if self.process.poll() is not None:
                self.process = launch()
            try:
                self.administer("SELECT 1")
            except psycopg.OperationalError:
                return False
            return True

        self.process = launch()
        wait_until(accepts_connections, f"the server in {self.folder}")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        """SIGINT is a clean shutdown. SIGQUIT and SIGKILL are crashes, after which the server recovers from its log."""
        self.process.send_signal(how)
        self.process.wait(WAIT_SECONDS)

    def restart(self, how: signal.Signals = signal.SIGINT) -> None:
        self.stop(how)
        self.start()

    def remove(self) -> None:
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def connect(self, database: str) -> psycopg.Connection[Row]:
        address = f"host=127.0.0.1 port={self.port} user=admin sslmode=disable gssencmode=disable"
        return psycopg.connect(address, dbname=database, autocommit=True)

    def administer(self, statement: str, database: str = "postgres") -> list[Row]:
        """Runs statements as the superuser, and returns the rows of the last."""
        with self.connect(database) as connection:
            cursor = connection.execute(statement)
            while cursor.nextset():
                pass
            return [] if cursor.description is None else cursor.fetchall()


class Database:
    """A new database, which belongs to the user that sakia logs in as."""

    def __init__(self, server: PostgresServer, name: str) -> None:
        self.server = server
        self.name = name
        server.administer(f"CREATE DATABASE {name} OWNER {USER}")

    def run(self, statements: str) -> list[Row]:
        """Runs the statements in one transaction, and returns the rows of the last."""
        return self.server.administer(f"SET ROLE {USER}; SET TimeZone = 'UTC'; {statements}", self.name)

    def value(self, query: str) -> Any:
        return self.run(query)[0][0]

    def count_differences(self, table: str, query: str) -> int:
        """The number of rows in which a table and a query differ. Rows are compared as text, which every type has."""
        left, right = f"SELECT t::text FROM {table} t", f"SELECT q::text FROM ({query}) q"
        return int(self.value(f"SELECT count(*) FROM (({left} EXCEPT ALL {right}) UNION ALL ({right} EXCEPT ALL {left})) d"))

    def url(self, parameters: str = "", host: str = "127.0.0.1") -> str:
        return f"jdbc:postgresql://{host}:{self.server.port}/{self.name}{parameters}"

    def jdbc(self, table: str, options: dict[str, object] | None = None) -> str:
        """The WITH clause of a jdbc table."""
        login: dict[str, object] = {"url": self.url(), "username": USER, "password": PASSWORD}
        return with_clause({"connector": "jdbc", **login, "table-name": table, **(options or {})})

    def cdc(self, table: str, options: dict[str, object] | None = None) -> str:
        """The WITH clause of a postgres-cdc table."""
        address: dict[str, object] = {"hostname": "127.0.0.1", "port": self.server.port, "database-name": self.name}
        login = {"username": USER, "password": PASSWORD}
        names = {"table-name": table, "slot.name": self.slot(table)}
        return with_clause({"connector": "postgres-cdc", **address, **login, **names, **(options or {})})

    def slot(self, table: str) -> str:
        return f"{self.name}_{table}"

    def drop(self) -> None:
        own_slots = f"FROM pg_replication_slots WHERE database = '{self.name}'"
        wait_until(lambda: not self.server.administer(f"SELECT {own_slots} AND active"), "the slots to be released")
        self.server.administer(f"DROP DATABASE {self.name} WITH (FORCE)")


class Job:
    """A run of `sakia run` in the background. Its output goes to files in `folder`."""

    def __init__(self, sakia: str, folder: Path, script: str, options: Sequence[str]) -> None:
        descriptor, name = tempfile.mkstemp(suffix=".sql", dir=folder)
        os.close(descriptor)
        self.script = Path(name)
        self.script.write_text(script)
        with open(f"{name}.out", "wb") as output, open(f"{name}.err", "wb") as errors:
            command = [sakia, "run", name, *options]
            self.process = subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE, stdout=output, stderr=errors)

    def output(self) -> str:
        return Path(f"{self.script}.out").read_text()

    def errors(self) -> str:
        return Path(f"{self.script}.err").read_text()

    def wait_until(self, condition: Callable[[], object], description: str) -> None:
        """Fails at once if the job ends first."""

        def holds() -> object:
            has_ended = self.process.poll() is not None
            result = condition()
            if has_ended and not result:
                raise RuntimeError(f"the job ended before {description}:\n{self.errors()}")
            return result

        wait_until(holds, description)

    def send(self, text: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()

    def succeeds(self) -> str:
        """Waits for the end of the job, and returns its output."""
        self.process.communicate(timeout=WAIT_SECONDS)
        assert self.process.returncode == 0, self.errors()
        return self.output()

    def fails(self) -> str:
        """Waits for the job to fail, and returns its message."""
        self.process.communicate(timeout=WAIT_SECONDS)
        assert self.process.returncode in (1, 2), self.errors()
        assert "bug in sakia" not in self.errors() and PASSWORD_MARK not in self.errors(), self.errors()
        return self.errors()

    def stop(self) -> str:
        """Asks the job to take a last checkpoint and end, and returns its output."""
        self.process.terminate()
        self.process.wait(WAIT_SECONDS)
        assert "error" not in self.errors(), self.errors()
        return self.output()

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()


def checkpoints(interval: str = "100ms") -> list[str]:
    return ["--checkpoint", "checkpoints", "--set", f"execution.checkpointing.interval={interval}"]
