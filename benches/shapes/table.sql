select
    range as id,
    (hash(range) % ({rows} // 10))::bigint as user_id,
    md5(user_id::text) as visitor,
    (hash(range, 1) % 50)::int as kind,
    timestamp '2026-01-01' + to_seconds(range * 3) as ts,
    strftime(ts, '%Y-%m-%d %H:%M:%S') as ts_text,
    (hash(range, 2) % 100000 / 100)::decimal(12, 2) as amount,
    (hash(range, 3) % 100000) / 7 as x,
    (hash(range, 7) % 100000)::text as digits,
    'name' || hash(range, 12) % 200 as name,
    'https://shop.example/p/' || hash(range, 4) % 5000 || '?utm_source=s' || hash(range, 5) % 9
        || '&q=' || hash(range, 6) % 1000 as url,
    json_object(
        'a', hash(range, 8) % 1000,
        'b', json_object('c', 'v' || hash(range, 9) % 100),
        'tags', [hash(range, 10) % 5, hash(range, 11) % 7],
        'd', 'lorem ipsum dolor'
    )::text as doc
from range({rows})
