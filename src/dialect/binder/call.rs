//! The syntax of function calls, with their `filter`, `order by` and `over` clauses.

use arrow::datatypes::DataType::{BinaryView, Date32, Timestamp};
use datafusion::logical_expr::{SortExpr, WindowFrame};
use datafusion::sql::sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, Ident,
    NamedWindowExpr, NullTreatment, OrderByExpr, Value, WindowFrameBound, WindowSpec, WindowType,
};
use itertools::Itertools;

use super::Binder;
use super::arguments::{arguments, positionals_of};
use super::frame::has_range_offset;
use super::rows::forbid_aggregates;
use super::scope::{Scope, same_name};
use super::select::sort;
use super::source_order::follows_order;
use crate::dialect::date_part::DatePart;
use crate::dialect::functions::nested::overload;
use crate::dialect::functions::nested::variant::{asks_kind, refuse_times};
use crate::dialect::functions::{Call, Clauses, Function, Over};
use crate::dialect::limits::check_expr;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::compare::peer_key;
use crate::dialect::meaning::unify::{case, unify, unless_null};
use crate::dialect::refusal::{excerpt, locate, position, refuse_if, rejected, unsupported};
use crate::dialect::types::{JSON, TEXT};
use crate::{Error, Result};
use incx_storage::format::Dialect;
use incx_storage::time::WITH_OFFSET;

impl Binder<'_> {
    /// Binds a function that SQL has a syntax for, such as `extract`.
    pub(super) fn apply(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let name = overload(name, &args, self.dialect);
        self.apply_with(name, args, Clauses::default())
    }

    pub(super) fn apply_with(&self, name: &str, args: Vec<Typed>, clauses: Clauses) -> Result<Typed> {
        Function::find(name, self.dialect)?.apply(Call::new(name, self.dialect, args, clauses))
    }

    /// A call. In DuckDB it may be written as a method of its first argument.
    pub(super) fn call_on(&self, mut receiver: Option<Typed>, written: &ast::Function, scope: &Scope) -> Result<Typed> {
        receiver.iter().try_for_each(|receiver| check_expr(&receiver.expr))?;
        let mut name = written.name.to_string().to_lowercase();
        if let (Dialect::DuckDb, [path @ .., method], None) = (self.dialect, written.name.0.as_slice(), &receiver)
            && !path.is_empty()
        {
            let path = path.iter().filter_map(|part| part.as_ident().cloned()).collect_vec();
            if let Ok(column) = self.column(&path, scope) {
                (receiver, name) = (Some(column), method.to_string().to_lowercase());
            }
        }
        let ignores_nulls = written.null_treatment == Some(NullTreatment::IgnoreNulls)
            || matches!(&written.args, FunctionArguments::List(list)
                if list.clauses.contains(&FunctionArgumentClause::IgnoreOrRespectNulls(NullTreatment::IgnoreNulls)));
        let name = match (name.as_str(), self.dialect) {
            ("first", Dialect::DuckDb) if ignores_nulls && written.over.is_some() => "first_value",
            ("last", Dialect::DuckDb) if ignores_nulls && written.over.is_some() => "last_value",
            (name, _) => name,
        };
        if let Some(value) = self.special_call(name, receiver.as_ref(), written, scope)? {
            return Ok(value);
        }
        let function = Function::find(name, self.dialect)?;
        refuse_if(written.parameters != FunctionArguments::None, "a second list of arguments")?;
        let is_aggregate = function.is_aggregate() && written.over.is_none();
        let scope = &Scope { groups: scope.groups.filter(|_| !is_aggregate), ..*scope };
        let mut clauses = self.clauses(written, scope)?;
        if is_aggregate && follows_order(name) && !clauses.distinct && written.within_group.is_empty() {
            clauses.order_by.extend_from_slice(scope.order);
        }
        let mut args = Vec::from_iter(receiver);
        if let FunctionArguments::Subquery(query) = &written.args {
            args.push(self.scalar_subquery(query, scope)?);
        }
        let searched = self.searched(name, arguments(written), scope)?;
        let written_args = if searched.is_some() { &[] } else { arguments(written) };
        args.extend(searched.into_iter().flatten());
        for (index, arg) in (args.len()..).zip(written_args) {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(part)))
                    if function.takes_date_part_at(index) =>
                {
                    args.push(self.bare_date_part(part, scope)?);
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(arg))
                    if self.dialect == Dialect::Snowflake && asks_kind(name) =>
                {
                    let value = self.expr(before_variant(arg), scope)?;
                    args.push(if is_parsed(arg) { value } else { refuse_times(value) });
                }
                FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) => args.push(self.expr(arg, scope)?),
                FunctionArg::Named { name: label, arg: FunctionArgExpr::Expr(arg), .. }
                    if name == "array_to_string_comma_default" && index == 1 && same_name(&label.value, "sep") =>
                {
                    args.push(self.expr(arg, scope)?);
                }
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" && !clauses.distinct => {}
                FunctionArg::Unnamed(
                    star @ (FunctionArgExpr::QualifiedWildcard(_) | FunctionArgExpr::WildcardWithOptions(_)),
                ) if name == "count" && self.dialect == Dialect::Snowflake => {
                    args.extend(self.starred(name, star, scope)?);
                }
                FunctionArg::Unnamed(star)
                    if name.starts_with("object_construct") || name.starts_with("array_construct") =>
                {
                    args.extend(self.starred(name, star, scope)?);
                }
                other => return Err(unsupported(format!("the argument {} of `{name}`", excerpt(other)))),
            }
        }
        if is_aggregate {
            args.iter().try_for_each(|arg| forbid_aggregates(&arg.expr, "an aggregate"))?;
            let only_outer = |arg: &Typed| arg.expr.contains_outer() && !arg.expr.any_column_refs();
            refuse_if(args.iter().any(only_outer), "an aggregate of only an outer query's columns")
                .map_err(|error| error.with_hint("check that the subquery's own table has the column"))?;
        }
        // Nested values and variants do not sort as Arrow would have them.
        let has_key = |value: &Typed| {
            value.data_type.is_nested() || (value.data_type == JSON && self.dialect == Dialect::Snowflake)
        };
        let name = match (name, args.as_slice()) {
            (_, values)
                if (name.starts_with("greatest") || name.starts_with("least")) && values.iter().any(has_key) =>
            {
                return self.extreme_by_key(name, args);
            }
            ("min" | "max", [value]) if has_key(value) => {
                args.push(value.clone().ordered(self.dialect));
                if name == "min" { "min_by" } else { "max_by" }
            }
            _ => overload(name, &args, self.dialect),
        };
        self.apply_with(name, args, clauses)
    }

    /// `greatest` or `least`, as the value that has the greatest or least key.
    fn extreme_by_key(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let values = unify(args, self.dialect)?;
        let key = |value: &Typed| match value.data_type.is_nested() {
            true => unless_null(value, value.clone().key(), self.dialect),
            false => Ok(value.clone().ordered(self.dialect)),
        };
        let keys: Vec<_> = values.iter().map(key).try_collect()?;
        let best = self.apply(name, keys.clone())?;
        case(Some(best.expr), keys.into_iter().map(|key| key.expr).zip(values).collect(), Typed::null(), self.dialect)
    }

    /// A date part without quotes, such as `day`. In DuckDB a column of that name comes first.
    fn bare_date_part(&self, name: &Ident, scope: &Scope) -> Result<Typed> {
        let part = DatePart::parse(&name.value, self.dialect).map_err(|error| error.at_sql(position(name.span)));
        if (part.is_err() || self.dialect == Dialect::DuckDb)
            && let Some(column) = scope.resolve(&[], name)?
        {
            return Ok(column);
        }
        Ok(Typed::text(part?.name()))
    }

    fn clauses(&self, written: &ast::Function, scope: &Scope) -> Result<Clauses> {
        let mut order_by = written.within_group.iter().collect_vec();
        let mut nulls = written.null_treatment;
        let mut distinct = false;
        if let FunctionArguments::List(list) = &written.args {
            distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
            for clause in &list.clauses {
                match clause {
                    FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => nulls = Some(*treatment),
                    FunctionArgumentClause::OrderBy(keys) => order_by.extend(keys),
                    other => return Err(unsupported(excerpt(other))),
                }
            }
        }
        let order_by = order_by.into_iter().map(|key| {
            // `mode` and the percentiles give their key as the result, which a collation would have changed.
            let name = written.name.to_string().to_lowercase();
            let bind = if follows_order(&name) && name != "mode" { Self::order_value } else { Self::expr };
            let value = bind(self, &key.expr, scope)?;
            let data_type = value.data_type.clone();
            Ok((sort(value, key.options, self.dialect), data_type))
        });
        Ok(Clauses {
            distinct,
            ignore_nulls: nulls == Some(NullTreatment::IgnoreNulls),
            filter: written.filter.as_ref().map(|condition| self.condition(condition, scope)).transpose()?,
            order_by: order_by.collect::<Result<_>>()?,
            over: written.over.as_ref().map(|window| self.over(window, scope)).transpose()?,
        })
    }

    fn over(&self, window: &WindowType, scope: &Scope) -> Result<Over> {
        match window {
            WindowType::WindowSpec(spec) => self.window(spec, scope),
            WindowType::NamedWindow(name) => self.named_window(name, scope),
        }
    }

    /// A named window's definition sees only those before it, so none can reach itself.
    fn named_window(&self, name: &Ident, scope: &Scope) -> Result<Over> {
        let found = scope.windows.iter().position(|window| same_name(&window.0.value, &name.value));
        let index =
            found.ok_or_else(|| Error::query(format!("unknown window `{name}`")).at_sql(position(name.span)))?;
        let earlier = &Scope { windows: &scope.windows[..index], ..*scope };
        match &scope.windows[index].1 {
            NamedWindowExpr::WindowSpec(spec) => self.window(spec, earlier),
            NamedWindowExpr::NamedWindow(other) => self.named_window(other, earlier),
        }
    }

    fn window(&self, spec: &WindowSpec, scope: &Scope) -> Result<Over> {
        let mut over = match &spec.window_name {
            Some(base) => self.named_window(base, scope)?,
            None => Over { partition_by: Vec::new(), order_by: Vec::new(), frame: None },
        };
        let keys = self.exprs(&spec.partition_by, scope)?.into_iter().map(peer_key);
        over.partition_by.extend(keys.filter(|key| key.as_literal().is_none()));
        over.order_by.extend(self.sort_keys(&spec.order_by, scope)?);
        if let Some(written) = &spec.window_frame {
            let mut written = written.clone();
            if let (ast::WindowFrameUnits::Range, [key]) = (written.units, self.written_order(spec, scope)) {
                let key = self.expr(&key.expr, scope)?;
                count_days(&mut written, &key)?;
                if has_range_offset(&written)
                    && let Some(key) = key.range_key()
                {
                    over.order_by[0].expr = key.expr;
                }
            }
            let frame = frame(written)?;
            frame.regularize_order_bys(&mut over.order_by).map_err(rejected)?;
            over.frame = Some(frame);
        }
        Ok(over)
    }

    /// A window's `order by`, which may be that of the window that it builds on.
    fn written_order<'w>(&self, spec: &'w WindowSpec, scope: &Scope<'w>) -> &'w [OrderByExpr] {
        let (mut order_by, mut base) = (spec.order_by.as_slice(), spec.window_name.as_ref());
        for ast::NamedWindowDefinition(name, window) in scope.windows.iter().rev() {
            if order_by.is_empty() && base.is_some_and(|base| same_name(&base.value, &name.value)) {
                (order_by, base) = match window {
                    NamedWindowExpr::WindowSpec(spec) => (spec.order_by.as_slice(), spec.window_name.as_ref()),
                    NamedWindowExpr::NamedWindow(other) => (order_by, Some(other)),
                };
            }
        }
        order_by
    }

    fn sort_keys(&self, keys: &[OrderByExpr], scope: &Scope) -> Result<Vec<SortExpr>> {
        let sorted = |key: &OrderByExpr| {
            let value = self.order_value(&key.expr, scope)?.ordered(self.dialect);
            let value = if value.data_type.is_nested() { value.key() } else { value };
            // DataFusion cannot find a frame's ends among bytes. Their hex digits sort as they do.
            let value = if value.data_type == BinaryView { value.cast(&TEXT, Dialect::Snowflake)? } else { value };
            Ok(sort(value, key.options, self.dialect))
        };
        keys.iter().map(|key| sorted(key).map_err(|error| locate(error, key))).collect()
    }
}

/// What is cast to a variant, if the cast is written here. A variant does not keep the type of a date or a time.
fn before_variant(written: &ast::Expr) -> &ast::Expr {
    match written {
        ast::Expr::Nested(inner) => before_variant(inner),
        ast::Expr::Cast { expr, data_type, .. } if data_type.to_string().eq_ignore_ascii_case("variant") => expr,
        _ => match positionals_of(written, "to_variant").as_deref() {
            Some(&[value]) => value,
            _ => written,
        },
    }
}

/// Whether a variant is a part of JSON text that is read here, and so holds no date or time.
fn is_parsed(written: &ast::Expr) -> bool {
    match written {
        ast::Expr::Nested(whole)
        | ast::Expr::JsonAccess { value: whole, .. }
        | ast::Expr::CompoundFieldAccess { root: whole, .. } => is_parsed(whole),
        ast::Expr::Function(call) => call.name.to_string().to_lowercase().ends_with("parse_json"),
        _ => false,
    }
}

/// Writes the numbers in a range over dates as days. DataFusion would take them for months.
fn count_days(written: &mut ast::WindowFrame, key: &Typed) -> Result<()> {
    for offset in offsets(written).filter(|offset| matches!(offset, ast::Expr::Value(_))) {
        if matches!(key.data_type, Timestamp(..) | WITH_OFFSET) {
            return Err(Error::query("a range over timestamps needs an interval, not a number")
                .with_hint("write an offset such as `interval '1 day' preceding`"));
        }
        if key.data_type == Date32 {
            *offset = ast::Expr::Interval(ast::Interval {
                value: Box::new(offset.clone()),
                leading_field: Some(ast::DateTimeField::Day),
                leading_precision: None,
                last_field: None,
                fractional_seconds_precision: None,
            });
        }
    }
    Ok(())
}

fn offsets(frame: &mut ast::WindowFrame) -> impl Iterator<Item = &mut ast::Expr> {
    std::iter::once(&mut frame.start_bound).chain(&mut frame.end_bound).filter_map(|bound| match bound {
        WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset) => offset.as_deref_mut(),
        WindowFrameBound::CurrentRow => None,
    })
}

fn frame(mut written: ast::WindowFrame) -> Result<WindowFrame> {
    // DataFusion reads the amount of an interval only from text, and with no unit as months.
    for offset in offsets(&mut written) {
        if let ast::Expr::Interval(interval) = offset
            && let ast::Expr::Value(amount) = interval.value.as_mut()
            && let Value::Number(digits, _) | Value::SingleQuotedString(digits) = &amount.value
            && digits.parse::<f64>().is_ok()
        {
            interval.leading_field.get_or_insert(ast::DateTimeField::Second);
            amount.value = Value::SingleQuotedString(digits.clone());
        }
    }
    WindowFrame::try_from(written).map_err(|_| {
        unsupported("this window frame").with_hint("write each offset as a literal, and the start before the end")
    })
}
