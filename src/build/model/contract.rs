//! Holds a model to its contract. Columns are checked before a row is read, and rows before they are committed.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Schema};
use arrow::util::pretty::pretty_format_batches;
use datafusion::logical_expr::{ExprSchemable, ident};
use itertools::Itertools;

use super::outer::{INNER, around, quoted};
use crate::engine::{FormulaBinder, Session};
use crate::write::Checks;
use crate::{Error, Result};
use incx_dbt::project::Contract;
use incx_storage::format::{ColumnType, Dialect, Query, TableSchema, find_name};
use incx_storage::time::with_nanos;

/// A query with its contract's column order and exact types.
pub struct Contracted {
    pub query: Query,
    /// The constraints on each of its rows.
    pub checks: Option<Arc<Checks>>,
    pub notices: Vec<String>,
}

pub async fn enforce(session: &mut Session, contract: &Contract, query: Query) -> Result<Contracted> {
    let (sent, promised) = check_columns(session, contract, &query).await?;
    let checks = bind_checks(session, contract, &promised).await?.map(Arc::new);
    let (mut select, mut notices, mut is_exact) = (Vec::new(), Vec::new(), true);
    for (at, (column, (_, sql_type))) in promised.columns.iter().zip(&contract.columns).enumerate() {
        let Some((from, own)) = sent.position(&column.name).map(|from| (from, &sent.columns[from])) else { continue };
        if scale(&own.kind) > scale(&column.kind) {
            notices.push(format!("the contract rounds `{}` from {} to {}", own.name, own.kind, column.kind));
        }
        is_exact &= from == at && own.kind == column.kind;
        select.push(format!("cast({name} as {sql_type}) as {name}", name = quoted(&own.name)));
    }
    let query =
        if is_exact { query } else { around(&query, INNER, format!("select {} from {INNER}", select.join(", "))) };
    Ok(Contracted { query, checks, notices })
}

/// The query's columns and the contract's, which have the same names and kinds of type.
pub async fn check_columns(
    session: &mut Session,
    contract: &Contract,
    query: &Query,
) -> Result<(TableSchema, TableSchema)> {
    let plan = session.resolve(query).await?;
    let nulls = contract.columns.iter().map(|(name, sql_type)| format!("cast(null as {sql_type}) as {}", quoted(name)));
    let nulls = Query::from(format!("select {}", nulls.format(", ")).as_str());
    let declared = session.resolve(&nulls).await.map_err(|error| error.at_sql(None).context("in the `contract`"))?;
    let sent = TableSchema::for_rows(plan.schema().as_arrow())?;
    let promised = TableSchema::for_rows(declared.schema().as_arrow())?;
    let mismatches = mismatches((&sent, plan.schema().as_arrow()), (&promised, contract), session.scope.dialect);
    if mismatches.is_empty() {
        return Ok((sent, promised));
    }
    let cells = |at: usize| Arc::new(StringArray::from_iter_values(mismatches.iter().map(|row| &row[at]))) as ArrayRef;
    let columns = ["column", "model", "contract", "mismatch"].into_iter().zip((0..).map(cells));
    let table = pretty_format_batches(&[RecordBatch::try_from_iter(columns)?])?;
    Err(Error::query(format!("the model's columns break its `contract`\n{table}"))
        .with_hint("cast or rename the columns in the model, or change its properties"))
}

fn mismatches(
    (sent, fields): (&TableSchema, &Schema),
    (promised, contract): (&TableSchema, &Contract),
    dialect: Dialect,
) -> Vec<[String; 4]> {
    let mut found = Vec::new();
    for (column, field) in sent.columns.iter().zip(fields.fields()) {
        let (sql_type, fault) = match promised.position(&column.name) {
            None => ("", "not in the contract"),
            // A bare NULL has no type, so it fits any column.
            Some(at) if field.data_type().is_null() || fits(&column.kind, &promised.columns[at].kind, dialect) => {
                continue;
            }
            Some(at) => (contract.columns[at].1.as_str(), "another type"),
        };
        found.push([column.name.as_str(), &column.kind.to_string(), sql_type, fault].map(str::to_owned));
    }
    let missing = contract.columns.iter().filter(|(name, _)| sent.position(name).is_none());
    found.extend(missing.map(|(name, sql_type)| [name.as_str(), "", sql_type, "not in the model"].map(str::to_owned)));
    found
}

/// As in dbt, precision and scale are not compared. Snowflake's integers are decimals.
fn fits(sent: &ColumnType, promised: &ColumnType, dialect: Dialect) -> bool {
    let is_decimal = |kind: &ColumnType| {
        matches!(kind, ColumnType::Decimal(..)) || (dialect == Dialect::Snowflake && kind.integer_digits().is_some())
    };
    let is_same_time = with_nanos(&sent.arrow(), false) == with_nanos(&promised.arrow(), false);
    sent == promised || (dialect == Dialect::Snowflake && is_same_time) || (is_decimal(sent) && is_decimal(promised))
}

fn scale(kind: &ColumnType) -> i8 {
    if let ColumnType::Decimal(_, scale) = kind { *scale } else { 0 }
}

async fn bind_checks(session: &mut Session, contract: &Contract, columns: &TableSchema) -> Result<Option<Checks>> {
    let (mut binder, mut conditions) = (FormulaBinder::new(session, columns)?, Vec::new());
    for name in contract.unique.iter().flatten() {
        stored_name(columns, name)?;
    }
    for name in &contract.not_null {
        let condition = ident(stored_name(columns, name)?).is_not_null();
        conditions.push((format!("`not_null` on `{name}`"), binder.formula(&condition)?));
    }
    for text in &contract.checks {
        match &binder.expressions("constraints", text).await?[..] {
            [condition] if condition.get_type(binder.schema())? == DataType::Boolean => {
                conditions.push((format!("`check ({text})`"), binder.formula(condition)?));
            }
            _ => return Err(Error::query(format!("the `contract` has the check `{text}`, which is not a condition"))),
        }
    }
    Ok((!conditions.is_empty()).then(|| Checks { columns: columns.clone(), conditions }))
}

fn stored_name<'a>(table: &'a TableSchema, name: &str) -> Result<&'a str> {
    find_name(table.names(), name).map(|at| table.columns[at].name.as_str()).ok_or_else(|| {
        Error::query(format!("a constraint names `{name}`, which is not in the `contract`"))
            .with_suggestion(name, table.names())
    })
}
