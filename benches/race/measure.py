"""Time, peak memory and disk use of whole processes. It needs only the standard library."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

RELEASE_BINARY = Path(__file__).resolve().parents[2] / "target" / "release" / "incx"
RSS_UNIT = 1 if sys.platform == "darwin" else 1024


@dataclass(frozen=True)
class Finished:
    """A process that succeeded."""

    seconds: float
    peak_bytes: int
    output: str


def run(command: Sequence[object], env: Mapping[str, str] | None = None) -> Finished:
    """Runs a command to its end, and exits if it fails.

    Linux counts a parent's peak memory into its child's, so callers must stay small.
    """
    words = [str(word) for word in command]
    os.sync()  # Nobody pays for pages that an earlier step left unwritten.
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        with subprocess.Popen(words, stdout=output, stderr=errors, env={**os.environ, **(env or {})}) as child:
            try:
                _, status, usage = os.wait4(child.pid, 0)
            except BaseException:
                child.kill()
                raise
            seconds = time.perf_counter() - start
            child.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if child.returncode != 0:
            sys.exit(f"`{' '.join(words)[:200]}` ended with {child.returncode}:\n{output.read()}{errors.read()}")
        return Finished(seconds, usage.ru_maxrss * RSS_UNIT, output.read())


def query_integers(incx: str, lake: Path, sql: str) -> list[int]:
    """The one row of a query in DuckDB's dialect."""
    answer = run([incx, "query", "--lake", lake, "--dialect", "duckdb", "--format", "csv", sql])
    return [int(field) for field in answer.output.splitlines()[1].split(",")]


def file_sizes(root: Path) -> dict[Path, int]:
    """Every file under a folder."""
    return {path: path.stat().st_size for path in root.rglob("*") if path.is_file()}


def positive(text: str) -> int:
    """A flag's value that counts something."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def executable(text: str) -> str:
    """A flag's value that names the incx binary."""
    found = shutil.which(text)
    if found is None:
        raise argparse.ArgumentTypeError(f"there is no program `{text}`; run `cargo build --release`")
    return found


def folder(text: str) -> Path:
    """A flag's value that names an existing folder."""
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder `{text}`")
    return Path(text)


def add_shared_flags(parser: argparse.ArgumentParser) -> None:
    """The flags that every benchmark has."""
    binary = os.environ.get("INCX", str(RELEASE_BINARY))
    parser.add_argument("--incx", type=executable, default=binary, help="default: $INCX, else the release build")
    parser.add_argument("--memory-limit", metavar="SIZE", help="incx's limit, such as 1GB")
    parser.add_argument("--seed", type=positive, default=1)
    parser.add_argument("--dir", type=folder, help="where to make the scratch folder; default: $TMPDIR")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure to this file")
