version: 2
sources:
  - name: raw
    tables:
      - name: src
        meta:
          external_location: "raw/*.parquet"
