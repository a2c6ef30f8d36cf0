"""--allow-read lets a job read a store, and lets no write through."""

import os
import shutil
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from conftest import kinds
from hypothesis import given
from hypothesis import strategies as st
from mock_server import MockServer

import willfit
from willfit.sandbox.network import sql

PYTHON = sys.executable
READS = [
    "SELECT score FROM scores WHERE note = 'it''s; delete' -- update",
    "/* a comment */ WITH best AS (SELECT max(score) FROM scores) TABLE best",
    'BEGIN ISOLATION LEVEL REPEATABLE READ; DECLARE "c" CURSOR FOR TABLE scores; FETCH 1 c; END',
    "COPY (SELECT id FROM scores) TO STDOUT",
    "SET search_path TO public; SHOW transaction_read_only",
    "SELECT pg_catalog.pg_table_is_visible('scores'::regclass), $a$ ; drop $a$",
]
WRITES = [
    "UPDATE scores SET score = 0",
    "SELECT 1; DROP TABLE scores",
    "SELECT * INTO copied FROM scores",
    "WITH gone AS (DELETE FROM scores RETURNING id) TABLE gone",
    "EXPLAIN ANALYZE CREATE TABLE copied AS TABLE scores",
    "BEGIN READ WRITE",
    "SET default_transaction_read_only = off",
    'SET "transaction_read_only" TO off',
    "SELECT set_config('default_transaction_read_only', 'off', false)",
    "SELECT pg_catalog.PG_RELOAD_CONF ()",
    "SELECT query_to_xml('select pg_stat_reset()', true, true, '')",
    "COPY scores TO '/dev/null'",
    "COPY scores FROM STDIN",
    "DO $$ BEGIN PERFORM 1; END $$",
    "NOTIFY workers",
    "/* /* */ SELECT */ TRUNCATE scores",
    r"SELECT E'\''; TRUNCATE scores; --'",
]
WRITES_THAT_ONLY_THE_SERVER_SEES = ["SELECT nextval('counter')", "SELECT wipe()", "SELECT unlock()"]
TABLES = """
    CREATE TABLE scores(id int, score real, note text); INSERT INTO scores VALUES (1, 0.5);
    CREATE SEQUENCE counter;
    CREATE FUNCTION wipe() RETURNS void AS 'DELETE FROM scores' LANGUAGE sql;
    CREATE FUNCTION unlock() RETURNS void AS 'SET default_transaction_read_only = off' LANGUAGE sql
"""


@given(st.lists(st.sampled_from(READS), max_size=3), st.sampled_from(WRITES), st.integers(0, 3))
def test_a_write_is_found_among_any_reads(reads, write, place):
    assert sql.is_read("\n;".join(reads))
    assert not sql.is_read("\n;".join([*reads[:place], write, *reads[place:]]))


@pytest.fixture
def postgres():
    """A server of the test's own, which takes a password over TLS. Gives its folder and port."""
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    if not programs or not shutil.which("psql") or not shutil.which("openssl"):
        pytest.skip("needs PostgreSQL and openssl")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)

        def run(command):
            path, user = f"{programs[-1].parent}:{os.defpath}", None if os.geteuid() else 65534
            options = {"cwd": folder, "env": {"PATH": path}, "stdout": subprocess.DEVNULL}
            subprocess.run(command, shell=True, check=True, user=user, **options)

        run(f"""set -e; echo secret > password
            initdb -N -U me --pwfile password --auth-host scram-sha-256 --auth-local trust data
            openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -out data/server.crt \
                -keyout data/server.key; chmod 600 data/server.key
            sed -i 's/^host /hostssl /' data/pg_hba.conf
            pg_ctl -D data -w -o '-l -F -p {port} -k {folder} -h 127.0.0.1' start""")
        yield folder, port
        run("pg_ctl -D data -m immediate stop")


def test_postgresql_is_read_and_cannot_be_written(write, postgres, monkeypatch):
    folder, port = postgres
    settings = {"PGPORT": port, "PGUSER": "me", "PGPASSWORD": "secret", "PGDATABASE": "postgres"}
    for name, value in (settings | {"PGOPTIONS": "-c default_transaction_read_only=off"}).items():
        monkeypatch.setenv(name, str(value))
    psql = [shutil.which("psql", path=str(max(Path("/usr/lib/postgresql").glob("*/bin")))), "-XAt"]
    subprocess.run([*psql, "-h", folder, "-c", TABLES], check=True, capture_output=True)
    write("SELECT score FROM scores WHERE id = :client_id + 1", "read.sql")
    write("DELETE FROM scores WHERE id = :client_id + 1", "write.sql")
    write(
        f"""
        import subprocess
        def works(*command):
            return not subprocess.run(command, capture_output=True, input=b"").returncode
        for host in "localhost", "{folder}":
            print([works(*{psql}, "-h", host, "-c", "SELECT 1/(count(*) = 1)::int FROM scores")])
        print([q for q in {READS} if not works(*{psql}, "-h", host, "-c", q)])
        writes = {WRITES + WRITES_THAT_ONLY_THE_SERVER_SEES}
        print([q for q in writes if works(*{psql}, "-h", host, "-c", q, "-c", q)])
        prepared = "{psql[0][:-4]}pgbench", "-n", "-t1", "-Mprepared", "-h", host, "-f"
        print(works(*prepared, "read.sql"), works(*prepared, "write.sql"))
        print(works(*{psql}, "host=localhost sslmode=require", "-c", "SELECT 1"))
        """
    )
    refused = willfit.check([*psql, "-h", "localhost", "-c", WRITES[0]], gpu="T4")
    assert f"--allow-read localhost:{port} or" in refused.gaps[-1].text
    places = [f"localhost:{port}", f"{folder}/.s.PGSQL.{port}"]
    result = willfit.check([PYTHON, "job.py"], gpu="T4", allow_read=places)
    assert result.output == "[True]\n[True]\n[]\n[]\nTrue False\nFalse\n"
    assert [item.subject for item in result.held_back] == [
        f"a PostgreSQL write to {places[1]}",
        f"encrypted or unknown traffic to {places[0]}",
    ]
    state = "SELECT score, is_called, to_regclass('copied') FROM scores, counter"
    assert subprocess.check_output([*psql, "-h", folder, "-c", state]) == b"0.5|f|\n"


class Recorder(socketserver.ThreadingTCPServer):
    """It greets, and then keeps all that it hears and answers each of Redis's commands."""

    daemon_threads = True

    def __init__(self, greeting=b""):
        super().__init__(("127.0.0.1", 0), None)
        self.greeting, self.heard = greeting, b""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def finish_request(self, request, address):
        request.sendall(self.greeting)
        for line in request.makefile("rb"):
            self.heard += line
            request.sendall(b"+OK\r\n" * line.startswith(b"*"))


def test_redis_gets_only_reads_and_unknown_protocols_get_nothing(write):
    store, mail = Recorder(), Recorder(b"220 ready\r\n")
    write(
        f"""
        import socket
        def talk(address, data):
            with socket.create_connection(address) as line:
                try:
                    line.sendall(data)
                    line.shutdown(socket.SHUT_WR)
                    print(line.makefile("rb").read().count(b"OK"))
                except OSError:
                    print(0)
        def command(text):
            words = text.encode().split()
            return b"*%d\\r\\n" % len(words) + b"".join(b"$%d\\r\\n%b\\r\\n" % (len(w), w) for w in words)
        commands = "get a", "SET a 1", "CLIENT SETNAME me", "CLIENT KILL x", "LPOP a", "HGETALL b"
        talk({store.server_address}, b"".join(map(command, commands)))
        for data in b"FLUSHALL\\r\\n", b"\\x16\\x03\\x01 encrypted\\n":
            talk({store.server_address}, data)
        talk({mail.server_address}, b"HELO me\\r\\n")
        """  # noqa: E501
    )
    result = willfit.check([PYTHON, "job.py"], gpu="T4", allow_read=["127.0.0.1"])
    for server in store, mail:
        server.shutdown()
        server.server_close()
    assert (result.output.split(), mail.heard) == (["6", "0", "0", "0"], b"")
    words = [line.split()[0] for line in store.heard.decode().splitlines() if line[0] not in "*$"]
    assert " ".join(words) == "get a willfit CLIENT SETNAME me willfit willfit HGETALL b"
    assert kinds(result.gaps) == ["refused"] * 5


NATIVE = "curl -sS -w '%{http_code} ' -X"  # with -X, its command line proves nothing


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_a_native_http_client_reads_and_does_not_write(write, server):
    server.files["data"] = b"read "
    url = f"{server.url}/data"
    script = f"""{NATIVE} GET {url} {url} --next -sS -w '%{{http_code}} ' -o refusal -T job.sh {url}
        {NATIVE} DELETE -o refusal {url}; {NATIVE} GET -o refusal -d body {url}"""
    result = willfit.check(["sh", write(script, "job.sh")], gpu="T4", allow_read=[server.url])
    assert result.output == "read 200 read 200 403 403 403 "
    assert server.requests == [("GET", "/data")] * 2


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_through_a_proxy_only_the_allowed_host_is_written(write, server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    with MockServer() as allowed, MockServer() as other:
        script = "; ".join(f"{NATIVE} PUT -o out -d x {each.url}/a" for each in (allowed, other))
        write(script, "job.sh")
        result = willfit.check(["sh", "job.sh"], gpu="T4", allow_host=[allowed.url])
    assert (result.output, server.requests) == ("404 403 ", [("PUT", f"{allowed.url}/a")])
