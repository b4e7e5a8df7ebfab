-- Each query is built as a table, once here and once on a cluster, and must give the same rows. A query starts at a
-- line `-- name:`, which has its name, its dialects and, if it cannot be sent, the word `local`.
-- `F`, `K` and `P` stand for the models `facts`, `kinds` and `people`.

-- name: copy both
select * from F
-- name: clustered_by_date both
{{ config(cluster_by='happened') }} select * from F
-- name: clustered_by_text both
{{ config(cluster_by=['note', 'id']) }} select * from F
-- name: pruned both
select id from F where happened::date between '2025-03-03' and '2025-03-04' and (kind in (1, 2) or amount is null)
-- name: nothing both
select * from F where id < 0
-- name: arithmetic both
select id, id / 7 as share, amount / 3 as third, amount * amount as square, -id % 7 as rest, round(amount, 1) as near,
    note || kind as joined, substring(note, 0, 4) as part, greatest(kind, amount) as most, concat(note, kind) as both_parts,
    datediff('hour', timestamp '2025-01-01', happened) as hours, happened + interval '36 hours' as later,
    date_trunc('week', happened) as week, try_cast(right(note, 2) as int) as digits, md5(note) as digest,
    regexp_replace(note, '[aeiou]', '_') as consonants, note ilike '%NUMBER 1%' as is_teen, amount::text as spelt
from F
-- name: small_side_joined both
{{ config(cluster_by='happened') }} select f.*, k.label from F f join K k using (kind)
-- name: left_of_small both
select f.id, k.label from F f left join K k on f.kind = k.kind
-- name: small_left_of_large both
select k.label, f.id from K k left join F f on f.kind = k.kind and f.id % 100 = 0
-- name: full_join both
select k.label, f.id from K k full join F f on f.kind = k.kind
-- name: large_sides_joined both
{{ config(cluster_by='happened') }} select f.*, p.code from F f join P p using (person)
-- name: joined_on_expressions both
select f.id, p.code from F f full join P p on f.person % 1000 + 1 = p.person - 100 and md5(f.kind::text) > p.code
-- name: joined_on_nulls both
select f.id, p.person from F f join P p on f.kind is not distinct from p.region where f.id < 100
-- name: three_joined_and_grouped both
select k.family, p.region, count(*) as n, sum(f.amount) as total
from F f join K k using (kind) left join P p using (person) group by 1, 2
-- name: grouped_around_a_small_join both
select t.kind, k.label, sum(t.n) as n from (select kind, count(*) as n from F group by 1) t right join K k using (kind) group by 1, 2
-- name: ranges_joined both
select k.kind, count(f.id) as n from K k left join F f on f.id between k.kind * 300 and k.kind * 300 + 9 group by 1
-- name: ranges_fully_joined both
select k.kind, f.id from K k full join F f on f.id > k.kind * 300 and f.id < k.kind * 300 + 3
-- name: crossed both
select f.id, k.label from F f cross join K k where k.kind < 7
-- name: counted_without_columns both
select count(*) as n from F cross join (select 1 from K) as ones
-- name: small_exists both
select * from K k where exists (select 1 from F f where f.kind = k.kind)
-- name: small_lacks both
select * from K k where not exists (select 1 from F f where f.kind = k.kind)
-- name: not_in both
select person from P where person not in (select person from F)
-- name: not_in_with_null both
select kind from K where kind not in (select kind from F)
-- name: in_as_a_value both
select kind, kind in (select kind from F where kind < 20) as is_in from K
-- name: correlated both
select kind, (select count(*) from F f where f.kind = k.kind) as n from K k
-- name: above_average both
select id from F where amount > (select avg(amount) from F)
-- name: totals both
select kind, count(*) as n, count(distinct person) as people, sum(amount) as total, avg(amount)::decimal(12, 4) as mean,
    min(note) as least, median(amount) as middle, round(stddev(person), 4) as spread, max_by(note, id) as last_note,
    count_if(amount > 50) as large
from F group by kind
-- name: grand_total both
select count(distinct note) as notes, sum(amount) as total, max(happened) as latest from F
-- name: from_statistics both
select count(*) as n, max(id) as highest from F
-- name: listed snowflake
select person, listagg(id, ',') within group (order by id desc) as ids, array_agg(id) within group (order by id) as list
from F group by person
-- name: listed duckdb
select person, string_agg(id::text, ',' order by id desc) as ids, list(id order by id) as list, first(note order by id) as first,
    sum(amount) filter (where kind > 9) as total
from F group by person
-- name: rolled_up both
select kind, happened::date as day, grouping(kind) as is_all, count(*) as n from F group by rollup (kind, happened::date)
-- name: distinct_rows both
select distinct kind, note from F
-- name: latest_row both
{{ config(cluster_by='happened') }} select * from F qualify row_number() over (partition by person % 500 order by happened desc) = 1
-- name: running both
select id, sum(amount) over (partition by kind order by id) as so_far, rank() over (partition by person order by kind) as place,
    count(*) over (partition by note) as alike, avg(id) over (partition by kind order by id rows 2 preceding)::int as recent
from F
-- name: both_ways both
select id, lag(amount) over (partition by kind order by id) as before, lag(amount) over (partition by kind order by id desc) as after,
    first_value(id) over (partition by kind order by id desc) as last, nth_value(id, 2) over (partition by kind order by id desc) as second
from F
-- name: ignoring_nulls both
select id, lag(amount) ignore nulls over (partition by person % 10 order by id) as before,
    last_value(amount ignore nulls) over (partition by person % 10 order by id rows unbounded preceding) as filled
from F
-- name: filtered_window duckdb
select id, count(*) filter (where amount > 60) over (partition by kind order by id) as n from F
-- name: filtered_list duckdb
select id, list(id) filter (where id % 2 = 0) over (partition by person order by id) as ids from F
-- name: gathered_windows both
select id, median(amount) over (partition by person) as middle, max_by(note, id) over (partition by person) as last_note from F
-- name: series both
select count(*) as n, sum(f.id) as total from range(50) as a cross join F f
-- name: random_value both local
select count(*) as n from F where id < (select min(kind + random() * 0) from K)
-- name: window_on_a_constant both
select id, row_number() over (partition by kind, note order by id) as n, sum(id) over (partition by kind, note) as total
from F where kind = 3
-- name: window_on_joined_keys both
select f.id, sum(f.id) over (partition by f.kind, k.kind order by k.kind, f.id) as total from F f join K k on f.kind = k.kind
-- name: one_window both
select id, row_number() over (order by note, id) as n from F
-- name: top both
select id, amount from F order by amount desc nulls last, id limit 25 offset 5
-- name: top_then_windowed both
select id, sum(id) over (partition by kind order by id) as total from (select * from F order by id desc limit 500) as top
-- name: any_ten both
select count(*) as n from (select * from F limit 10) as ten
-- name: sorted both
select * from F order by note, id
-- name: united both
select id, note from F where kind < 9 union all select kind, label from K union all select 1, 'one'
union all select count(*), max(note) from F union all select f.id, k.label from F f join K k using (kind)
-- name: united_groups both
select kind, sum(n) as n from (select kind, count(*) as n from F group by 1 union all select kind, count(*) from K group by 1) as u group by 1
-- name: set_operations both
(select person from F except select person from P) union (select person from F intersect select region from P)
-- name: spine both
with recursive days (day) as (select date '2025-02-27' union all select (day + 1)::date from days where day < '2025-03-12')
select d.day, count(f.id) as n from days d left join F f on f.happened::date = d.day group by 1
-- name: listed_values both
select f.id, v.word from F f join (values (1, 'one'), (2, 'two')) as v (kind, word) using (kind)
-- name: random_read_twice both
with picked as (select kind, random() as chance from K)
select count(*) as n from F f join picked a using (kind) join picked b on a.chance = b.chance
-- name: pivoted snowflake
select * from (select person % 5 as part, kind % 3 as family, amount from F) pivot (sum(amount) for family in (any order by family))
-- name: pivoted duckdb
select part, "1" * 2 as twice from (pivot (select person % 5 as part, kind % 3 as family, amount from F) on family using sum(amount))
-- name: flattened snowflake
select f.id, item.value:n::int / 2 as half, item.index as place
from F f, lateral flatten(input => array_construct(object_construct('n', f.kind), object_construct('n', f.person))) as item
-- name: lambdas duckdb
select id, unnest(list_transform([kind, person], lambda x: x // 2 + id)) as item, {'note': note, 'at': [happened]} as record from F
-- name: asof_joined duckdb
select f.id, k.label from F f asof left join K k on f.kind % 3 = k.family and f.person >= k.kind * 50
-- name: local_days duckdb
select to_timestamp(id * 60)::date as day, max(happened::timestamptz + interval 9 day) as later, count(*) as n from F group by 1
-- name: offsets_and_nanoseconds snowflake
select convert_timezone('Asia/Kolkata', dateadd(nanosecond, id % 3, date_trunc(hour, happened))) as at, count(*) as n from F group by 1
-- name: whole_groups duckdb
select person, median(amount) as middle, min_by(note, id) as first_note, count(distinct kind) as kinds, stddev(kind)::decimal(9, 3) as spread from F group by 1
-- name: valid_then duckdb
select f.id, v.id as version from F f join (select id, kind, lead(id) over (partition by kind order by id) as until from F where id % 7 = 0) v
on f.kind = v.kind and f.id >= v.id and (f.id < v.until or v.until is null)
-- name: json_paths duckdb
select id, doc ->> '$.a' as a, doc ->> '$.b[0]' as b from (select id, json_object('a', note, 'b', [kind])::text as doc from F)
