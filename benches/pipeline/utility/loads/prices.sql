-- Each tariff gets a new price about once a month.
select tariff(range) as tariff_code, day_of(today()) as starts_on, (0.15 + draw(range, 'price' || today(), 2000) / 10000)::decimal(6, 4) as price
from range(60) where today() = 0 or draw(range, 'reprice' || today(), 30) = 0
