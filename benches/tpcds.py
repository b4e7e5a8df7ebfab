#!/usr/bin/env python3
"""TPC-DS on incx tables, beside DuckDB. The exit code is 1 if an answer of incx's is not DuckDB's."""

import sys
import tempfile
from pathlib import Path

import tpc
from race.measure import folder


def main() -> int:
    parser = tpc.parser(__doc__, scale=3)
    parser.add_argument("--sql", type=folder, required=True, metavar="DIR", help="the queries, as 01.sql to 99.sql")
    flags = parser.parse_args()
    queries = {int(path.stem): path.read_text() for path in sorted(flags.sql.glob("[0-9][0-9].sql"))}
    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
        engines = tpc.load("tpcds", (flags.keep or Path(scratch)).resolve(), flags)
        return 0 if tpc.compare(engines, queries, flags) else 1


if __name__ == "__main__":
    sys.exit(main())
