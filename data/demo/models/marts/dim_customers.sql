{{ config(
    materialized='incremental',
    unique_key='customer_id',
    incremental_strategy='merge',
    merge_update_columns=['email', 'tier', 'updated_at', '_dbt_updated_at']
) }}

select
    customer_id,
    email,
    tier,
    channel as first_channel,
    updated_at,
    current_timestamp() as _dbt_updated_at
from {{ ref('stg_customers') }}
{% if is_incremental() %}
where updated_at >= (select max(updated_at) from {{ this }}) - interval '24 hours'
{% endif %}
