{{ config(materialized='incremental', incremental_strategy='merge', unique_key='transaction_id', cluster_by=['created_date']) }}

with versions as (
    select *, row_number() over (partition by transaction_id order by updated_at desc) as recency
    from {{ source('raw', 'loads') }}
    {% if is_incremental() %}
    where updated_at >= (select max(updated_at) from {{ this }}) - interval 3 day
    {% endif %}
)

select * exclude (recency), cast(created_at as date) as created_date, current_timestamp as dbt_updated_at
from versions
where recency = 1
