name: demo
version: "1.0"
profile: demo

vars:
  order_lookback_days: 3

models:
  demo:
    staging:
      +materialized: view
    intermediate:
      +materialized: ephemeral
    marts:
      +tags: incremental
