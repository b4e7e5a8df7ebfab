"""Projects, a PostgreSQL server and small HTTP servers, all on this machine. `.ci/sources` runs these tests."""

import io
import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
import pytest

PASSWORD = "hunter2 @/?'x"


class Project:
    """A project in a folder, whose commands see no variable of ours but those in `env`."""

    def __init__(self, root):
        self.root = root
        self.env = {"HOME": str(root), "PATH": os.environ["PATH"], "INCX_TUNING": "cost_choice=off"}
        self.write("dbt_project.yml", "name: shop\nprofile: shop\n")
        self.profile()

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def profile(self, **settings):
        output = {"type": "duckdb", **settings}
        self.write("profiles.yml", json.dumps({"shop": {"target": "dev", "outputs": {"dev": output}}}))

    def model(self, name, sql, config="materialized='table'"):
        self.write(f"models/{name}.sql", f"{{{{ config({config}) }}}}\n{sql}")

    def start(self, *arguments):
        command = [os.environ["INCX"], *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(command, cwd=self.root, env=self.env, text=True, **pipes)

    def run(self, *arguments, fails=False):
        process = self.start(*arguments)
        said = process.communicate()[0]
        assert (process.returncode != 0) == fails and "panicked" not in said, said
        return said

    def rows(self, sql):
        """A query's rows, as tuples in a fixed order."""
        self.run("export", "--query", sql, "out/rows.parquet", "--overwrite")
        return tuples(pq.read_table(io.BytesIO((self.root / "out/rows.parquet").read_bytes())))


def tuples(table):
    return sorted(zip(*(column.to_pylist() for column in table.columns), strict=True), key=repr)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def serve():
    """Starts a server that answers each request with `answer(request, body)`: a status, headers and bytes."""
    servers = []

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle_any(self):
                status, headers, body = answer(self, self.rfile.read(int(self.headers.get("content-length", 0))))
                self.send_response(status)
                for name, value in {"content-length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_any

            def log_message(self, *_):
                pass

        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()


def minio_settings():
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{os.environ['INCX_MINIO_PORT']}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": "incx-tests",
        "AWS_SECRET_ACCESS_KEY": "loopback-only",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


class Postgres:
    """A server with TLS, for `localhost` only, and the roles `reader`, `tls_only` and `certified`."""

    def __init__(self, folder):
        self.folder, self.log = folder, folder / "log"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
        # The server refuses to run as root.
        self.user = "nobody" if os.geteuid() == 0 else None
        if self.user:
            shutil.chown(folder, self.user)
        for name in ["root", "stranger"]:
            self.certificate(name, name)
        leaf = ["-CA", "root.crt", "-CAkey", "root.key", "-addext", "basicConstraints=CA:FALSE"]
        self.certificate("server", "localhost", *leaf, "-addext", "subjectAltName=DNS:localhost")
        self.certificate("client", "certified", *leaf)
        self.call(self.programs / "initdb", "-D", "data", "-U", "admin", "-E", "UTF8", "--locale=C", "--no-sync")
        rules = ["local all admin trust", "hostssl all certified 127.0.0.1/32 cert"]
        rules += ["hostssl all tls_only 127.0.0.1/32 scram-sha-256", "host all reader 127.0.0.1/32 scram-sha-256"]
        (folder / "data/pg_hba.conf").write_text("\n".join(rules) + "\n")
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": folder}
        settings |= {"ssl": "on", "ssl_cert_file": "../server.crt", "ssl_key_file": "../server.key"}
        settings |= {"ssl_ca_file": "../root.crt", "fsync": "off", "log_statement": "all"}
        options = " ".join(f"-c {name}={value}" for name, value in settings.items())
        self.call(self.programs / "pg_ctl", "-D", "data", "-l", "log", "-o", options, "start")
        for role in ["reader", "tls_only", "certified"]:
            self.sql(f"create role {role} login password $${PASSWORD}$$ in role pg_read_all_data")

    def call(self, *command):
        subprocess.run(command, cwd=self.folder, user=self.user, check=True, capture_output=True)

    def certificate(self, name, subject, *more):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        self.call("openssl", "req", "-x509", *key, "-subj", f"/CN={subject}", "-out", f"{name}.crt", *more)

    def connect(self, **more):
        return psycopg.connect(host=str(self.folder), port=self.port, user="admin", dbname="postgres", **more)

    def sql(self, text):
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(text)
            return sorted(cursor.fetchall(), key=repr) if cursor.description else None


@pytest.fixture(scope="session")
def server():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        yield server
        server.call(server.programs / "pg_ctl", "-D", "data", "-m", "immediate", "stop")


@pytest.fixture
def postgres(server):
    server.sql("drop schema public cascade; create schema public")
    return server
