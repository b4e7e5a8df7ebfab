{{ config(
    materialized='incremental',
    incremental_strategy='insert_overwrite',
    partition_by={'field': 'created_at', 'data_type': 'date', 'granularity': 'day'}
) }}

select
    payments.created_at::date as created_at,
    count(*) as payments,
    sum(amount_usd) as revenue_usd
from {{ ref('int_payments_in_usd') }} as payments
{% if is_incremental() %}
where payments.created_at >= (select dateadd(day, -2, max(created_at)) from {{ this }})
{% endif %}
group by 1
