#!/usr/bin/env python3
"""Times the race's `events` model on S3 and on the local disk, run for run, and counts the requests.

S3 is a MinIO server on this machine, behind a proxy that delays every request. `.ci/minio` starts it.
The exit code is 1 if a table is wrong.
"""

import argparse
import contextlib
import hashlib
import hmac
import http.client
import json
import os
import re
import socket
import sys
import tempfile
import threading
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import mean

from race.measure import add_shared_flags, positive, run
from race.workloads import PROJECT

WITH_MINIO = Path(__file__).resolve().parents[1] / ".ci" / "minio"
BUCKET, ACCESS_KEY, SECRET_KEY, REGION = "incx-tests", "incx-tests", "loopback-only", "us-east-1"
LOOPBACK = "127.0.0.1"
CHUNK_BYTES = 1 << 20
SUMMARY = "select count(*), sum(event_id), sum(user_id), sum(length(event_properties)), max(event_date) from events"


class Proxy:
    """Delays each request's head, and passes all bytes on untouched. Each connection has its own threads."""

    def __init__(self, server_port: int, delay: float) -> None:
        self.server_port, self.delay = server_port, delay
        self.listener = socket.create_server((LOOPBACK, 0), backlog=256)
        self.requests: list[tuple[float, str, str]] = []  # The time, the kind and the target.
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        """Serves until the process ends."""
        while True:
            client, _ = self.listener.accept()
            threading.Thread(target=self.serve, args=[client], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        """Passes on one connection's requests."""
        server = socket.create_connection((LOOPBACK, self.server_port))
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        replies = threading.Thread(target=pass_replies, args=[server, client], daemon=True)
        replies.start()
        with client, server, client.makefile("rb") as incoming, contextlib.suppress(OSError):
            while head := b"".join(iter(lambda: incoming.readline().removeprefix(b"\r\n"), b"")):
                method, target, _ = head.decode().split(" ", 2)
                self.requests.append((time.perf_counter(), "LIST" if "list-type=" in target else method, target))
                time.sleep(self.delay)
                server.sendall(head + b"\r\n")
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                left = int(length[1]) if length else 0
                while chunk := incoming.read(min(left, CHUNK_BYTES)):
                    server.sendall(chunk)
                    left -= len(chunk)
            server.shutdown(socket.SHUT_WR)
            replies.join()


def pass_replies(server: socket.socket, client: socket.socket) -> None:
    """Copies until either end closes."""
    buffer = memoryview(bytearray(CHUNK_BYTES))
    with contextlib.suppress(OSError):
        while count := server.recv_into(buffer):
            client.sendall(buffer[:count])
        client.shutdown(socket.SHUT_WR)


def upload(port: int, key: str, file: Path) -> None:
    """Stores a file, with a Signature Version 4 request that does not go through the proxy."""
    now, path = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()), f"/{BUCKET}/{key}"
    headers = {"host": f"{LOOPBACK}:{port}", "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-date": now}
    names, scope = ";".join(headers), f"{now[:8]}/{REGION}/s3/aws4_request"
    lines = ["PUT", path, "", *(f"{name}:{value}" for name, value in headers.items()), "", names, "UNSIGNED-PAYLOAD"]
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    signature = f"AWS4{SECRET_KEY}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{digest}"]:
        signature = hmac.digest(signature, part.encode(), "sha256")
    signed = f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/{scope}, SignedHeaders={names}, Signature={signature.hex()}"
    with contextlib.closing(http.client.HTTPConnection(LOOPBACK, port)) as server:
        server.request("PUT", path, file.read_bytes(), {**headers, "authorization": signed})
        if (status := server.getresponse().status) != http.client.OK:
            sys.exit(f"MinIO answered {status} to the upload of {key}")


@dataclass(frozen=True)
class Pair:
    """One build on each lake."""

    local_seconds: float
    s3_seconds: float
    requests: dict[str, int]


class Bench:
    """One source, and a lake on each side."""

    def __init__(self, flags: argparse.Namespace, scratch: Path, port: int) -> None:
        self.flags, self.port, self.loads = flags, port, scratch / "raw" / "loads"
        self.proxy = Proxy(port, flags.delay / 1000)
        self.local = {"INCX_LAKE": str(scratch / "lake"), "RACE_RAW": str(self.loads.parent)}
        self.s3 = {
            "INCX_LAKE": f"s3://{BUCKET}/{scratch.name}/lake",
            "RACE_RAW": f"s3://{BUCKET}/{scratch.name}/raw" if flags.source == "s3" else self.local["RACE_RAW"],
            "INCX_CACHE_DIR": str(scratch / "cache"),
            "INCX_CACHE_MB": "0" if flags.no_cache else "",
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self.proxy.listener.getsockname()[1]}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
        }
        self.prefix = f"{scratch.name}/raw/loads"

    def land(self, first_day: int, days: int) -> None:
        """Adds days to the source."""
        flags, before = self.flags, set(self.loads.glob("*"))
        sizes = ["--first-day", first_day, "--days", days, "--rows", flags.rows, "--seed", flags.seed]
        run([flags.incx, "generate", self.loads, *sizes])
        if flags.source == "s3":
            for file in set(self.loads.glob("*")) - before:
                upload(self.port, f"{self.prefix}/{file.name}", file)

    def build(self, label: str) -> Pair:
        """Builds both lakes."""
        limit = ["--memory-limit", self.flags.memory_limit] if self.flags.memory_limit else []
        command = [self.flags.incx, "build", "--project-dir", PROJECT, "--select", "events", *limit]
        self.proxy.requests.clear()
        local, s3 = run(command, self.local).seconds, run(command, self.s3).seconds
        started = time.perf_counter() - s3
        counts = dict(sorted(Counter(kind for _, kind, _ in self.proxy.requests).items()))
        shown = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        print(f"{label:12}{local:8.3f} s local{s3:8.3f} s S3{s3 / local:6.2f}x   {shown}", flush=True)
        if self.flags.trace:
            for moment, kind, target in self.proxy.requests:
                print(f"{(moment - started) * 1000:10.0f} ms {kind:5}{target}")
        return Pair(local, s3, counts)

    def check(self) -> None:
        """Exits unless both tables have every row, and the same sums."""
        command = [self.flags.incx, "query", "--format", "csv", SUMMARY]
        local, s3 = (run(command, env).output.splitlines()[1] for env in (self.local, self.s3))
        if local != s3 or int(s3.split(",")[0]) != (self.flags.days + self.flags.runs) * self.flags.rows:
            sys.exit(f"a table is wrong: {local} locally, {s3} on S3")


def main() -> None:
    """Runs the benchmark that the flags describe."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=positive, default=20, help="days of history; default: 20")
    parser.add_argument("--rows", type=positive, default=1_000_000, help="rows a day; default: a million")
    parser.add_argument("--runs", type=positive, default=10, help="default: 10, the period of checkpoints")
    parser.add_argument("--delay", type=float, default=20, metavar="MS", help="added to each request; default: 20")
    parser.add_argument("--source", choices=["local", "s3"], default="local", help="where the S3 side's source is")
    parser.add_argument("--no-cache", action="store_true", help="turn off the local cache of the lake's files")
    parser.add_argument("--trace", action="store_true", help="print every request")
    add_shared_flags(parser)
    flags = parser.parse_args()
    if "INCX_MINIO_PORT" not in os.environ:
        scratch_folder = {"TMPDIR": str(flags.dir)} if flags.dir else {}
        os.execve(WITH_MINIO, [str(WITH_MINIO), sys.executable, *sys.argv], {**os.environ, **scratch_folder})
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]

    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
        bench = Bench(flags, Path(scratch), int(os.environ["INCX_MINIO_PORT"]))
        bench.land(0, flags.days)
        first, runs = bench.build("first build"), []
        for number in range(flags.runs):
            bench.land(flags.days + number, 1)
            runs.append(bench.build(f"run {number + 1}"))
        bench.check()
    local, s3 = mean(pair.local_seconds for pair in runs), mean(pair.s3_seconds for pair in runs)
    print(f"{'mean run':12}{local:8.3f} s local{s3:8.3f} s S3{s3 / local:6.2f}x")
    if flags.json:
        flags.json.write_text(json.dumps({"first": asdict(first), "runs": [asdict(pair) for pair in runs]}, indent=2))


if __name__ == "__main__":
    main()
