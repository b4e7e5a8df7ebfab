select today() * 100 + range as outage_id, 'substation ' || draw(range, 'where' || today(), 400) as substation,
    at_some_time(today(), range) as began_at, 1 + draw(range, 'long' || today(), 600) as minutes
from range(25)
