race:
  target: bench
  outputs:
    bench:
      type: duckdb
      path: race.duckdb
