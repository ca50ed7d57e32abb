"""The fixtures of the PostgreSQL tests: one server for them all, and a database for each."""

import itertools

import pytest
from postgres_support import Database, Job, PostgresServer

DATABASE_NUMBERS = itertools.count()


@pytest.fixture(scope="session")
def postgres():
    # The defaults for text differ from those that sakia reads, which it must therefore set itself.
    formats = {"bytea_output": "escape", "TimeZone": "Asia/Kolkata"}
    # SCRAM is slow in a debug build, so only the tests of logging in use it.
    server = PostgresServer({"fsync": "off", "password_encryption": "md5", **formats})
    server.administer("ALTER ROLE sakia SET DateStyle = 'German'")
    yield server
    server.remove()


@pytest.fixture
def db(postgres):
    database = Database(postgres, f"db{next(DATABASE_NUMBERS)}")
    yield database
    database.drop()


@pytest.fixture
def start(sakia, db, tmp_path):
    """A function that starts a job. Any that still runs at the end of the test is killed."""
    jobs = []

    def start_job(script, *options):
        jobs.append(Job(sakia, tmp_path, script, options))
        return jobs[-1]

    yield start_job
    for job in jobs:
        if job.process.poll() is None:
            job.kill()
