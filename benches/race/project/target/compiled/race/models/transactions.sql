

with versions as (
    select *, row_number() over (partition by transaction_id order by updated_at desc) as recency
    from read_parquet('/tmp/incx-race-s1jylv4d/raw/loads/*.parquet')
    
    where updated_at >= (select max(updated_at) from "race"."main"."transactions") - interval 3 day
    
)

select * exclude (recency), cast(created_at as date) as created_date, current_timestamp as dbt_updated_at
from versions
where recency = 1