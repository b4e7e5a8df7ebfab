-- A day's load is a function of the day, the scale and the seed. There are 4 meters for each unit of scale at the start.
create macro draw(key, salt, sides) as (hash(salt, key, getvariable('seed')) % sides::ubigint)::bigint;
create macro scale() as getvariable('orders');
create macro today() as getvariable('day');
create macro day_of(day) as date '2026-05-01' + day::int;
create macro at_some_time(day, key) as day_of(day)::timestamp + to_seconds(draw(key, day, 86400));
create macro meters_by(day) as 4 * scale() + (day + 1) * (scale() // 50);
create macro meter(number) as 'MTR-' || upper(substr(md5(number::text), 1, 12));
create macro account(number) as 'ac_' || substr(md5('account' || (number * 2 // 3)), 1, 16);
create macro tariff(number) as 'T' || lpad(number::text, 3, '0');
