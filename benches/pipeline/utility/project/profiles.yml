utility:
  target: dev
  outputs:
    dev: {type: duckdb, path: utility.duckdb, schema: main}
