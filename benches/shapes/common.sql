-- Queries of the kinds that models are made of, over the table of `table.sql`.

-- name: surrogate_key
select id, md5(coalesce(user_id::text, '-') || '-' || coalesce(ts::text, '-') || '-' || coalesce(name, '-')) as k
from t;

-- name: json_fields
select id, (doc ->> '$.a')::int as a, doc ->> '$.b.c' as c, doc ->> '$.d' as d, doc ->> '$.tags[0]' as tag
from t;

-- name: json_unnest
select id, unnest(from_json(doc -> '$.tags', '["int"]')) as tag from t;

-- name: regexp
select id, regexp_extract(url, 'utm_source=([^&]+)', 1) as source, regexp_replace(url, '\?.*', '') as page
from t;

-- name: text
select id, split_part(url, '/', 5) as a, upper(name) as b, url ilike '%SOURCE=s3%' as c, trim(replace(name, 'name', '')) as d
from t;

-- name: parse_text
select id, ts_text::timestamp as a, try_cast(digits as int) as b, strptime(ts_text, '%Y-%m-%d %H:%M:%S') as c
from t;

-- name: date_parts
select id, date_trunc('week', ts) as a, date_trunc('month', ts) as b, datediff('day', ts, timestamp '2027-01-01') as c, strftime(ts, '%Y-%m') as d
from t;

-- name: decimals
select id, round(amount * 1.19, 2) as a, amount / 3 as b, amount * kind - amount as c, x::decimal(18, 4) as d
from t;

-- name: lag_and_running_sum
select id, lag(ts) over w as a, sum(amount) over w as b from t window w as (partition by visitor order by ts);

-- name: three_windows
select id, row_number() over (partition by user_id order by ts) as a, count(*) over (partition by kind) as b, first_value(name) over (partition by user_id order by ts desc) as c
from t;

-- name: fill_forward
select id, last_value(case when kind < 5 then name end ignore nulls) over (partition by user_id order by ts rows unbounded preceding) as a
from t;

-- name: moving_frame
select id, avg(x) over w as a, max(amount) over w as b
from t
window w as (partition by kind order by ts rows between 100 preceding and current row);

-- name: ntile
select id, ntile(10) over (order by x) as a from t;

-- name: many_groups
select visitor, count(*) as a, sum(amount) as b, min(ts) as c, max(name) as d from t group by 1;

-- name: three_count_distincts
select ts::date as day, count(distinct visitor) as a, count(distinct user_id) as b, count(distinct case when kind < 9 then visitor end) as c
from t group by 1;

-- name: string_agg
select user_id, string_agg(name, ',' order by ts) as a from t group by 1;

-- name: list_distinct
select user_id, list(distinct kind order by kind) as a from t group by 1;

-- name: percentiles
select user_id, median(amount) as a, quantile_cont(x, 0.9) as b from t group by 1;

-- name: min_by_and_mode
select user_id, min_by(name, ts) as a, max_by(url, ts) as b, mode(kind) as c from t group by 1;

-- name: statistics
select user_id, stddev(x) as a, corr(x, kind) as b, bool_or(kind = 1) as c from t group by 1;

-- name: distinct
select distinct user_id, kind, name from t;

-- name: rollup
select kind, name, ts::date as day, sum(amount) as a from t group by rollup (1, 2, 3);

-- name: union
select visitor, kind from t union select visitor, kind + 1 from t;

-- name: text_key_join
select a.id, b.n from t a left join (select visitor, count(*) as n from t group by 1) b using (visitor);

-- name: validity_join
select a.id, b.name from t a join (select kind, name, ts, lead(ts, 1, timestamp '2030-01-01') over (partition by kind order by ts) as until
from t where id % 2000 = 0) b on a.kind = b.kind and a.ts >= b.ts and a.ts < b.until;

-- name: asof_join
select a.id, b.x from t a asof join (select kind, ts, x
from t where id % 100 = 0) b on a.kind = b.kind and a.ts >= b.ts;

-- name: not_in
select id from t where user_id not in (select user_id from t where kind = 1);

-- name: cte_read_four_times
with g as (select user_id, name, sum(amount) as s
from t group by 1, 2) select 'a' as k, count(*) as n from g
union all select 'b', count(distinct user_id) from g where s > 100
union all select 'c', count(*) from g where s > 500
union all select name, count(*) from g group by name;

-- name: order_by
select * from t order by visitor;
