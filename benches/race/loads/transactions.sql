{% from 'base.sql' import arrival, changes, draw, pick with context %}
select
    entity as transaction_id,
    {{ draw('customer', 5000000, 'entity') }} as customer_id,
    ({{ draw('cents', 100000) }} * 0.01)::decimal(12, 2) as amount,
    {{ pick('currency', ['USD', 'EUR', 'GBP', 'JPY'], 'entity') }} as currency,
    if(entity = n, 'pending', {{ pick('status', ['settled', 'settled', 'refunded', 'failed']) }}) as status,
    {{ arrival('entity') }} as created_at,
    {{ arrival() }} as updated_at
from {{ changes() }}
