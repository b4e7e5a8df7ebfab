{{ config(materialized='incremental', unique_key='sku', incremental_strategy='merge') }}

select sku, product_name, price, updated_at, current_timestamp as dbt_updated_at
from {{ ref('stg_products') }}
{% if is_incremental() %}
where updated_at > (select max(updated_at) from {{ this }})
{% endif %}
