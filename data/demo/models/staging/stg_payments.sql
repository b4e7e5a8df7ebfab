select
    payment_id,
    order_id,
    amount::number(12, 2) as amount,
    upper(currency) as currency,
    created_at::timestamp_ntz as created_at,
    _loaded_at::timestamp_ntz as _loaded_at
from {{ source('shop', 'payments') }}
