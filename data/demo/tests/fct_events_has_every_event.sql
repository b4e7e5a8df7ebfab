-- Fails when an event arrived too late for the window of fct_events.
with built as (
    select count(*) as row_count from {{ ref('fct_events') }}
),

loaded as (
    select count(*) as row_count from {{ source('shop', 'events') }}
)

select built.row_count as built_rows, loaded.row_count as loaded_rows
from built
cross join loaded
where built.row_count != loaded.row_count
