select o.outage_id, o.substation, o.began_at::date as day, count(*) as meters, sum(o.minutes) as meter_minutes
from {{ source('raw', 'outages') }} as o
join {{ ref('meter_history') }} as m
    on m.substation = o.substation and o.began_at >= m.valid_from and o.began_at < coalesce(m.valid_to, date '9999-12-31')
where not m.is_removed
group by 1, 2, 3
