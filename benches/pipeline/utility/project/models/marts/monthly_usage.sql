select account_id, date_trunc('month', read_on)::date as month, sum(kwh) as kwh, sum(charge) as charge, max(kwh) as peak_kwh,
    count(*) filter (where quality = 'estimated') as estimates
from {{ ref('fct_usage') }}
group by 1, 2
