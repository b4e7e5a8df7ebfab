{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='reading_id', cluster_by=['read_on']) }}

select *, cast(read_at as date) as read_on
from {{ source('raw', 'loads') }}
{% if is_incremental() %}
where read_at >= (select max(read_at) from {{ this }}) - interval 3 day
{% endif %}
