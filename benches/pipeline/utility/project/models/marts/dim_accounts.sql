with meters as (
    select account_id, min(region) as region, count(*) as meters from {{ ref('meter_history') }}
    where valid_to is null and not is_removed group by 1
),
used as (select account_id, sum(kwh) as kwh, sum(charge) as charged from {{ ref('monthly_usage') }} group by 1),
owed as (
    select account_id, balance, posted_at as last_posted_at from {{ ref('fct_balances') }}
    qualify row_number() over (partition by account_id order by posted_at desc, entry_id desc) = 1
)
select meters.*, used.kwh, used.charged, coalesce(owed.balance, 0) as balance, owed.last_posted_at
from meters left join used using (account_id) left join owed using (account_id)
