{% from 'base.sql' import arrival, draw, numbers, pick with context %}
{#- The history has each customer once. After it, nine rows in ten change a customer from anywhere in the table,
    and they also differ in columns that the model must not update. #}
select
    if(n < {{ history }} or {{ draw('is new', 10) }} = 0, n, {{ draw('customer', history) }}) as customer_id,
    'Customer ' || {{ draw('name', 1000000) }} as full_name,
    'c' || {{ draw('email', 1000000000) }} || '@example.' || {{ pick('domain', ['com', 'org', 'net']) }} as email,
    {{ pick('country', ['US', 'US', 'DE', 'GB', 'BR', 'IN', 'JP', 'FR']) }} as country,
    {{ pick('tier', ['free', 'free', 'free', 'plus', 'business']) }} as tier,
    ({{ draw('cents', 1000000) }} * 0.01)::decimal(12, 2) as lifetime_value,
    {{ arrival() }} as first_seen_at,
    {{ arrival() }} as updated_at
from {{ numbers() }}
{% if first >= history %}
qualify row_number() over (partition by customer_id order by n desc) = 1
order by n
{% endif %}
