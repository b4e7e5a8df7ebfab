{{ config(
    materialized='incremental',
    unique_key='event_id',
    incremental_strategy='delete+insert',
    cluster_by=['event_date']
) }}

select
    event_id,
    customer_id,
    event_name,
    event_timestamp,
    event_timestamp::date as event_date,
    _loaded_at
from {{ ref('stg_events') }}
{% if is_incremental() %}
where event_date >= (select max(event_date) from {{ this }}) - interval '3 days'
{% endif %}
