select r.meter_id, r.read_on, r.quality, m.account_id, m.region, m.tariff_code, r.kwh, r.kwh * p.price as charge
from {{ ref('stg_readings') }} as r
join {{ ref('meter_history') }} as m
    on m.meter_id = r.meter_id and r.read_on >= m.valid_from and (m.valid_to is null or r.read_on < m.valid_to)
left join {{ ref('stg_prices') }} as p on p.tariff_code = m.tariff_code and r.read_on >= p.starts_on and r.read_on < p.ends_on
where not m.is_removed
