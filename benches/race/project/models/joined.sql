{{ config(materialized='incremental', incremental_strategy='delete+insert', unique_key='event_id', cluster_by=['event_date']) }}

select e.*, cast(e.event_timestamp as date) as event_date, u.country, u.tier, u.signed_up_on
from {{ source('raw', 'loads') }} as e
left join {{ source('raw', 'users') }} as u on u.user_id = e.user_id
{% if is_incremental() %}
where e.event_timestamp >= (select max(event_date) from {{ this }}) - interval 3 day
{% endif %}
