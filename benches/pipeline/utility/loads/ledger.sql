select 'L' || md5(today() || '/' || range) as entry_id, account(draw(range, 'payer' || today(), meters_by(today()))) as account_id,
    at_some_time(today() - (draw(range, 'slow' || today(), 25) = 0)::int * 3, range) as posted_at,
    ['bill', 'bill', 'payment', 'payment', 'refund'][1 + draw(range, 'kind' || today(), 5)] as kind,
    (5 + draw(range, 'sum' || today(), 30000) / 100)::decimal(10, 2) as amount
from range(scale() // 5)
