select *, coalesce(lead(starts_on) over (partition by tariff_code order by starts_on), date '9999-12-31') as ends_on
from {{ source('raw', 'prices') }}
