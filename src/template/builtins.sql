The macros that every project has. A project's own macro of the same name replaces one of these.
A test selects what is wrong, and is judged by how many rows that is.

{% test not_null(model, column_name) -%}
select {{ column_name }}
from {{ model }}
where ({{ column_name }}) is null
{%- endtest %}

{% test unique(model, column_name) -%}
select repeated_value, count(*) as copies
from (select {{ column_name }} as repeated_value from {{ model }}) as tested
where repeated_value is not null
group by repeated_value
having count(*) > 1
{%- endtest %}

{% test accepted_values(model, column_name, values, quote=true) -%}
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
{%- endtest %}

{% test relationships(model, column_name, to, field) -%}
{%- if not to or not field -%}
    {{ exceptions.raise_compiler_error('`relationships` needs `to` and `field`') }}
{%- endif -%}
select orphan_value
from (select {{ column_name }} as orphan_value from {{ model }}) as tested
left join (select {{ field }} as known_value from {{ to }}) as known on orphan_value = known_value
where orphan_value is not null and known_value is null
{%- endtest %}

{% macro generate_schema_name_for_env(custom_schema_name, node) -%}
    {{ (custom_schema_name | trim) if custom_schema_name is not none and target.name == 'prod' else target.schema }}
{%- endmacro %}

{% macro should_full_refresh() -%}
    {{ return(config.get('full_refresh', flags.FULL_REFRESH)) }}
{%- endmacro %}
