{% from 'base.sql' import arrival, draw, numbers, pick with context %}
{#- 59 columns of six types, some with NULLs. The model adds a date. #}
select
    n as reading_id,
    {{ draw('device', 200000) }} as device_id,
    {{ arrival() }} - to_seconds({{ draw('lateness', 7200) }}) as read_at,
    {% for i in range(8) %}
    {{ draw('counter %d' % i, 10 ** (i + 1)) }} as counter_{{ i }},
    nullif({{ draw('code %d' % i, 20) }}, 0)::integer as code_{{ i }},
    {{ draw('level %d' % i, 100000) }} / 64 as level_{{ i }},
    ({{ draw('cost %d' % i, 50000) }} * 0.01)::decimal(12, 2) as cost_{{ i }},
    {{ draw('flag %d' % i, i + 2) }} = 0 as flag_{{ i }},
    {{ pick('state %d' % i, ['idle', 'starting', 'running', 'degraded', 'stopped']) }} as state_{{ i }},
    'label-' || nullif({{ draw('label %d' % i, 5 ** (i + 1)) }}, 0) as label_{{ i }},
    {% endfor %}
from {{ numbers() }}
