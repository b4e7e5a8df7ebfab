-- New meters, and a few that move to another tariff or are taken out.
with numbers as (
    select range as number from range(case when today() = 0 then 0 else meters_by(today() - 1) end, meters_by(today()))
    union select draw(range, 'switch' || today(), meters_by(today())) from range(scale() // 100)
)
select meter(number) as meter_id, account(number) as account_id, tariff(draw(number, today(), 60)) as tariff_code,
    'region ' || draw(number * 2 // 3, 'region', 12) as region, 'substation ' || draw(number, 'substation', 400) as substation,
    today() > 0 and draw(number, 'out' || today(), 40) = 0 as is_removed, day_of(today())::timestamp as changed_at
from numbers
