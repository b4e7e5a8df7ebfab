//! The terms of a comparison: which columns count and how closely, what identifies a row, and what dates it.

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Schema};
use datafusion::logical_expr::Expr;

use super::Check;
use super::report::{LeftOut, Verification};
use super::trace::Trace;
use crate::Result;
use crate::build::{BoundStrategy, bind_key};
use crate::engine::{FormulaBinder, Session};
use crate::scan::Formula;
use crate::write::{Conform, Day, Key, Keys, Rule, days_of, whole_rows};
use incx_dbt::project::{Feed, Matching, Strategy};
use incx_storage::format::{ColumnType, TableSchema};
use incx_storage::time::is_date_or_timestamp;

pub struct Terms {
    pub table: TableSchema,
    /// The compared columns, but for those that are a part of the key.
    pub exact: Vec<usize>,
    pub inexact: Vec<(usize, Tolerance)>,
    /// The columns whose stored value outlives a repair.
    pub kept: Vec<usize>,
    /// The model's key, unless it differs from run to run.
    pub key: Option<Key>,
    /// The model's key even if it differs from run to run, since the key index goes by it.
    pub indexed: Option<Key>,
    pub date: Option<(Expr, Formula)>,
    /// For each column, what SQL leaves open about it.
    pub open: Vec<Option<&'static str>>,
}

/// How far apart two runs may put a number that comes from adding floats.
#[derive(Clone, Copy)]
pub struct Tolerance {
    relative: f64,
    /// Terms that cancel leave their errors in a result near zero.
    absolute: f64,
    /// The step that the number is rounded to. Two sums on either side of a boundary end up that far apart.
    pub step: f64,
}

impl Tolerance {
    pub fn allows(self, a: Option<f64>, b: Option<f64>, slack: f64) -> bool {
        let (Some(a), Some(b)) = (a, b) else { return a.is_none() && b.is_none() };
        let limit = (self.relative * a.abs().max(b.abs())).max(self.absolute) + slack;
        a == b || (a.is_nan() && b.is_nan()) || (a.is_finite() && b.is_finite() && (a - b).abs() <= limit)
    }
}

impl Terms {
    pub async fn new(
        session: &mut Session,
        table: &TableSchema,
        (sent, trace): (&Schema, &Trace),
        check: &Check<'_>,
        report: &mut Verification,
    ) -> Result<Self> {
        let (indexed, not_updated) = match check.strategy() {
            Some(strategy @ (Strategy::Merge(..) | Strategy::DeleteInsert(_))) => {
                match BoundStrategy::new(session, table, strategy).await? {
                    BoundStrategy::Upsert { key, rule: Rule::Merge { kept }, .. } => (Some(key), kept),
                    BoundStrategy::Upsert { key, .. } => (Some(key), Vec::new()),
                    _ => (None, Vec::new()),
                }
            }
            Some(Strategy::ApplyChanges(Feed { key, .. }) | Strategy::Clauses(Matching { key, .. }, _))
                if !key.is_empty() =>
            {
                (Some(bind_key(&mut FormulaBinder::new(session, table)?, "unique_key", key).await?), Vec::new())
            }
            _ => (None, Vec::new()),
        };
        let conform = Conform::new(sent, table);
        let nature = |column: usize| conform.source_of(column).map(|at| trace.columns[at]);
        let is_firm = |column: &usize| nature(*column).is_some_and(|nature| nature.varies.is_none());
        let key = indexed.clone().filter(|key| key.columns().iter().all(is_firm));
        let (exact, inexact, kept, date) = Default::default();
        let open = (0..table.columns.len()).map(|column| nature(column)?.open).collect();
        let mut terms = Self { table: table.clone(), exact, inexact, kept, key, indexed, date, open };
        let mut leave_out = |column: &str, reason: &str| {
            report.left_out.push(LeftOut { column: column.to_owned(), reason: reason.to_owned() });
        };
        let in_key: Vec<_> = terms.key.iter().flat_map(|key| key.parts.iter().filter_map(|part| part.plain)).collect();
        for (at, column) in table.columns.iter().enumerate().filter(|(at, _)| !in_key.contains(at)) {
            let Some(nature) = nature(at).filter(|_| !not_updated.contains(&at)) else {
                let is_sent = conform.source_of(at).is_some();
                let reason = if is_sent { "a merge does not update it" } else { "the model no longer gives it" };
                leave_out(&column.name, reason);
                terms.kept.push(at);
                continue;
            };
            if let Some(cause) = nature.varies {
                leave_out(&column.name, &format!("it depends on {cause}"));
            } else if nature.is_inexact && column.kind.arrow().is_numeric() {
                let relative = if column.kind.arrow() == DataType::Float32 { 1e-6 } else { 1e-10 };
                let absolute = if nature.magnitude > 0.0 { (nature.magnitude * 1e-11).min(1e-4) } else { 1e-10 };
                terms.inexact.push((at, Tolerance { relative, absolute, step: nature.step }));
            } else {
                terms.exact.push(at);
            }
        }
        for field in sent.fields() {
            let (name, own) =
                (field.name(), ColumnType::of(field.data_type()).filter(|_| !field.data_type().is_null()));
            match (table.position(name).map(|at| &table.columns[at].kind), own) {
                (None, _) => leave_out(name, "the table does not have it"),
                (Some(stored), Some(own)) if *stored != own => {
                    let note = format!("`{name}` is {own} in the model, and is compared as the stored {stored}");
                    report.notes.push(note);
                }
                _ => {}
            }
        }
        let mut binder = FormulaBinder::new(session, table)?;
        // The expressions that may date a row, the best first.
        let dates = check.layout().cluster_by.first().map(String::as_str).into_iter().chain(check.event_time);
        for text in dates {
            // An `event_time` that only other models use need not be a column of this one.
            let Some(expr) = binder.expressions("cluster_by", text).await.ok().and_then(|all| all.into_iter().next())
            else {
                continue;
            };
            let formula = binder.formula(&expr)?;
            let is_compared = |column: &usize| terms.exact.contains(column) || in_key.contains(column);
            if is_date_or_timestamp(&formula.data_type) && formula.columns.iter().all(is_compared) {
                report.dated_by = Some(text.to_owned());
                terms.date = Some((expr, formula));
                break;
            }
        }
        Ok(terms)
    }

    /// A hash of each row's key or, with no key, of its exact columns.
    pub fn identities(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        match &self.key {
            Some(key) => Ok(Keys::new(&key.of(rows)?)?.hashes()),
            None => hashes(rows, &self.exact),
        }
    }

    /// A hash of the exact columns that the identity leaves out.
    pub fn contents(&self, rows: &RecordBatch) -> Result<Vec<u64>> {
        hashes(rows, if self.key.is_some() { &self.exact } else { &[] })
    }

    /// Each row's identity, and a hash of all that is compared. Inexact columns go by their bits here: rounding them
    /// would only move the boundary at which a last digit matters.
    pub fn fingerprints(&self, rows: &RecordBatch) -> Result<(Vec<u64>, Vec<u64>)> {
        let exact = self.exact.iter().filter(|_| self.key.is_some());
        let rest: Vec<_> = exact.chain(self.inexact.iter().map(|(at, _)| at)).copied().collect();
        let (identities, mut whole) = (self.identities(rows)?, hashes(rows, &rest)?);
        for (hash, identity) in whole.iter_mut().zip(&identities) {
            *hash = (*hash | 1).wrapping_mul(identity | 1);
        }
        Ok((identities, whole))
    }

    /// With no date, all rows have the same one.
    pub fn days(&self, rows: &RecordBatch) -> Result<Vec<Day>> {
        match &self.date {
            Some((_, date)) => days_of(&date.evaluate(rows)?),
            None => Ok(vec![Day::MAX; rows.num_rows()]),
        }
    }
}

fn hashes(rows: &RecordBatch, columns: &[usize]) -> Result<Vec<u64>> {
    match columns {
        [] => Ok(vec![0; rows.num_rows()]),
        _ => Ok(whole_rows(&[rows.project(columns)?])?.hashes()),
    }
}

pub fn doubles(values: &ArrayRef) -> Result<Float64Array> {
    Ok(cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone())
}
