{#- A load is the rows numbered from `first`, `count` of them, which arrive at `per_day` a day. The first `history`
    rows are the first build's. Every value is a hash of a row's number and the seed. -#}

{% macro numbers() %}range({{ first }}, {{ first + count }}) as numbers (n){% endmacro %}

{#- A whole number from 0 to below `limit`. Draws with different names are independent. -#}
{% macro draw(name, limit, of='n') %}(hash(hash({{ of }}, '{{ name }} {{ seed }}')) % ({{ limit }})::ubigint)::bigint{% endmacro %}

{% macro pick(name, choices, of='n') %}{{ choices }}[{{ draw(name, choices | length, of) }} + 1]{% endmacro %}

{% macro arrival(of='n') %}(timestamp '2024-01-01' + to_microseconds(({{ of }} * (86400e6 / {{ per_day }}))::bigint)){% endmacro %}

{#- Each row with the `entity` that it describes. One row in ten changes an earlier entity: four times in five one of
    the past week, and otherwise one from anywhere in history. -#}
{% macro changes() %}(
    select n, case
        when n = 0 or {{ draw('is change', 10) }} > 0 then n
        when {{ draw('is recent', 5) }} > 0 then n - 1 - {{ draw('age', 'least(n, %d)' % (7 * per_day)) }}
        else {{ draw('age', 'n') }}
    end as entity
    from {{ numbers() }}
){% endmacro %}
