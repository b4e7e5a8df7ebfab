sources:
  - name: raw
    meta:
      external_location: "{{ env_var('RAW') }}/{name}/*.parquet"
    tables: [{name: meters}, {name: readings}, {name: prices}, {name: ledger}, {name: outages}]
