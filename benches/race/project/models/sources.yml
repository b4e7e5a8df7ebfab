sources:
  - name: raw
    meta:
      external_location: "{{ env_var('RACE_RAW') }}/{name}/*.parquet"
    tables:
      - name: loads
      - name: users
