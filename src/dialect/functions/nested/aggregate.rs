//! Aggregates that collect values, and aggregates of the items of a list.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType::{BinaryView, Boolean, Date32, Decimal128, Int64, Null, Timestamp};
use arrow::datatypes::Field;
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::DataFusionError;
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Expr, ExprSchemable, ident};
use itertools::Itertools;

use super::As::{Text, Value};
use super::access::subscript;
use super::json_edit::rewrite;
use super::json_structure::describe_structure;
use super::list::{distinct, keep, places, select};
use super::object::build;
use super::{json_literal, of_values};
use crate::dialect::functions::aggregate::{aggregate, skip_nulls};
use crate::dialect::functions::conditional::coalesce;
use crate::dialect::functions::ordered::listed;
use crate::dialect::functions::{Binding, Call, Clauses, DUCKDB, Function, SNOWFLAKE};
use crate::dialect::kernels::nested::json::{Json, object};
use crate::dialect::kernels::nested::keys::SortKey;
use crate::dialect::kernels::nested::lambda::{Body, Summarize};
use crate::dialect::kernels::per_row::{Cell, NullableRow, PerRow};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::unify::unless_null;
use crate::dialect::refusal::{refuse_if, rejected};
use crate::dialect::types::{JSON, TEXT, list_of};
use crate::{Error, Result};
use incx_storage::format::Dialect::{DuckDb, Snowflake};

pub(super) const BINDINGS: &[Binding] = &[
    (DUCKDB, "list array_agg", 1..=1, |c| collect(&c, c.arg(0))),
    (DUCKDB, "json_group_array", 1..=1, |c| collect(&c, c.arg(0))?.cast(&JSON, DuckDb)),
    (DUCKDB, "json_group_structure", 1..=1, |c| {
        let all = Call { args: vec![collect(&c, c.arg(0))?.cast(&JSON, DuckDb)?], ..c };
        subscript(rewrite(&all, describe_structure)?, Typed::literal(0_i64))
    }),
    (DUCKDB, "json_group_object", 2..=2, |c| {
        Ok(of_values(&c, vec![members(&c)?], JSON, |row| {
            let member = |pair: NullableRow<'_>| {
                let (key, value) = pair.items(0)?.map(|part| part.text(0).map(str::to_owned)).collect_tuple()?;
                Some((key?, value.unwrap_or_else(|| "null".to_owned())))
            };
            match row.items(0)?.map(member).collect::<Option<Vec<_>>>() {
                Some(members) => Cell::text(object(members)),
                None => Cell::fail(Error::data("a JSON key cannot be NULL")),
            }
        }))
    }),
    (SNOWFLAKE, "array_agg arrayagg", 1..=1, array),
    (SNOWFLAKE, "array_unique_agg", 1..=1, |mut c| {
        c.clauses.distinct = true;
        array(c)
    }),
    (SNOWFLAKE, "object_agg", 2..=2, |c| {
        Ok(of_values(&c, vec![members(&c)?], JSON, |row| {
            let pairs = row.items(0).into_iter().flatten();
            build(pairs.filter_map(|pair| pair.items(0)?.filter_map(|part| part.text(0).map(Json)).collect_tuple()))
        }))
    }),
];

/// Snowflake leaves out NULLs, and has an empty array for no rows.
fn array(mut call: Call) -> Result<Typed> {
    skip_nulls(&mut call, 0);
    coalesce(vec![collect(&call, call.arg(0))?.cast(&JSON, Snowflake)?, json_literal("[]")], Snowflake)
}

/// Each row's key and value, as a list of two JSON values.
fn members(call: &Call) -> Result<Typed> {
    let key = Value.convert(Text.convert(call.arg(0), call.dialect)?, call.dialect)?;
    let value = Value.convert(call.arg(1), call.dialect)?;
    collect(call, Typed::list(vec![key, value], call.dialect)?)
}

/// The list of a value from each row. It is sorted and made distinct afterwards, which works the same over a window.
pub(super) fn collect(call: &Call, value: Typed) -> Result<Typed> {
    let Clauses { distinct, order_by, filter, over, .. } = &call.clauses;
    let clauses = Clauses { filter: filter.clone(), over: over.clone(), ..Clauses::default() };
    let plain = Call::new(call.name, call.dialect, Vec::new(), clauses);
    let gather = |value: Typed| {
        // To share a sort, DataFusion would run its own `array_agg` over a window backwards, and reverse each list.
        if order_by.is_empty() && value.data_type != Null && over.as_ref().is_some_and(|over| !over.order_by.is_empty())
        {
            return listed(&plain, value);
        }
        let returns = list_of(value.data_type.clone());
        aggregate(&plain, array_agg_udaf(), vec![value], returns)
    };
    if order_by.is_empty() && !distinct {
        return Ok(gather(value));
    }
    let kind = &value.data_type;
    if kind.is_integer() || matches!(*kind, TEXT | Boolean | Date32 | Decimal128(..) | Timestamp(..)) {
        return Ok(listed(call, value));
    }
    let orders = order_by.iter().map(|(key, _)| SortOptions { descending: !key.asc, nulls_first: key.nulls_first });
    let keys = order_by.iter().map(|(key, _)| Typed::new(key.expr.clone(), Null));
    let rank = match order_by.is_empty() {
        true => Typed::null(),
        false => Typed::kernel(SortKey::Ordered(orders.collect()), keys, BinaryView),
    };
    let identity = if *distinct { value.clone().ordered(call.dialect).key() } else { Typed::null() };
    let rows = gather(Typed::tuple(vec![value, rank.plain_cast(&BinaryView), identity.plain_cast(&BinaryView)])?);
    let part = |at: usize| rows.clone().map_items(|row| Ok(row.fields().swap_remove(at).1));
    let distinct = *distinct;
    let arranged = PerRow::nullable(format!("arrange {distinct}"), move |row| {
        let (ranks, identities) = (row.keys(0)?, row.keys(1)?);
        let sorted = (0..ranks.len()).sorted_by_key(|at| ranks[*at]);
        if distinct { places(sorted.unique_by(|at| identities[*at])) } else { places(sorted) }
    });
    Ok(select(part(0)?, Typed::kernel(arranged, [part(1)?, part(2)?], list_of(Int64))))
}

/// An aggregate function of a list's items. It is lowered as over rows, and then each aggregate is made one of lists.
pub(crate) fn summarize(list: Typed, name: &str, more: &[Typed]) -> Result<Typed> {
    if name == "approx_count_distinct" {
        return summarize(distinct(list)?, "count", more);
    }
    let function = Function::find(name, DuckDb)?;
    if !function.is_aggregate() {
        return Err(Error::query(format!("`{name}` is not an aggregate")));
    }
    let item = Typed::new(ident("__item"), list.item_type());
    let args = [std::slice::from_ref(&item), more].concat();
    let lowered = function.apply(Call::new(name, DuckDb, args, Clauses::default()))?;
    let expr = lowered.expr.transform_down(|expr| {
        let Expr::AggregateFunction(call) = expr else { return Ok(Transformed::no(expr)) };
        let summary = of_items(call, &list, &item).map_err(|error| DataFusionError::External(error.into()))?;
        Ok(Transformed::new(summary, true, TreeNodeRecursion::Jump))
    });
    let value = Typed::new(expr.map_err(rejected)?.data, lowered.data_type);
    unless_null(&list, value, DuckDb)
}

fn of_items(call: AggregateFunction, list: &Typed, item: &Typed) -> Result<Expr> {
    refuse_if(call.params.distinct || !call.params.order_by.is_empty(), "this aggregate of a list")?;
    let field = Field::new("__item", item.data_type.clone(), true);
    let schema = DFSchema::from_unqualified_fields(vec![field].into(), Default::default())?;
    let returns = Expr::AggregateFunction(call.clone()).get_type(&schema).map_err(rejected)?;
    let parameters = [item.expr.clone(), ident("__place")];
    let list = match call.params.filter {
        Some(test) => keep(list.clone(), list.clone().transform(Typed::new(*test, Boolean), &parameters)?),
        None => list.clone(),
    };
    let (arguments, captured) = Body::close(call.params.args, &parameters)?;
    Ok(Typed::kernel(Summarize::new(call.func, arguments), list.followed_by(captured), returns).expr)
}
