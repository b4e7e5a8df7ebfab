{{ config(materialized='incremental', incremental_strategy='append') }}

select logged_at, level, message
from {{ source('shop', 'app_log') }}
{% if is_incremental() %}
where logged_at > (select max(logged_at) from {{ this }})
{% endif %}
