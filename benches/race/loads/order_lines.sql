{% from 'base.sql' import arrival, changes, draw, pick with context %}
{#- An order has four lines. No part of the key is unique alone, and none grows with time. #}
select
    'shop-' || {{ draw('shop', 400, 'entity // 4') }} as shop,
    'ORD-' || upper(left(md5('{{ seed }} ' || entity // 4), 12)) as order_number,
    'SKU-' || ({{ draw('sku', 12500, 'entity') }} * 4 + entity % 4) as sku,
    ({{ draw('quantity', 9) }} + 1)::integer as quantity,
    ({{ draw('cents', 30000, 'entity') }} * 0.01)::decimal(12, 2) as unit_price,
    if(entity = n, 'placed', {{ pick('status', ['shipped', 'shipped', 'returned', 'cancelled']) }}) as status,
    {{ arrival('entity') }} as ordered_at,
    {{ arrival() }} as updated_at
from {{ changes() }}
