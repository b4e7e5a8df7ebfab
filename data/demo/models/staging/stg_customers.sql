-- The export has a row for each change; the newest is the customer's present state.
select
    customer_id,
    lower(email) as email,
    tier,
    channel,
    updated_at::timestamp_ntz as updated_at
from {{ source('shop', 'customers') }}
qualify row_number() over (partition by customer_id order by updated_at desc) = 1
