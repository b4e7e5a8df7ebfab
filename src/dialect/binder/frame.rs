//! Calls over a frame that has `exclude`, or an offset that is not a literal. Such a call is bound over a plain frame,
//! and then each window function that it became is given the real one.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType::{self, Int64};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction};
use datafusion::logical_expr::{Expr, WindowFrame, WindowFunctionDefinition, lit};
use datafusion::sql::sqlparser::ast::{
    self, Ident, NamedWindowDefinition, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowSpec, WindowType,
};

use super::Binder;
use super::scope::{Scope, same_name};
use crate::dialect::exprs::replace_parts;
use crate::dialect::functions::{Clauses, Over};
use crate::dialect::kernels::arithmetic::Checked;
use crate::dialect::kernels::framed::{Computation, Edge, Exclusion, Frame, Framed};
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::arithmetic::{arithmetic, negate};
use crate::dialect::meaning::compare::comparable;
use crate::dialect::meaning::time::session_zone;
use crate::dialect::syntax::clauses::EXCLUDE;
use crate::dialect::types::INTERVAL;
use crate::{Error, Result};
use incx_storage::format::Dialect::DuckDb;
use incx_storage::time::Kind;

impl Binder<'_> {
    /// Binds a call over a frame that DataFusion lacks. `None` if DataFusion has the frame.
    pub(super) fn framed_call(
        &self,
        receiver: Option<&Typed>,
        call: &ast::Function,
        scope: &Scope,
    ) -> Result<Option<Typed>> {
        let Some((mut spec, exclusion)) = call.over.as_ref().and_then(|window| written_out(window, scope.windows))
        else {
            return Ok(None);
        };
        let is_local = self.is_local_range(&spec, scope);
        if self.dialect != DuckDb && !is_local {
            return Ok(None);
        }
        if let Some((plain, order_by)) =
            without_order(call).filter(|_| call.name.to_string().eq_ignore_ascii_case("fill"))
        {
            let over = Some(WindowType::WindowSpec(WindowSpec { order_by, window_frame: None, ..spec }));
            return self.call_on(receiver.cloned(), &ast::Function { over, ..plain }, scope).map(Some);
        }
        let Some(written) = spec.window_frame.take() else { return Ok(None) };
        let bounds = [written.start_bound, written.end_bound.unwrap_or(WindowFrameBound::CurrentRow)];
        let is_lacking = match written.units {
            WindowFrameUnits::Rows => false,
            WindowFrameUnits::Groups => spec.order_by.is_empty(),
            WindowFrameUnits::Range => is_local || self.first_key_type(&spec, scope) == Some(INTERVAL),
        };
        if exclusion == Exclusion::Nothing && bounds.iter().all(is_literal) && !is_lacking && !is_inverted(&bounds) {
            return Ok(None);
        }
        if bounds[0] == WindowFrameBound::Following(None) || bounds[1] == WindowFrameBound::Preceding(None) {
            return Err(Error::query("a window's frame must start before it ends"));
        }
        let (start, start_args) = self.edge(&bounds[0], written.units, &spec, scope)?;
        let (end, end_args) = self.edge(&bounds[1], written.units, &spec, scope)?;
        let frame = Frame { units: written.units.into(), edges: [start, end], exclusion, order: Vec::new() };
        let edges = [start_args, end_args].concat();
        let plain = ast::Function { over: Some(WindowType::WindowSpec(spec)), ..call.clone() };
        let value = self.call_on(receiver.cloned(), &plain, scope)?;
        let expr = replace_parts(value.expr, |part| match part {
            Expr::WindowFunction(call) => Some(reframed(call, &frame, &edges)),
            _ => None,
        });
        Ok(Some(Typed::new(expr?, value.data_type)))
    }

    /// Whether a frame's offsets go by the session's clocks. Arrow has no answer for a time that they skip or repeat.
    fn is_local_range(&self, spec: &WindowSpec, scope: &Scope) -> bool {
        !session_zone().is_utc()
            && spec.window_frame.as_ref().is_some_and(has_range_offset)
            && self.first_key_type(spec, scope).is_some_and(|key| Kind::of(&key) == Some(Kind::Instant))
    }

    fn first_key_type(&self, spec: &WindowSpec, scope: &Scope) -> Option<DataType> {
        Some(self.expr(&spec.order_by.first()?.expr, scope).ok()?.data_type)
    }

    fn edge(
        &self,
        bound: &WindowFrameBound,
        units: WindowFrameUnits,
        spec: &WindowSpec,
        scope: &Scope,
    ) -> Result<(Edge, [Expr; 2])> {
        let unused = || lit(0_i64);
        let Some(offset) = offset_of(bound) else {
            let edge = if *bound == WindowFrameBound::CurrentRow { Edge::Current } else { Edge::Unbounded };
            return Ok((edge, [unused(), unused()]));
        };
        let (offset, is_later) = (self.expr(offset, scope)?, matches!(bound, WindowFrameBound::Following(_)));
        if units != WindowFrameUnits::Range {
            let count = offset.cast(&Int64, DuckDb)?;
            return Ok((Edge::Offset, [unused(), if is_later { count } else { negate(count, DuckDb)? }.expr]));
        }
        let [key] = &spec.order_by[..] else {
            return Err(Error::query("a `range` with an offset needs exactly one key in its `order by`"));
        };
        let step = if is_later == key.options.asc.unwrap_or(true) { Checked::Add } else { Checked::Subtract };
        let key = self.expr(&key.expr, scope)?;
        let (key, mut limit) = comparable(key.clone(), vec![arithmetic(key, step, offset, DuckDb)?], DuckDb)?;
        Ok((Edge::Offset, [key, limit.remove(0)]))
    }
}

pub(super) fn has_range_offset(frame: &ast::WindowFrame) -> bool {
    let mut bounds = std::iter::once(&frame.start_bound).chain(&frame.end_bound);
    frame.units == WindowFrameUnits::Range && bounds.any(|bound| offset_of(bound).is_some())
}

fn offset_of(bound: &WindowFrameBound) -> Option<&ast::Expr> {
    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else { return None };
    offset.as_deref()
}

/// A window with the parts of those that it builds on. `None` if one of those is unknown.
fn written_out(window: &WindowType, named: &[NamedWindowDefinition]) -> Option<(WindowSpec, Exclusion)> {
    let own = match window {
        WindowType::WindowSpec(spec) => spec,
        WindowType::NamedWindow(name) => {
            let at = named.iter().position(|window| same_name(&window.0.value, &name.value))?;
            let window = match named[at].1.clone() {
                NamedWindowExpr::WindowSpec(spec) => WindowType::WindowSpec(spec),
                NamedWindowExpr::NamedWindow(other) => WindowType::NamedWindow(other),
            };
            return written_out(&window, &named[..at]);
        }
    };
    let name = own.window_name.as_ref().map_or("", |name| &name.value);
    let (base, exclusion) = match name.rsplit_once(EXCLUDE) {
        Some((base, "current")) => (base, Some(Exclusion::CurrentRow)),
        Some((base, "group")) => (base, Some(Exclusion::Group)),
        Some((base, "ties")) => (base, Some(Exclusion::Ties)),
        _ => (name, None),
    };
    if base.is_empty() {
        return Some((WindowSpec { window_name: None, ..own.clone() }, exclusion.unwrap_or(Exclusion::Nothing)));
    }
    let (mut spec, inherited) = written_out(&WindowType::NamedWindow(Ident::new(base)), named)?;
    spec.partition_by.extend(own.partition_by.clone());
    spec.order_by.extend(own.order_by.clone());
    spec.window_frame = own.window_frame.clone().or(spec.window_frame);
    Some((spec, exclusion.unwrap_or(inherited)))
}

/// A call without the `order by` among its arguments, and those keys.
fn without_order(call: &ast::Function) -> Option<(ast::Function, Vec<ast::OrderByExpr>)> {
    let ast::FunctionArguments::List(list) = &call.args else { return None };
    let [ast::FunctionArgumentClause::OrderBy(keys)] = &list.clauses[..] else { return None };
    let args = ast::FunctionArguments::List(ast::FunctionArgumentList { clauses: Vec::new(), ..list.clone() });
    Some((ast::Function { args, ..call.clone() }, keys.clone()))
}

/// Whether the frame ends before it starts, and so is empty.
fn is_inverted(bounds: &[WindowFrameBound; 2]) -> bool {
    let number = |offset: &ast::Expr| offset.to_string().parse::<f64>().ok();
    match bounds {
        [WindowFrameBound::Following(Some(far)), WindowFrameBound::Following(Some(near))]
        | [WindowFrameBound::Preceding(Some(near)), WindowFrameBound::Preceding(Some(far))] => {
            number(far) > number(near)
        }
        _ => false,
    }
}

fn is_literal(bound: &WindowFrameBound) -> bool {
    offset_of(bound).is_none_or(|offset| match offset {
        ast::Expr::Interval(interval) => matches!(*interval.value, ast::Expr::Value(_)),
        other => matches!(other, ast::Expr::Value(_)),
    })
}

/// Functions such as `rank` and `lag` take no notice of a frame.
fn reframed(call: &WindowFunction, frame: &Frame, edges: &[Expr]) -> Expr {
    let (params, name) = (&call.params, call.fun.name());
    let place = params.args.get(1).and_then(|place| Typed::new(place.clone(), Int64).as_integer()).unwrap_or(1);
    let (computation, args) = match &call.fun {
        WindowFunctionDefinition::AggregateUDF(function) => {
            (Computation::Aggregate { function: Arc::clone(function), distinct: params.distinct }, &params.args[..])
        }
        _ if name == "last_value" => (Computation::Last, &params.args[..1]),
        _ if name == "first_value" || name == "nth_value" => (Computation::Nth(place as usize - 1), &params.args[..1]),
        _ => return call.clone().into(),
    };
    let filter = match (&params.filter, params.null_treatment) {
        (_, Some(NullTreatment::IgnoreNulls)) => args[0].clone().is_not_null(),
        (filter, _) => filter.as_deref().cloned().unwrap_or(lit(true)),
    };
    let order = params.order_by.iter().map(|key| SortOptions::new(!key.asc, key.nulls_first)).collect();
    let keys = params.order_by.iter().map(|key| key.expr.clone());
    let args = std::iter::once(filter).chain(edges.iter().cloned()).chain(keys).chain(args.iter().cloned()).collect();
    let function = WindowFunctionDefinition::WindowUDF(Framed::udwf(Frame { order, ..frame.clone() }, computation));
    let over = Over { partition_by: params.partition_by.clone(), order_by: params.order_by.clone(), frame: None };
    over.call(function, args, &Clauses::default(), WindowFrame::new(None))
}
