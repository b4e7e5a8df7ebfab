{{ config(materialized='incremental', incremental_strategy='merge', unique_key=['shop', 'order_number', 'sku']) }}

select *, quantity * unit_price as line_total
from {{ source('raw', 'loads') }}
{% if is_incremental() %}
where updated_at >= (select max(updated_at) from {{ this }}) - interval 1 day
{% endif %}
qualify row_number() over (partition by shop, order_number, sku order by updated_at desc) = 1
