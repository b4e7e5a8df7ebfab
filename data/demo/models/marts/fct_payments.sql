{{ config(
    materialized='incremental',
    unique_key='payment_id',
    incremental_strategy='delete+insert'
) }}

with payments as (
    select * from {{ ref('stg_payments') }}
    {% if is_incremental() %}
    where _loaded_at >= (select max(_loaded_at) from {{ this }}) - interval '6 hours'
    {% endif %}
)

select payment_id, order_id, amount, currency, created_at, _loaded_at
from payments
