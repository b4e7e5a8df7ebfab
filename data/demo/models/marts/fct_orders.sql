{{ config(materialized='incremental', unique_key='order_id', incremental_strategy='merge') }}

{% set lookback_days = var('order_lookback_days') %}

with changes as (
    select
        *,
        row_number() over (partition by order_id order by updated_at desc) as row_num
    from {{ source('shop', 'orders') }}
    {% if is_incremental() %}
    where updated_at >= (select dateadd(day, -{{ lookback_days }}, max(updated_at)) from {{ this }})
    {% endif %}
)

select order_id, customer_id, sku, status, updated_at
from changes
where row_num = 1
