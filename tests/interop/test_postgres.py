"""A job from PostgreSQL to PostgreSQL, through crashes of both. SAKIA_TEST_SEED and SAKIA_TEST_ROUNDS vary the run."""

import os
import random
import signal
import subprocess
import threading
import time
from pathlib import Path

import psycopg
import pytest
from postgres_support import PASSWORD, USER, checkpoints

pytest_plugins = ["postgres_fixtures"]

SEED = int(os.environ.get("SAKIA_TEST_SEED", "0"))
ROUNDS = int(os.environ.get("SAKIA_TEST_ROUNDS", "12"))

QUERY = """
SELECT c.region, o.status, COUNT(*) AS orders, SUM(o.amount) AS amount, MAX(CHAR_LENGTH(o.note)) AS longest
FROM orders o JOIN customers c ON o.customer = c.id GROUP BY c.region, o.status"""


def random_statement(rng):
    order, customer = rng.randrange(3500), rng.randrange(60)
    note = f"repeat(md5('{order}'), {rng.choice([1, 1, 1, 200 + rng.randrange(100)])})"
    return rng.choice(
        [
            f"INSERT INTO orders VALUES ({order}, {customer}, 'new', {rng.randrange(9999)} / 100.0, {note})"
            " ON CONFLICT (id) DO UPDATE SET note = excluded.note, customer = excluded.customer",
            f"UPDATE orders SET status = '{rng.choice(['paid', 'sent'])}', amount = amount + 1 WHERE id % 97 = {customer}",
            f"UPDATE orders SET id = {order} WHERE id = {rng.randrange(3500)}"
            f" AND NOT EXISTS (SELECT FROM orders WHERE id = {order})",
            f"DELETE FROM orders WHERE id = {order}",
            f"INSERT INTO customers VALUES ({customer}, 'r{rng.randrange(8)}')"
            " ON CONFLICT (id) DO UPDATE SET region = excluded.region",
            f"DELETE FROM customers WHERE id = {customer} AND id % 3 = 0",
            "INSERT INTO events SELECT max(n) + 1 FROM events",
            "TRUNCATE customers; INSERT INTO customers SELECT n, 'r' || n % 5 FROM generate_series(0, 49) n"
            if rng.random() < 0.05
            else "SELECT 1",
        ]
    )


def change_at_random(db, is_done):
    rng = random.Random(SEED)
    while not is_done.wait(0.02):
        statements = [random_statement(rng) for _ in range(rng.randrange(1, 6))]
        try:
            db.run("; ".join(statements + ["ROLLBACK"] * (rng.random() < 0.1)))
        except psycopg.OperationalError:
            pass  # The server is down.


def test_the_result_equals_postgres_own_answer_through_random_kills(db, start):
    db.run("""
        CREATE TABLE customers (id int PRIMARY KEY, region text);
        CREATE TABLE orders (id int PRIMARY KEY, customer int, status text, amount numeric(10, 2), note text);
        ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;
        CREATE TABLE events (n int PRIMARY KEY);
        CREATE TABLE totals (region text, status text, orders bigint, amount numeric(38, 2), longest int,
            PRIMARY KEY (region, status));
        CREATE TABLE event_log (n int);
        INSERT INTO customers SELECT n, 'r' || n % 7 FROM generate_series(0, 49) n;
        INSERT INTO orders SELECT n, n % 60, 'new', n / 100.0, repeat('x', CASE n % 50 WHEN 0 THEN 5000 + n ELSE 5 END)
            FROM generate_series(0, 2999) n;
        INSERT INTO events SELECT generate_series(1, 3000)""")
    script = f"""
        CREATE TABLE customers (id INT PRIMARY KEY NOT ENFORCED, region STRING) {db.cdc("customers")};
        CREATE TABLE orders (id INT PRIMARY KEY NOT ENFORCED, customer INT, status STRING, amount DECIMAL(10, 2),
            note STRING) {db.cdc("orders")};
        CREATE TABLE events (n INT PRIMARY KEY NOT ENFORCED)
            {db.cdc("events", {"scan.read-changelog-as-append-only.enabled": "true"})};
        CREATE TABLE totals (region STRING, status STRING, orders BIGINT, amount DECIMAL(38, 2), longest INT,
            PRIMARY KEY (region, status) NOT ENFORCED) {db.jdbc("totals")};
        CREATE TABLE event_log (n INT) {db.jdbc("event_log")};
        EXECUTE STATEMENT SET BEGIN
            INSERT INTO totals {QUERY};
            INSERT INTO event_log SELECT n FROM events;
        END;"""
    rng = random.Random(SEED)

    def start_job(max_rows):
        parallelism = str(rng.randrange(1, 5))
        small_batches = ["--set", f"sakia.micro-batch.max-rows={max_rows}"]
        return start(script, *checkpoints("30ms"), "--parallelism", parallelism, *small_batches)

    is_done = threading.Event()
    writer = threading.Thread(target=change_at_random, args=(db, is_done))
    writer.start()
    try:
        # Tiny micro-batches make the first crashes fall within the snapshots.
        job = start_job(5)
        job.wait_until(lambda: db.value("SELECT count(*) FROM event_log"), "the first commit")
        for round_number in range(ROUNDS):
            assert job.process.poll() is None, job.errors()
            if rng.random() < 0.6 or round_number == 0:
                job.kill()
                job = start_job(5 if round_number < 2 else 1000)
            else:
                db.server.restart(rng.choice([signal.SIGKILL, signal.SIGQUIT, signal.SIGINT]))
            time.sleep(rng.uniform(0.05, 0.9))
    finally:
        is_done.set()
        writer.join()

    def is_equal():
        return db.count_differences("totals", QUERY) + db.count_differences("event_log", "TABLE events") == 0

    job.wait_until(is_equal, "the result to equal PostgreSQL's")
    job.stop()
    assert is_equal() and db.value("SELECT count(*) FROM totals") > 5
    assert db.value("SELECT count(*) FROM sakia_staged") == 0


@pytest.fixture(params=[0, 2], ids=["alone", "on workers"])
def worker_options(request, sakia):
    command = [sakia, "worker", "--listen", "0"]
    workers = [subprocess.Popen(command, stderr=subprocess.PIPE, text=True) for _ in range(request.param)]
    # A worker's first line ends with its URL.
    urls = [worker.stderr.readline().split()[-1] for worker in workers]
    yield ["--workers", ",".join(urls)] if urls else []
    for worker in workers:
        worker.kill()
        worker.communicate()


def test_the_example_keeps_its_table_up_to_date(db, start, worker_options):
    folder = Path(__file__).parents[2] / "sql" / "postgres"
    db.run((folder / "setup.psql").read_text())
    variables = {"PORT": db.server.port, "DATABASE": db.name, "USER": USER, "PASSWORD": PASSWORD}
    options = [f"--var={name}={value}" for name, value in variables.items()]
    job = start((folder / "revenue.sql").read_text(), *checkpoints(), *options, *worker_options)
    answer = "SELECT region, count(*), sum(amount) FROM orders JOIN customers c ON customer_id = c.id GROUP BY region"
    for change in ["SELECT 1", "UPDATE customers SET region = 'north' WHERE id = 2", "DELETE FROM orders WHERE id = 1"]:
        db.run(change)
        job.wait_until(lambda: db.count_differences("revenue", answer) == 0, change)
