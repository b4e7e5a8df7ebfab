select meter_id, read_on, kwh, quality
from {{ source('raw', 'readings') }}
qualify row_number() over (partition by meter_id, read_on order by revision desc) = 1
