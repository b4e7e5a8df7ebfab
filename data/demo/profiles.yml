demo:
  target: dev
  outputs:
    dev:
      type: incx
      dialect: snowflake
      database: shop
      schema: analytics
    # A second copy of every table, for checking the incremental ones against a full refresh.
    reconciliation:
      type: incx
      dialect: snowflake
      database: shop
      schema: reconciliation
