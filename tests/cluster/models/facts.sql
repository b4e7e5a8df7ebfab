{#- Each load sends some new ids, and changes some old ones, whose rows are then hidden by deletion vectors. -#}
{{ config(materialized='incremental', unique_key='id', cluster_by='happened') }}
{% set load = var('load', 1) %}
select
    n as id,
    dateadd('minute', n, timestamp '2025-03-01') as happened,
    case when n % 11 = 0 then null else n * 7919 % 40 end as kind,
    n * 104729 % 3000 as person,
    case when n % 5 = 0 then null else ((n * 31 % 1000 + {{ load }}) / 8)::decimal(12, 3) end as amount,
    'a note that is not short, number ' || (n * 13 % 97) as note
from (select range as n from range({{ 11000 + 1000 * load }})) as numbers
{% if is_incremental() %} where n >= {{ 10000 + 1000 * load }} or n % 13 = {{ load }} {% endif %}
