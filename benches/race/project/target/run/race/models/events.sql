

select *, cast(event_timestamp as date) as event_date
from read_parquet('/tmp/incx-race-l83snd5o/raw/loads/*.parquet')

where event_date >= (select max(event_date) from "race"."main"."events") - interval 3 day
