frozen:
  target: prod
  outputs:
    prod: {type: incx, dialect: duckdb, database: db, schema: prod, lake: v1}
    dev: {type: incx, dialect: duckdb, database: db, schema: dev, lake: v1}
