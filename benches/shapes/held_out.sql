-- Shapes that the operators were not tuned on.

-- name: sessions
select id, sum(starts) over (partition by visitor order by ts rows unbounded preceding) as session from (select id, visitor, ts, case when ts - lag(ts) over (partition by visitor order by ts) < interval 30 day then 0 else 1 end as starts
from t);

-- name: top_three
select id, name, amount from t qualify dense_rank() over (partition by user_id order by amount desc) <= 3;

-- name: share_of_group
select id, amount / sum(amount) over (partition by name) as a, x - avg(x) over (partition by user_id) as b
from t;

-- name: trailing_week
select id, count(*) over w as a, sum(amount) over w as b
from t
window w as (partition by name order by ts range between interval 7 day preceding and current row);

-- name: percent_rank
select id, percent_rank() over w as a, cume_dist() over w as b
from t
window w as (partition by kind order by x);

-- name: pivoted_sums
select user_id, sum(case when kind = 1 then amount end) as a, sum(amount) filter (kind between 2 and 9) as b, count_if(x > 5000) as c, avg(amount) as d
from t group by 1;

-- name: first_and_last
select visitor, first(url order by ts) as a, last(name order by ts) as b, count(distinct kind) as c
from t group by 1;

-- name: daily_percentiles
select ts::date as day, kind, quantile_disc(amount, 0.5) as a, quantile_cont(x, [0.25, 0.75]) as b
from t group by 1, 2;

-- name: self_join
select a.id, b.amount - a.amount as change from t a join t b on b.id = a.id + 1;

-- name: small_dimensions
select t.id, k.total, n.people
from t join (select kind, sum(amount) as total
from t group by 1) k using (kind) join (select name, max(user_id) as people
from t group by 1) n using (name);

-- name: full_join
select coalesce(a.user_id, b.user_id) as user_id, a.n, b.s from (select user_id, count(*) as n
from t where kind < 5 group by 1) a full join (select user_id, sum(x) as s
from t where kind > 40 group by 1) b on a.user_id = b.user_id;

-- name: not_exists
select id, name from t a where not exists (select 1 from t b where b.visitor = a.visitor and b.kind = 7 and b.ts > a.ts);

-- name: recoding
select id, case when kind < 10 then 'low' when kind < 30 then 'middle' else 'high' end as a, coalesce(nullif(name, 'name7'), 'none') as b, lpad(digits, 8, '0') as c, concat_ws('|', name, kind, digits) as d
from t;

-- name: json_filter
select json_extract_string(doc, '$.b.c') as c, sum((doc ->> 'a')::int) as a, max(json_array_length(doc, '$.tags')) as b
from t group by 1;

-- name: except
select user_id, name from t where kind < 30 except select user_id, name from t where kind >= 25;
