with days as (
    select read_on, region, sum(kwh) as kwh, count(distinct account_id) as accounts from {{ ref('fct_usage') }} group by 1, 2
)
select *, kwh - lag(kwh, 7) over (partition by region order by read_on) as change_in_a_week from days
