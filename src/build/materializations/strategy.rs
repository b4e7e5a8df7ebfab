//! A model's config, bound to its table's columns. The first build does this too, so that a mistake shows at once.

use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, cast, lit, when};
use itertools::Itertools;

use super::apply_changes::BoundFeed;
use super::merge_clauses::BoundClauses;
use crate::analysis::RowWise;
use crate::dialect::start_of_unit;
use crate::engine::{FormulaBinder, Session};
use crate::scan::Digest;
use crate::write::{Key, Keys, Partitions, Predicates, Rule};
use crate::{Error, Result};
use incx_dbt::project::{Grain, Incremental, Matching, NullKeys, Partitioning, Strategy, UpdateColumns};
use incx_storage::format::TableSchema;
use incx_storage::time::{Kind, is_date_or_timestamp, with_nanos};

/// How a batch is applied.
pub enum BoundStrategy {
    Append,
    Upsert { key: Key, rule: Rule, null_keys: NullKeys, predicates: Option<Predicates> },
    Clauses(Box<BoundClauses>),
    Feed(Box<BoundFeed>),
    Overwrite(Partitions),
    OverwriteAll,
}

impl BoundStrategy {
    pub async fn new(session: &mut Session, table: &TableSchema, strategy: &Strategy) -> Result<Self> {
        let binder = &mut FormulaBinder::new(session, table)?;
        match strategy {
            Strategy::Append => Ok(Self::Append),
            Strategy::DeleteInsert(matching) => bind_upsert(binder, matching, Rule::DeleteInsert).await,
            Strategy::Merge(matching, update) => {
                bind_upsert(binder, matching, Rule::Merge { kept: kept_columns(table, update)? }).await
            }
            Strategy::Clauses(matching, clauses) => {
                Ok(Self::Clauses(BoundClauses::new(session, table, matching, clauses).await?.into()))
            }
            Strategy::ApplyChanges(feed) => Ok(Self::Feed(BoundFeed::new(session, table, feed).await?.into())),
            Strategy::Overwrite(partitioning) if partitioning.fields.is_empty() => Ok(Self::OverwriteAll),
            Strategy::Overwrite(partitioning) => bind_partitions(binder, partitioning).await.map(Self::Overwrite),
            Strategy::Microbatch(_) => Err(Error::internal("a microbatch model is built a window at a time")),
        }
    }

    /// Set if each input row alone decides what an upsert stores for it, or what change it is.
    pub(super) fn row_wise(&self, plan: &LogicalPlan, config: &Incremental) -> Option<RowWise> {
        let identity = match self {
            Self::Upsert { key, predicates: None, .. } => key.identity.clone(),
            Self::Feed(feed) => feed.identity(),
            _ => return None,
        };
        RowWise::of(plan, Digest::of(&(&config.strategy, config.on_schema_change, identity)))
    }
}

async fn bind_upsert(binder: &mut FormulaBinder<'_>, matching: &Matching, rule: Rule) -> Result<BoundStrategy> {
    let key = bind_key(binder, "unique_key", &matching.key).await?;
    let predicates = binder.predicates(&matching.predicates, matches!(rule, Rule::Merge { .. })).await?;
    Ok(BoundStrategy::Upsert { key, rule, null_keys: matching.null_keys, predicates })
}

pub async fn bind_key(binder: &mut FormulaBinder<'_>, config: &str, texts: &[String]) -> Result<Key> {
    let mut parts = Vec::new();
    for text in texts {
        parts.extend(binder.expressions(config, text).await?);
    }
    key(binder, config, parts)
}

fn key(binder: &FormulaBinder<'_>, config: &str, parts: Vec<Expr>) -> Result<Key> {
    let parts = parts.into_iter().unique().collect_vec();
    let formulas: Vec<_> = parts.iter().map(|part| binder.formula(part)).try_collect()?;
    for (part, formula) in parts.iter().zip(&formulas) {
        if !Keys::supports(&formula.data_type) || formula.columns.is_empty() || part.is_volatile() {
            return Err(Error::query(format!("`{config}` cannot use {part}, of type {}", formula.data_type))
                .with_hint("use a column, or a repeatable expression over columns, that is a number, a time or text"));
        }
    }
    Ok(Key::new(formulas))
}

pub(super) fn kept_columns(table: &TableSchema, update: &UpdateColumns) -> Result<Vec<usize>> {
    let (config, names, keep_named) = match update {
        UpdateColumns::All => return Ok(Vec::new()),
        UpdateColumns::Only(names) => ("merge_update_columns", names, false),
        UpdateColumns::Except(names) => ("merge_exclude_columns", names, true),
    };
    let find = |name: &String| {
        let name = name.trim().trim_matches('"');
        table.position(name).ok_or_else(|| {
            Error::query(format!("`{config}` names `{name}`, which is not a column of the table"))
                .with_suggestion(name, table.names())
        })
    };
    let named: Vec<_> = names.iter().map(find).try_collect()?;
    Ok((0..table.columns.len()).filter(|column| named.contains(column) == keep_named).collect())
}

async fn bind_partitions(binder: &mut FormulaBinder<'_>, partitioning: &Partitioning) -> Result<Partitions> {
    let mut fields = Vec::new();
    for field in &partitioning.fields {
        let mut parts = binder.expressions("partition_by", &field.field).await?;
        // The date of a zoned timestamp is the one that the model's own SQL sees.
        if parts
            .iter()
            .any(|part| part.get_type(binder.schema()).is_ok_and(|kind| Kind::of(&kind).is_some_and(Kind::is_zoned)))
        {
            parts =
                vec![binder.applied("partition_by", &field.field, |time| format!("cast({time} as timestamp)")).await?];
        }
        fields.extend(parts.into_iter().map(|expr| (expr, field.grain)));
    }
    let parts = fields.iter().map(|(expr, grain)| partition_of(expr.clone(), *grain, binder.schema())).try_collect()?;
    let mut partitions = Partitions::new(key(binder, "partition_by", parts)?);
    for text in &partitioning.listed {
        for value in binder.expressions("partitions", text).await? {
            let ([(field, grain)], false) = (&fields[..], value.any_column_refs()) else {
                return Err(Error::query("`partitions` needs constant values, and a `partition_by` of one field"));
            };
            list_partition(
                binder,
                &mut partitions,
                cast(value, with_nanos(&field.get_type(binder.schema())?, false)),
                *grain,
            )?;
        }
    }
    Ok(partitions)
}

/// The partition of `field` that holds a constant of the same type.
pub fn one_partition(binder: &FormulaBinder<'_>, field: Expr, grain: Grain, value: Expr) -> Result<Partitions> {
    let mut partitions =
        Partitions::new(key(binder, "event_time", vec![partition_of(field, grain, binder.schema())?])?);
    list_partition(binder, &mut partitions, value, grain)?;
    Ok(partitions)
}

fn list_partition(binder: &FormulaBinder<'_>, partitions: &mut Partitions, value: Expr, grain: Grain) -> Result<()> {
    let partition = binder.formula(&partition_of(value, grain, binder.schema())?)?;
    partitions.add(vec![vec![partition.evaluate_with(1, &|_| arrow::array::new_empty_array(&DataType::Null))?]]);
    Ok(())
}

/// An expression that is equal for the values of one partition.
fn partition_of(value: Expr, grain: Grain, schema: &DFSchema) -> Result<Expr> {
    let kind = value.get_type(schema)?;
    let is_time = is_date_or_timestamp(&kind);
    let truncated = |unit| start_of_unit(unit, value.clone(), kind.clone());
    Ok(match grain {
        Grain::Value | Grain::Day if is_time => truncated("day"),
        Grain::Value => value,
        Grain::Hour if is_time => truncated("hour"),
        Grain::Month if is_time => truncated("month"),
        Grain::Year if is_time => truncated("year"),
        Grain::Range { start, end, interval } if kind.is_numeric() => {
            let value = cast(value, DataType::Int64);
            when(value.clone().is_null(), lit(ScalarValue::Int64(None)))
                .when(
                    value.clone().gt_eq(lit(start)).and(value.clone().lt(lit(end))),
                    (value - lit(start)) / lit(interval),
                )
                .otherwise(lit(-1_i64))?
        }
        _ => {
            return Err(Error::query(format!("`partition_by` cannot divide {value}, of type {kind}, in that way"))
                .with_hint("`granularity` needs a date or a timestamp, and `range` needs an integer"));
        }
    })
}
