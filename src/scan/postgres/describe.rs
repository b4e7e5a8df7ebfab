//! What the server's catalog says of a table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{Fields, Schema, SchemaRef};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error};

use super::types::{Column, Element, declared_decimal, identifier, sampled_decimal};
use incx_storage::format::ColumnType;

/// The rows from which a `numeric` without a scale gets one.
const SAMPLE_ROWS: u32 = 10_000;

/// A name matches whatever its case, and best as it is written or else in lower case.
const FIND: &str = "select c.oid, n.nspname::text, c.relname::text, current_setting('server_encoding') = 'UTF8' \
    from pg_catalog.pg_class c join pg_catalog.pg_namespace n on n.oid = c.relnamespace \
    where c.relkind in ('r', 'p', 'v', 'm', 'f') and lower(n.nspname) = lower($1) and lower(c.relname) = lower($2) \
    order by n.nspname = $1 desc, n.nspname = lower($1) desc, c.relname = $2 desc, c.relname = lower($2) desc, 2, 3 limit 1";
/// The pages of the table's largest partition, if it can be read by ranges of them, and the rows of all.
const SIZE: &str = "with recursive tree(oid) as (select $1 union select inhrelid from pg_catalog.pg_inherits join tree on inhparent = tree.oid) \
    select case when bool_and(relkind in ('r', 'p', 'm')) and has_table_privilege($1, 'select') \
    and current_setting('server_version_num')::int >= 140000 \
    then max(pg_relation_size(oid)) / current_setting('block_size')::int end, \
    sum(reltuples::float8) filter (where reltuples > 0 and relkind <> 'p') from pg_catalog.pg_class join tree using (oid)";
const ATTRIBUTES: &str = "select attname::text, attndims::int, has_column_privilege(attrelid, attnum, 'select') \
    from pg_catalog.pg_attribute where attrelid = $1 and attnum > 0 and not attisdropped";

pub struct Description {
    /// The schema and the table, as SQL.
    pub name: String,
    pub columns: Vec<Column>,
    pub schema: SchemaRef,
    /// 0 for what cannot be read in ranges.
    pub pages: u64,
    pub rows: Option<f64>,
    /// Whether the server can hold any text that a filter has.
    pub is_utf8: bool,
}

pub async fn describe(client: &Client, [schema, table]: [&str; 2]) -> Result<Option<Description>, Error> {
    let found = client.query_typed(FIND, &[(&schema, Type::TEXT), (&table, Type::TEXT)]).await?;
    let Some(found) = found.first() else { return Ok(None) };
    let (id, name): (u32, _) =
        (found.try_get(0)?, format!("{}.{}", identifier(found.try_get(1)?), identifier(found.try_get(2)?)));
    let (select, by_id) = (format!("select * from {name}"), [(&id as _, Type::OID)]);
    let (size, attributes, statement) = futures::try_join!(
        client.query_typed_one(SIZE, &by_id),
        client.query_typed(ATTRIBUTES, &by_id),
        client.prepare(&select)
    )?;
    let attributes = attributes.iter().map(|row| Ok((row.try_get(0)?, (row.try_get(1)?, row.try_get(2)?))));
    let attributes: HashMap<&str, (i32, bool)> = attributes.collect::<Result<_, Error>>()?;
    let mut columns = Vec::new();
    for column in statement.columns() {
        let (element, own) = (Element::of(column.type_()), identifier(column.name()));
        let (dimensions, may_read) = attributes.get(column.name()).copied().unwrap_or_default();
        let decimal = match declared_decimal(column.type_modifier()) {
            _ if element.base != Type::NUMERIC => None,
            None if may_read => {
                sample(client, &name, &if element.is_array { format!("unnest({own})") } else { own.clone() }).await?
            }
            declared => declared,
        };
        let ((kind, cast), depth) = (element.kind(decimal), if element.is_array { dimensions.max(1) } else { 0 });
        columns.push(Column {
            name: column.name().to_owned(),
            kind: (0..depth).fold(kind, |item, _| ColumnType::List(item.into())),
            sql: cast
                .map_or_else(|| own.clone(), |to| format!("{own}::{to}{}", if element.is_array { "[]" } else { "" })),
            has_version: element.base == Type::JSONB,
        });
    }
    let schema =
        Arc::new(Schema::new(columns.iter().map(|column| column.kind.field(&column.name)).collect::<Fields>()));
    let pages = size.try_get::<_, Option<i64>>(0)?.unwrap_or(0).unsigned_abs();
    Ok(Some(Description { name, columns, schema, pages, rows: size.try_get(1)?, is_utf8: found.try_get(3)? }))
}

/// The decimal type that holds a column's first values, if there is one.
async fn sample(client: &Client, table: &str, values: &str) -> Result<Option<ColumnType>, Error> {
    let sql = format!(
        "select coalesce(max(length(ltrim(split_part(v, '.', 1), '-0'))), 0), \
         coalesce(max(length(rtrim(split_part(v, '.', 2), '0'))), 0), coalesce(bool_or(v ~ '[NI]'), false) \
         from (select ({values})::text as v from {table} limit {SAMPLE_ROWS}) as sample"
    );
    let row = client.query_typed_one(&sql, &[]).await?;
    let is_finite = !row.try_get::<_, bool>(2)?;
    Ok(sampled_decimal(row.try_get(0)?, row.try_get(1)?).filter(|_| is_finite))
}
