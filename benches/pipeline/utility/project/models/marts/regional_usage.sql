select region, tariff_code, date_trunc('week', read_on)::date as week, sum(kwh) as kwh, sum(charge) as charge, count(*) as readings
from {{ ref('fct_usage') }}
group by rollup (region, tariff_code, week)
