{{ config(materialized='incremental', incremental_strategy='merge', unique_key='transaction_id', cluster_by=['created_date']) }}

select *, cast(created_at as date) as created_date
from {{ source('raw', 'loads') }}
{% if is_incremental() %}
where updated_at > (select max(updated_at) from {{ this }})
{% endif %}
qualify row_number() over (partition by transaction_id order by updated_at desc) = 1
