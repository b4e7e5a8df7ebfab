#!/usr/bin/env python3
"""TPC-H on incx tables, beside DuckDB, and then a scan with a tenth of the rows deleted.

The exit code is 1 if an answer of incx's is not DuckDB's.
"""

import sys
import tempfile
from pathlib import Path

import tpc

SCANS = {
    "2 columns": "select sum(l_extendedprice), max(l_shipdate + 1) from {}",
    "6 columns": """select l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice), sum(l_discount)
        from {} where l_shipdate < date '1998-09-02' group by all""",
}


def scan_with_deletes(incx: tpc.Engine, runs: int) -> None:
    incx("create or replace table thinned clone lineitem")
    incx("delete from thinned where (l_partkey * 31 + l_orderkey) % 10 = 0")
    for name, sql in SCANS.items():
        times = [[incx(sql.format(table))[0] for table in ("lineitem", "thinned")] for _ in range(runs + 2)]
        clean, thinned = map(min, zip(*times, strict=True))
        print(f"scan of {name}: {clean:.3f} s clean, {thinned:.3f} s with a tenth deleted, {thinned / clean:.2f}x")


def main() -> int:
    flags = tpc.parser(__doc__, scale=10).parse_args()
    text = Path(__file__).with_suffix(".sql").read_text().format(fraction=f"{0.0001 / flags.scale:.10f}")
    with tempfile.TemporaryDirectory(dir=flags.dir) as scratch:
        engines = tpc.load("tpch", (flags.keep or Path(scratch)).resolve(), flags)
        is_right = tpc.compare(engines, dict(enumerate(text.split(";")[:-1], start=1)), flags)
        if not flags.queries and "incx" in engines:
            scan_with_deletes(engines["incx"], flags.runs)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
