select
    event_id,
    customer_id,
    lower(event_name) as event_name,
    occurred_at::timestamp_ntz as event_timestamp,
    _loaded_at::timestamp_ntz as _loaded_at
from {{ source('shop', 'events') }}
