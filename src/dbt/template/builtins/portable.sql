dbt's cross-database macros. A `default__` macro serves both dialects, unless one has a variant of its own.

Types

{% macro default__type_string() %}{{ return('TEXT') }}{% endmacro %}
{% macro default__type_timestamp() %}{{ return('timestamp') }}{% endmacro %}
{% macro default__type_float() %}{{ return('float') }}{% endmacro %}
{% macro duckdb__type_float() %}{{ return('DOUBLE' if adapter.behavior.duckdb_float_as_double else 'float') }}{% endmacro %}
{% macro default__type_numeric() %}{{ return('numeric(28,6)') }}{% endmacro %}
{% macro default__type_bigint() %}{{ return('bigint') }}{% endmacro %}
{% macro default__type_int() %}{{ return('integer') }}{% endmacro %}
{% macro default__type_boolean() %}{{ return('boolean') }}{% endmacro %}

{% macro default__cast(field, type) %}cast({{ field }} as {{ type }}){% endmacro %}
{% macro default__safe_cast(field, type) %}try_cast({{ field }} as {{ type }}){% endmacro %}
{% macro default__cast_bool_to_text(field) %}cast({{ field }} as TEXT){% endmacro %}

Snowflake's `try_cast` takes only text, and makes nothing nested.

{% macro snowflake__safe_cast(field, type) -%}
    {%- if type | upper in ('VARIANT', 'OBJECT', 'ARRAY') -%}
        cast({{ field }} as {{ type }})
    {%- else -%}
        try_cast({{ dbt.string_literal(field) if field is number else field }} as {{ type }})
    {%- endif -%}
{%- endmacro %}

Text

{% macro default__concat(fields) %}{{ fields | join(' || ') }}{% endmacro %}
{% macro default__hash(field) %}md5(cast({{ field }} as TEXT)){% endmacro %}
{% macro default__length(expression) %}length({{ expression }}){% endmacro %}
{% macro default__position(substring_text, string_text) %}position({{ substring_text }} in {{ string_text }}){% endmacro %}
{% macro default__replace(field, old_chars, new_chars) %}replace({{ field }}, {{ old_chars }}, {{ new_chars }}){% endmacro %}
{% macro default__right(string_text, length_expression) %}right({{ string_text }}, {{ length_expression }}){% endmacro %}
{% macro default__string_literal(value) %}'{{ value }}'{% endmacro %}
{% macro default__escape_single_quotes(expression) %}{{ expression | replace("'", "''") }}{% endmacro %}

{% macro default__split_part(string_text, delimiter_text, part_number) -%}
    split_part({{ string_text }}, {{ delimiter_text }}, {{ part_number }})
{%- endmacro %}

With dbt-duckdb, a part past the end is NULL.

{% macro duckdb__split_part(string_text, delimiter_text, part_number) -%}
    list_extract(string_split({{ string_text }}, {{ delimiter_text }}), {{ part_number }})
{%- endmacro %}

Comparisons, sets and aggregates

{% macro default__equals(expr1, expr2) -%}
    {%- if adapter.behavior.enable_truthy_nulls_equals_macro -%}
        (({{ expr1 }}) is not distinct from ({{ expr2 }}))
    {%- else -%}
        ({{ expr1 }} = {{ expr2 }})
    {%- endif -%}
{%- endmacro %}

{% macro default__except() %} except {% endmacro %}
{% macro default__intersect() %} intersect {% endmacro %}
{% macro default__any_value(expression) %}any_value({{ expression }}){% endmacro %}
{% macro default__bool_or(expression) %}bool_or({{ expression }}){% endmacro %}
{% macro snowflake__bool_or(expression) %}boolor_agg({{ expression }}){% endmacro %}

{% macro default__listagg(measure, delimiter_text="','", order_by_clause=none, limit_num=none) -%}
    {%- set order = ' within group (' ~ order_by_clause ~ ')' if order_by_clause -%}
    {%- if limit_num -%}
        array_to_string(array_slice(array_agg({{ measure }}){{ order }}, 0, {{ limit_num }}), {{ delimiter_text }})
    {%- else -%}
        listagg({{ measure }}, {{ delimiter_text }}){{ order }}
    {%- endif -%}
{%- endmacro %}

{% macro duckdb__listagg(measure, delimiter_text, order_by_clause, limit_num) -%}
    {%- set order = order_by_clause or '' -%}
    {%- if limit_num -%}
        array_to_string(list_slice(array_agg({{ measure }} {{ order }}), 1, {{ limit_num }}), {{ delimiter_text }})
    {%- else -%}
        string_agg({{ measure }}, {{ delimiter_text }} {{ order }})
    {%- endif -%}
{%- endmacro %}

Arrays

{% macro default__array_append(array, new_element) %}array_append({{ array }}, {{ new_element }}){% endmacro %}
{% macro default__array_concat(array_1, array_2) %}array_cat({{ array_1 }}, {{ array_2 }}){% endmacro %}
{% macro default__array_construct(inputs=[], data_type='integer') %}array_construct({{ inputs | join(', ') }}){% endmacro %}

{% macro duckdb__array_construct(inputs, data_type) -%}
    {{ '[' ~ inputs | join(', ') ~ ']' if inputs else 'cast([] as ' ~ data_type ~ '[])' }}
{%- endmacro %}

Dates and times

{% macro default__current_timestamp() %}now(){% endmacro %}
{% macro snowflake__current_timestamp() %}convert_timezone('UTC', current_timestamp()){% endmacro %}
{% macro default__current_timestamp_backcompat() %}cast(current_timestamp as timestamp){% endmacro %}
{% macro default__current_timestamp_in_utc_backcompat() %}{{ dbt.current_timestamp_backcompat() }}{% endmacro %}
{% macro default__snapshot_get_time() %}cast({{ current_timestamp() }} as timestamp){% endmacro %}
{% macro default__date(year, month, day) %}make_date({{ year }}, {{ month }}, {{ day }}){% endmacro %}
{% macro snowflake__date(year, month, day) %}date_from_parts({{ year }}, {{ month }}, {{ day }}){% endmacro %}
{% macro default__date_trunc(datepart, date) %}date_trunc('{{ datepart }}', {{ date }}){% endmacro %}

{% macro default__dateadd(datepart, interval, from_date_or_timestamp) -%}
    dateadd({{ datepart }}, {{ interval }}, {{ from_date_or_timestamp }})
{%- endmacro %}

{% macro duckdb__dateadd(datepart, interval, from_date_or_timestamp) -%}
    {%- set step = {'quarter': '3 month', 'week': '7 day'}.get(datepart | lower, '1 ' ~ datepart) -%}
    ({{ from_date_or_timestamp }} + cast({{ interval }} as bigint) * interval {{ step }})
{%- endmacro %}

{% macro default__datediff(first_date, second_date, datepart) -%}
    datediff({{ datepart }}, {{ first_date }}, {{ second_date }})
{%- endmacro %}

With dbt-duckdb, weeks are counted by the Sundays that are crossed.

{% macro duckdb__datediff(first_date, second_date, datepart) -%}
    {%- set first, second = 'cast(' ~ first_date ~ ' as timestamp)', 'cast(' ~ second_date ~ ' as timestamp)' -%}
    {%- if datepart == 'week' -%}
        ((date_diff('day', {{ first }}, {{ second }}) + date_part('dow', {{ first }}) - date_part('dow', {{ second }})) // 7)
    {%- else -%}
        date_diff('{{ datepart }}', {{ first }}, {{ second }})
    {%- endif -%}
{%- endmacro %}

{% macro default__last_day(date, datepart) %}{{ dbt.default_last_day(date, datepart) }}{% endmacro %}

{% macro default_last_day(date, datepart) -%}
    {%- set next_start = dbt.dateadd(datepart, 1, dbt.date_trunc(datepart, date)) -%}
    cast({{ dbt.dateadd('day', -1, next_start) }} as date)
{%- endmacro %}

Series

{% macro default__get_powers_of_two(upper_bound) -%}
    {%- if upper_bound <= 0 %}{{ exceptions.raise_compiler_error('the upper bound must be positive') }}{% endif -%}
    {%- for power in range(1, 100) if upper_bound <= 2 ** power %}{{ return(power) }}{% endfor -%}
{%- endmacro %}

{% macro default__generate_series(upper_bound) -%}
    select row_number() over (order by seq8()) as generated_number from table(generator(rowcount => {{ upper_bound }}))
{%- endmacro %}

{% macro duckdb__generate_series(upper_bound) -%}
    select generated_number from generate_series(1, {{ upper_bound }}) as numbers(generated_number)
{%- endmacro %}

{% macro default__get_intervals_between(start_date, end_date, datepart) -%}
    {%- set found = run_query('select ' ~ dbt.datediff(start_date, end_date, datepart)) -%}
    {{ return(found[0][0] if found else 1) }}
{%- endmacro %}

{% macro default__date_spine(datepart, start_date, end_date) -%}
    select * from (
        select {{ dbt.dateadd(datepart, 'generated_number - 1', start_date) }} as date_{{ datepart }}
        from ({{ dbt.generate_series(dbt.get_intervals_between(start_date, end_date, datepart)) }}) as steps
    ) as spine
    where date_{{ datepart }} <= {{ end_date }}
{%- endmacro %}
