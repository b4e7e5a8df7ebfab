{% from 'base.sql' import arrival, draw, numbers, pick with context %}
{#- Lateness is exponential, with a 99th percentile of 3.2 hours. One event in 1,000 is up to 48 hours late. #}
select
    {% if uuid_keys is defined %}md5('{{ seed }} ' || n)::uuid::varchar{% else %}n{% endif %} as event_id,
    {{ draw('user', users | default(5000000)) }} as user_id,
    {{ pick('name', ['page_view'] * 3 + ['click'] * 2 + ['scroll', 'search', 'add_to_cart', 'login', 'purchase']) }}
        as event_name,
    concat(
        '{"page":"/p/', {{ draw('page', 2000) }},
        '","device":"', {{ pick('device', ['ios', 'android', 'web']) }},
        '","ms":', {{ draw('ms', 900) }}, '}'
    ) as event_properties,
    date_trunc('millisecond', {{ arrival() }}) - to_milliseconds(case
        when {{ draw('is straggler', 1000) }} = 0 then {{ draw('lateness', 48 * 3600000) }}
        else (3.2 * 3600e3 / ln(0.01) * ln(({{ draw('lateness', 1000000) }} + 1) / 1e6))::bigint
    end) as event_timestamp,
    date_trunc('minute', {{ arrival() }}) as _loaded_at
from {{ numbers() }}
