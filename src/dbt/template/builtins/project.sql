dbt's macros for names, statements and relations.

Names. incx applies the three defaults itself, and calls these only when a project's own macro does.

{% macro default__generate_database_name(custom_database_name=none, node=none) -%}
    {{ target.database if custom_database_name is none else custom_database_name }}
{%- endmacro %}

{% macro default__generate_schema_name(custom_schema_name=none, node=none) -%}
    {{ target.schema }}{{ '_' ~ custom_schema_name | trim if custom_schema_name is not none }}
{%- endmacro %}

{% macro default__generate_alias_name(custom_alias_name=none, node=none) -%}
    {%- set suffix = '_v' ~ node.version | replace('.', '_') if node.version else '' -%}
    {{ custom_alias_name | trim if custom_alias_name else node.name ~ suffix }}
{%- endmacro %}

{% macro generate_schema_name_for_env(custom_schema_name, node) -%}
    {{ (custom_schema_name | trim) if custom_schema_name is not none and target.name == 'prod' else target.schema }}
{%- endmacro %}

Statements

{% macro statement(name=none, fetch_result=false, auto_begin=true, language='sql') -%}
    {%- if execute -%}
        {%- set response, table = adapter.execute(caller(), fetch=fetch_result) -%}
        {%- if name is not none %}{% do store_result(name, response, table) %}{% endif -%}
    {%- endif -%}
{%- endmacro %}

{% macro noop_statement(name=none, message=none, code=none, rows_affected=none, res=none) -%}
    {%- do caller() -%}
    {%- if name is not none %}{% do store_raw_result(name, message, code, rows_affected, res) %}{% endif -%}
{%- endmacro %}

{% macro run_query(sql) %}{{ return(adapter.execute(sql, fetch=true)[1] if execute else none) }}{% endmacro %}
{% macro set_sql_header(config) %}{{ config.set('sql_header', caller()) }}{% endmacro %}
{% macro should_full_refresh() %}{{ return(config.get('full_refresh', flags.FULL_REFRESH)) }}{% endmacro %}

{% macro make_hook_config(sql, inside_transaction) -%}
    {{ tojson({'sql': sql, 'transaction': inside_transaction}) }}
{%- endmacro %}

{% macro before_begin(sql) %}{{ make_hook_config(sql, false) }}{% endmacro %}
{% macro in_transaction(sql) %}{{ make_hook_config(sql, true) }}{% endmacro %}
{% macro after_commit(sql) %}{{ make_hook_config(sql, false) }}{% endmacro %}

SQL for relations. Each dialect's variant is here for the projects whose own macro calls it.

{% macro create_table_as(temporary, relation, compiled_code, language='sql') -%}
    {%- set create, ignored = adapter.dispatch('create_table_as', 'dbt'), (varargs, kwargs) -%}
    {%- set rest = [language] if target.type == 'duckdb' else [] -%}
    {{ create(temporary, relation, compiled_code, *rest) }}
{%- endmacro %}

{% macro snowflake__create_table_as(temporary, relation, compiled_code, language='sql') -%}
    {{ dbt.default__create_table_as(temporary, relation, compiled_code) }}
{%- endmacro %}

{% macro default__create_table_as(temporary, relation, compiled_code, language='sql') -%}
    create or replace {{ 'temporary ' if temporary }}table {{ relation }} as (
        {{ compiled_code }}
    );
{%- endmacro %}

{% macro duckdb__create_table_as(
    temporary, relation, compiled_code, language='sql', partitioned_by=none, sorted_by=none, table_options=none
) -%}
    {%- set name = relation.include(database=false, schema=false) if temporary else relation -%}
    {{ dbt.default__create_table_as(temporary, name, compiled_code) }}
{%- endmacro %}

{% macro default__create_view_as(relation, sql) -%}
    create or replace view {{ relation }} as (
        {{ sql }}
    );
{%- endmacro %}

{% macro duckdb__create_view_as(relation, sql) %}{{ dbt.default__create_view_as(relation, sql) }}{% endmacro %}
{% macro snowflake__create_view_as(relation, sql) %}{{ dbt.default__create_view_as(relation, sql) }}{% endmacro %}

{% macro default__get_create_table_as_sql(temporary, relation, sql) -%}
    {{ create_table_as(temporary, relation, sql) }}
{%- endmacro %}

{% macro default__get_create_view_as_sql(relation, sql) %}{{ create_view_as(relation, sql) }}{% endmacro %}
{% macro default__get_drop_sql(relation) %}drop {{ relation.type or 'table' }} if exists {{ relation.render() }}{% endmacro %}

{% macro default__get_empty_subquery_sql(select_sql, select_sql_header=none) -%}
    {{ select_sql_header or '' }} select * from ({{ select_sql }}
    ) as dbt_subquery where false limit 0
{%- endmacro %}

{% macro default__get_limit_subquery_sql(sql, limit) %}{{ sql }}{{ '\nlimit ' ~ limit if limit is not none }}{% endmacro %}

{% macro get_quoted_csv(column_names) -%}
    {% for name in column_names %}{{ adapter.quote(name) }}{{ ', ' if not loop.last }}{% endfor %}
{%- endmacro %}

{% macro default__information_schema_name(database) %}{{ database ~ '.' if database }}information_schema{% endmacro %}

Finding relations

{% macro load_cached_relation(relation) %}{{ return(adapter.load_relation(relation)) }}{% endmacro %}
{% macro load_relation(relation) %}{{ return(adapter.load_relation(relation)) }}{% endmacro %}
{% macro default__get_columns_in_relation(relation) %}{{ return(adapter.get_columns_in_relation(relation)) }}{% endmacro %}
{% macro duckdb__get_columns_in_relation(relation) %}{{ return(adapter.get_columns_in_relation(relation)) }}{% endmacro %}
{% macro snowflake__get_columns_in_relation(relation) %}{{ return(adapter.get_columns_in_relation(relation)) }}{% endmacro %}
{% macro get_list_of_column_names(columns) %}{{ return(columns | map(attribute='name') | list) }}{% endmacro %}

{% macro sql_convert_columns_in_relation(table) -%}
    {%- set columns = [] -%}
    {%- for row in table %}{% do columns.append(api.Column(*row)) %}{% endfor -%}
    {{ return(columns) }}
{%- endmacro %}

{% macro get_column_schema_from_query(select_sql, select_sql_header=none) -%}
    {{ return(adapter.get_column_schema_from_query(select_sql)) }}
{%- endmacro %}

{% macro default__get_columns_in_query(select_sql) -%}
    {{ return(get_list_of_column_names(adapter.get_column_schema_from_query(select_sql))) }}
{%- endmacro %}

{% macro default__get_or_create_relation(database, schema, identifier, type) -%}
    {%- set found = adapter.get_relation(database, schema, identifier) -%}
    {{ return((true, found) if found else (false, api.Relation.create(database, schema, identifier, type))) }}
{%- endmacro %}

{% macro default__make_temp_relation(base_relation, suffix='__dbt_tmp') -%}
    {{ return(base_relation.replace_path(identifier=base_relation.identifier ~ suffix)) }}
{%- endmacro %}

{% macro duckdb__make_temp_relation(base_relation, suffix) -%}
    {{ return(api.Relation.create(identifier=base_relation.identifier ~ suffix)) }}
{%- endmacro %}

{% macro default__make_intermediate_relation(base_relation, suffix='__dbt_tmp') -%}
    {{ return(dbt.default__make_temp_relation(base_relation, suffix)) }}
{%- endmacro %}

{% macro default__make_backup_relation(base_relation, backup_relation_type, suffix='__dbt_backup') -%}
    {{ return(dbt.default__make_temp_relation(base_relation, suffix).incorporate(type=backup_relation_type)) }}
{%- endmacro %}

Changing relations

{% macro default__create_schema(relation) %}{% do adapter.create_schema(relation) %}{% endmacro %}
{% macro default__drop_schema(relation) %}{% do adapter.drop_schema(relation) %}{% endmacro %}
{% macro default__drop_relation(relation) %}{% do adapter.drop_relation(relation) %}{% endmacro %}
{% macro default__truncate_relation(relation) %}{% do adapter.truncate_relation(relation) %}{% endmacro %}
{% macro drop_relation_if_exists(relation) %}{% do adapter.drop_relation(relation) if relation is not none %}{% endmacro %}

{% macro default__rename_relation(from_relation, to_relation) -%}
    {% do adapter.rename_relation(from_relation, to_relation) %}
{%- endmacro %}

{% macro default__alter_column_type(relation, column_name, new_column_type) -%}
    {%- call statement() -%}
        alter table {{ relation.render() }} alter column {{ adapter.quote(column_name) }} set data type {{ new_column_type }}
    {%- endcall -%}
{%- endmacro %}

{% macro default__alter_relation_add_remove_columns(relation, add_columns=none, remove_columns=none) -%}
    {%- for column in add_columns or [] -%}
        {%- do run_query('alter table ' ~ relation.render() ~ ' add column ' ~ column.quoted ~ ' ' ~ column.data_type) -%}
    {%- endfor -%}
    {%- for column in remove_columns or [] -%}
        {%- do run_query('alter table ' ~ relation.render() ~ ' drop column ' ~ column.quoted) -%}
    {%- endfor -%}
{%- endmacro %}

Dates as text

{% macro convert_datetime(date_str, date_fmt) -%}
    {{ return(modules.datetime.datetime.strptime(date_str | string, date_fmt)) }}
{%- endmacro %}

{% macro py_current_timestring() %}{{ return(modules.datetime.datetime.now().strftime('%Y%m%d%H%M%S%f')) }}{% endmacro %}

{% macro dates_in_range(start_date_str, end_date_str=none, in_fmt='%Y%m%d', out_fmt='%Y%m%d') -%}
    {%- set first = convert_datetime(start_date_str, in_fmt) -%}
    {%- set last = convert_datetime(end_date_str or start_date_str, in_fmt) -%}
    {%- if last < first %}{{ exceptions.raise_compiler_error('the range of dates ends before it starts') }}{% endif -%}
    {%- set dates = [] -%}
    {%- for day in range((last - first).days + 1) -%}
        {%- do dates.append((first + modules.datetime.timedelta(days=day)).strftime(out_fmt)) -%}
    {%- endfor -%}
    {{ return(dates) }}
{%- endmacro %}

{% macro partition_range(raw_partition_date, date_fmt='%Y%m%d') -%}
    {%- set ends = (raw_partition_date | string).split(',') | map('trim') | list -%}
    {{ return(dates_in_range(ends[0], ends[-1], in_fmt=date_fmt)) }}
{%- endmacro %}
