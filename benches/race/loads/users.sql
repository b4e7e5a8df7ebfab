{% from 'base.sql' import draw, numbers, pick with context %}
select
    n as user_id,
    {{ pick('country', ['US', 'US', 'DE', 'GB', 'BR', 'IN', 'JP', 'FR']) }} as country,
    {{ pick('tier', ['free', 'free', 'free', 'plus', 'business']) }} as tier,
    date '2020-01-01' + {{ draw('signup', 1400) }}::integer as signed_up_on
from {{ numbers() }}
