{{ config(materialized='incremental', unique_key='k', incremental_strategy='merge', cluster_by=['day'],
          on_schema_change='sync_all_columns') }}

select md5(range::varchar) as k, range as n, date '2025-01-01' + (range // 16)::integer as day, {{ var('columns') }}
from range({{ var('from') }}, {{ var('to') }})
