name: p
version: "1.0"
profile: p
models:
  p:
    +materialized: table
