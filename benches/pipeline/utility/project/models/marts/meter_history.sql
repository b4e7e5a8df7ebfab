select meter_id, account_id, tariff_code, region, substation, is_removed, changed_at::date as valid_from,
    lead(changed_at::date) over (partition by meter_id order by changed_at) as valid_to
from {{ source('raw', 'meters') }}
