{{ config(materialized='incremental', incremental_strategy='insert_overwrite', partition_by='event_date') }}

select *, cast(event_timestamp as date) as event_date
from {{ source('raw', 'loads') }}
{% if is_incremental() %}
where event_date >= (select max(event_date) from {{ this }}) - interval 3 day
{% endif %}
