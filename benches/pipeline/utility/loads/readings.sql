-- Most meters report daily. Some reports are days late, and some correct an earlier one.
with sent as (
    select range as number, today() as day, 1 as revision from range(meters_by(today())) where draw(range, 'silent' || today(), 20) > 0
    union select draw(range, 'fix' || today(), meters_by(0)), today() - 1 - draw(range, 'age' || today(), 10), 1 + today() from range(scale() // 20)
)
select meter(number) as meter_id, day_of(day) as read_on, revision, (draw(number, day * 1000 + revision, 40000) / 1000)::decimal(9, 3) as kwh,
    case when revision > 1 then 'corrected' when draw(number, 'guess' || day, 30) = 0 then 'estimated' else 'actual' end as quality
from sent where day >= 0
