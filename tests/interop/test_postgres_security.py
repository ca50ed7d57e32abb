"""TLS and logging in, for both connectors, and where a password must not show."""

import subprocess
from urllib.parse import quote

import pytest
from postgres_support import PASSWORD, PASSWORD_MARK, USER, Database, PostgresServer, checkpoints, sql_text

pytest_plugins = ["postgres_fixtures"]


def make_certificate(folder, name, *options):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", f"{name}.key"]
    command = ["openssl", "req", "-x509", *key, "-out", f"{name}.crt", "-subj", f"/CN={name}", *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def tls_db():
    """A database whose server has a certificate for 127.0.0.1, and users who log in in different ways."""
    server = PostgresServer({"fsync": "off"})
    folder = server.folder
    signed = ["-CA", "authority.crt", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"]
    make_certificate(folder, "authority")
    make_certificate(folder, "stranger", "-addext", "subjectAltName=IP:127.0.0.1")
    make_certificate(folder, "server", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    make_certificate(folder, "by_certificate", *signed)
    for name in ["server", "stranger"]:
        server.give_to_owner(folder / f"{name}.key")
    server.write_access_rules(
        [
            f"hostssl all {USER} 127.0.0.1/32 scram-sha-256",
            "hostssl all by_certificate 127.0.0.1/32 cert",
            "hostnossl all by_md5 127.0.0.1/32 md5",
            "hostssl all by_password 127.0.0.1/32 password",
        ]
    )
    database = Database(server, "secure")
    database.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (7)")
    for user in ["by_certificate", "by_md5", "by_password"]:
        create = f"CREATE ROLE {user} LOGIN REPLICATION PASSWORD {sql_text(PASSWORD)} IN ROLE {USER}"
        server.administer(f"SET password_encryption = md5; {create}")
    server.settings |= {"ssl": "on", "ssl_ca_file": folder / "authority.crt"}
    use_certificate(server, "server")
    yield database
    server.remove()


def use_certificate(server, name):
    server.settings |= {"ssl_cert_file": server.folder / f"{name}.crt", "ssl_key_file": server.folder / f"{name}.key"}
    server.restart()


def check_both_connectors(start, db, tls, message, user=USER, host="127.0.0.1"):
    """Reads the table with each connector. `message` is the error to expect, or None."""
    tls = {key: value if key == "sslmode" else db.server.folder / value for key, value in tls.items()}
    url = db.url("?" + "&".join(f"{key}={value}" for key, value in tls.items()), host)
    cdc = {"hostname": host, **{f"debezium.database.{key}": value for key, value in tls.items()}}
    for options in [db.jdbc("t", {"url": url, "username": user}), db.cdc("t", {**cdc, "username": user})]:
        job = start(f"CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED) {options}; SELECT * FROM t", "--format", "csv")
        if message:
            assert message in job.fails()
        else:
            job.wait_until(lambda job=job: "7" in job.output(), "the row")
            job.kill()


@pytest.mark.parametrize(
    ("tls", "host", "message"),
    [
        ({}, "127.0.0.1", None),
        ({"sslmode": "allow"}, "127.0.0.1", None),
        ({"sslmode": "disable"}, "127.0.0.1", "no pg_hba.conf entry"),
        ({"sslmode": "require"}, "localhost", None),
        ({"sslmode": "require", "sslrootcert": "stranger.crt"}, "127.0.0.1", "a trusted authority"),
        ({"sslmode": "verify-ca"}, "127.0.0.1", "set sslrootcert"),
        ({"sslmode": "verify-ca", "sslrootcert": "authority.crt"}, "localhost", None),
        ({"sslmode": "verify-full"}, "127.0.0.1", "a trusted authority"),
        ({"sslmode": "verify-full", "sslrootcert": "authority.crt"}, "127.0.0.1", None),
        ({"sslmode": "verify-full", "sslrootcert": "authority.crt"}, "localhost", "does not have this host"),
        ({"sslmode": "verify-full", "sslrootcert": "missing.crt"}, "127.0.0.1", "cannot read"),
    ],
)
def test_each_sslmode_means_what_it_does_in_libpq(start, tls_db, tls, host, message):
    check_both_connectors(start, tls_db, tls, message, host=host)


@pytest.mark.parametrize(
    ("user", "tls"),
    [
        ("by_certificate", {"sslcert": "by_certificate.crt", "sslkey": "by_certificate.key"}),
        ("by_md5", {}),
        ("by_password", {}),
    ],
)
def test_each_way_to_log_in(start, tls_db, user, tls):
    check_both_connectors(start, tls_db, tls, None, user=user)


def test_a_self_signed_certificate_is_trusted_only_as_its_own_root(start, tls_db):
    use_certificate(tls_db.server, "stranger")
    try:
        for root, message in [("stranger.crt", None), ("authority.crt", "a trusted authority")]:
            check_both_connectors(start, tls_db, {"sslmode": "verify-full", "sslrootcert": root}, message)
    finally:
        use_certificate(tls_db.server, "server")


def test_a_server_without_tls_is_refused_if_tls_is_required(start, db):
    check_both_connectors(start, db, {"sslmode": "require"}, "does not offer TLS")


def test_no_password_is_in_a_plan_a_log_an_error_or_a_checkpoint(sakia, start, db, tmp_path):
    db.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE copy (LIKE t INCLUDING ALL); INSERT INTO t VALUES (1)")
    in_url = {"url": db.url(f"?user={USER}&password={quote(PASSWORD)}"), "username": None, "password": None}
    tables = f"""CREATE TABLE t (id INT PRIMARY KEY NOT ENFORCED, now AS PROCTIME()) {db.cdc("t")};
        CREATE TABLE d {db.jdbc("t", in_url)}; CREATE TABLE copy {db.jdbc("copy", in_url)};"""
    script = f"""{tables} INSERT INTO copy SELECT d.id FROM t JOIN d FOR SYSTEM_TIME AS OF t.now ON t.id = d.id
        UNION ALL SELECT id + 1 FROM d"""
    job = start(script, *checkpoints(), "--log", "debug")
    job.wait_until(lambda: db.value("SELECT count(*) = 2 FROM copy"), "the rows")
    db.server.restart()
    job.wait_until(lambda: "connecting to PostgreSQL again" in job.errors(), "a log of the retry")
    job.kill()

    shown = [job.output(), job.errors(), start(f"{tables} DESCRIBE d; EXPLAIN SELECT * FROM t").succeeds()]
    shown.append(start(f"CREATE TABLE d (id INT) {db.jdbc('t', in_url | {'misspelt': 1})}").fails())
    for command in [["explain", job.script], ["inspect", "checkpoints"]]:
        result = subprocess.run([sakia, *command], cwd=tmp_path, check=True, capture_output=True, text=True)
        shown.append(result.stdout)
    shown += [file.read_text(errors="replace") for file in (tmp_path / "checkpoints").rglob("*-*") if file.is_file()]
    assert [text for text in shown if PASSWORD_MARK in text] == []
