p:
  target: snowflake
  outputs:
    snowflake: {type: incx, dialect: snowflake}
    duckdb: {type: incx, dialect: duckdb, timezone: America/New_York}
