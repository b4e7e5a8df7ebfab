{{ config(
    materialized='incremental',
    incremental_strategy='merge',
    unique_key='customer_id',
    merge_update_columns=['email', 'tier', 'lifetime_value', 'updated_at'],
) }}

select *
from {{ source('raw', 'loads') }}
{% if is_incremental() %}
where updated_at > (select max(updated_at) from {{ this }})
{% endif %}
