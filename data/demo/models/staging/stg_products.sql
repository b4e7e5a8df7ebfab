select
    sku,
    product_name,
    price::number(8, 2) as price,
    updated_at::timestamp_ntz as updated_at
from {{ source('shop', 'products') }}
qualify row_number() over (partition by sku order by updated_at desc) = 1
