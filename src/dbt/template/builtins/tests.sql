The generic tests that every project has. A test selects what is wrong, and is judged by how many rows that is.

{% macro default__test_not_null(model, column_name) -%}
select {{ column_name }}
from {{ model }}
where ({{ column_name }}) is null
{%- endmacro %}

{% macro default__test_unique(model, column_name) -%}
select repeated_value, count(*) as copies
from (select {{ column_name }} as repeated_value from {{ model }}) as tested
where repeated_value is not null
group by repeated_value
having count(*) > 1
{%- endmacro %}

{% macro default__test_accepted_values(model, column_name, values, quote=true) -%}
{%- if values is string or values is not iterable or not values -%}
    {{ exceptions.raise_compiler_error('`accepted_values` needs `values`, a list of at least one value') }}
{%- endif -%}
select unexpected_value, count(*) as copies
from (select {{ column_name }} as unexpected_value from {{ model }}) as tested
where unexpected_value not in (
    {%- for value in values -%}
        {#- dbt pastes values in as they are, so projects double their quotes. Both spellings mean one quote. -#}
        {%- if quote %}'{{ value | string | replace("''", "'") | replace("'", "''") }}'{% else %}{{ value }}{% endif -%}
        {{- ', ' if not loop.last -}}
    {%- endfor -%}
)
group by unexpected_value
{%- endmacro %}

{% macro default__test_relationships(model, column_name, to, field) -%}
{%- if not to or not field -%}
    {{ exceptions.raise_compiler_error('`relationships` needs `to` and `field`') }}
{%- endif -%}
select orphan_value
from (select {{ column_name }} as orphan_value from {{ model }}) as tested
left join (select {{ field }} as known_value from {{ to }}) as known on orphan_value = known_value
where orphan_value is not null and known_value is null
{%- endmacro %}

{% macro default__get_where_subquery(relation) -%}
    {%- set where = config.get('where') -%}
    {{ return('(select * from ' ~ relation ~ ' where ' ~ where ~ '\n) dbt_subquery' if where else relation) }}
{%- endmacro %}

{% macro should_store_failures() -%}
    {{ return(config.get('store_failures', flags.STORE_FAILURES)) }}
{%- endmacro %}
