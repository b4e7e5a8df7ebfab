//! How many rows a plan gives, from row counts and bounds. A wrong guess costs time, and never changes an answer.

use std::collections::HashMap;

use datafusion::common::DFSchema;
use datafusion::datasource::{DefaultTableSource, MemTable};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Join, JoinType, LogicalPlan, Operator, TableScan};

use super::under_picks;
use crate::scan::Dataset;
use crate::scan::postgres::PostgresTable;
use incx_storage::format::Bound;

/// The share of rows that pass a test which the statistics say nothing about.
const EQUAL: f64 = 0.1;
const LIKE: f64 = 0.1;
const OTHER: f64 = 0.3;
/// A test of a group's totals mostly looks for outliers.
const HAVING: f64 = 0.02;
/// The rows of a plan that has no statistics, such as a table function.
const UNKNOWN_ROWS: f64 = 1e4;

#[derive(Clone)]
pub struct Estimate {
    pub rows: f64,
    pub columns: Vec<Domain>,
}

/// What a column can hold, before any filter.
#[derive(Clone, Copy)]
pub struct Domain {
    /// The bounds of whole numbers, dates and decimals, in their own units.
    range: Option<(f64, f64)>,
    /// The rows of the table or the aggregate that the column comes from.
    rows: f64,
    is_unique: bool,
    /// The share of those rows that filters have left.
    kept: f64,
}

impl Domain {
    fn unknown(rows: f64) -> Self {
        Self { range: None, rows, is_unique: false, kept: 1.0 }
    }

    /// At most how many values the column has.
    pub fn values(self) -> f64 {
        self.range.map_or(self.rows, |(low, high)| (high - low + 1.0).min(self.rows)).max(1.0)
    }

    /// The same column in a plan that has so many rows.
    pub fn among(self, rows: f64) -> Self {
        Self { kept: self.kept.min(rows / self.rows), ..self }
    }

    /// How many values a key's rows are spread over, when it is joined to another.
    fn shared(self, other: Self) -> f64 {
        let (few, many) = if self.values() < other.values() { (self, other) } else { (other, self) };
        let width = |domain: Self| domain.range.map(|(low, high)| high - low + 1.0);
        // A calendar has every day of two centuries. If a filter leaves more days than the facts span, it did not choose
        // among theirs.
        let is_calendar = width(many).zip(width(few)).is_some_and(|(all, used)| all <= many.rows && 2.0 * used < all);
        match many.values() * many.kept {
            left if is_calendar && left > 1.5 * few.values() => many.values(),
            left if is_calendar => left.max(few.values()),
            _ => few.values(),
        }
    }

    /// Whether the column has whole numbers that span fewer values than it has rows, as ids do.
    pub fn is_dense(self) -> bool {
        self.range.is_some_and(|(low, high)| high - low < self.rows)
    }

    /// Whether [`Self::values`] is more than a guess.
    pub fn is_known(self) -> bool {
        self.is_unique || self.range.is_some()
    }
}

impl Estimate {
    /// What holding the rows in a hash table costs.
    pub fn cost(&self) -> f64 {
        self.rows * (self.columns.len() as f64 + 8.0)
    }

    pub fn domain(&self, expr: &Expr, schema: &DFSchema) -> Domain {
        match expr {
            Expr::Column(column) => schema.maybe_index_of_column(column).and_then(|at| self.columns.get(at).copied()),
            Expr::Alias(alias) => Some(self.domain(&alias.expr, schema)),
            Expr::Cast(cast) if cast.field.data_type().is_integer() => Some(self.domain(&cast.expr, schema)),
            _ => None,
        }
        .unwrap_or(Domain::unknown(self.rows))
    }

    /// The share of rows that pass a condition. Its bounds on one column are judged together.
    fn passing(&self, condition: &Expr, schema: &DFSchema) -> f64 {
        let (mut share, mut spans) = (1.0, HashMap::new());
        for term in split_conjunction(condition) {
            match self.span(term, schema) {
                Some((tested, from, to)) => {
                    let (low, high) = spans.entry(tested).or_insert((0.0_f64, 1.0_f64));
                    (*low, *high) = (low.max(from), high.min(to));
                }
                None => share *= self.passing_one(term, schema),
            }
        }
        spans.values().fold(share, |share, (low, high)| share * (high - low).max(1e-3))
    }

    /// The part of a column's range that a comparison keeps, from 0 to 1.
    fn span<'e>(&self, term: &'e Expr, schema: &DFSchema) -> Option<(&'e Expr, f64, f64)> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = term else { return None };
        let (low, high) = self.domain(left, schema).range?;
        let Bound::Int(value) = Bound::from_array(&right.as_literal()?.to_array().ok()?).pop()?? else { return None };
        let at = ((value as f64 - low) / (high - low + 1.0)).clamp(0.0, 1.0);
        match op {
            Operator::Lt | Operator::LtEq => Some((left, 0.0, at)),
            Operator::Gt | Operator::GtEq => Some((left, at, 1.0)),
            _ => None,
        }
    }

    fn passing_one(&self, term: &Expr, schema: &DFSchema) -> f64 {
        let equal = |value: &Expr| match self.domain(value, schema) {
            domain if domain.is_known() => 1.0 / domain.values(),
            domain => EQUAL.max(1.0 / domain.values()),
        };
        let unless = |negated: bool, share: f64| if negated { 1.0 - share } else { share };
        match term {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                self.passing(left, schema) + self.passing(right, schema)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), .. }) => {
                unless(*op == Operator::NotEq, equal(left))
            }
            Expr::InList(list) => unless(list.negated, (equal(&list.expr) * list.list.len() as f64).min(0.9)),
            Expr::Like(like) => unless(like.negated, LIKE),
            Expr::Not(inner) => unless(true, self.passing(inner, schema)),
            Expr::IsNotNull(_) => 1.0,
            _ => OTHER,
        }
        .clamp(1e-9, 1.0)
    }
}

/// The share of all pairs of rows whose keys are equal. Each key of one side is taken to be a key of the other.
pub fn matching(keys: &[(Domain, Domain)]) -> f64 {
    let values = keys.iter().map(|(left, right)| left.shared(*right));
    let rows = |side: fn(&(Domain, Domain)) -> f64| keys.iter().map(side).fold(1.0, f64::max);
    let most = rows(|pair| pair.0.rows).min(rows(|pair| pair.1.rows));
    1.0 / values.clone().product::<f64>().min(values.fold(most, f64::max))
}

pub fn estimate(plan: &LogicalPlan) -> Estimate {
    let width = plan.schema().fields().len();
    let unknown = |rows: f64| Estimate { rows, columns: vec![Domain::unknown(rows); width] };
    match plan {
        LogicalPlan::TableScan(scan) => {
            let counted = || rows_in_memory(scan).or_else(|| PostgresTable::behind(&scan.source)?.rows());
            of_scan(scan).unwrap_or_else(|| unknown(counted().unwrap_or(UNKNOWN_ROWS)))
        }
        LogicalPlan::Filter(filter) => {
            let input = estimate(&filter.input);
            let passing = match under_picks(&filter.input) {
                LogicalPlan::Aggregate(_) => HAVING,
                _ => input.passing(&filter.predicate, filter.input.schema()),
            };
            let columns = input.columns.iter().map(|column| Domain { kept: column.kept * passing, ..*column });
            Estimate { rows: input.rows * passing, columns: columns.collect() }
        }
        LogicalPlan::Projection(projection) => {
            let input = estimate(&projection.input);
            let columns = projection.expr.iter().map(|expr| input.domain(expr, projection.input.schema()));
            Estimate { columns: columns.collect(), ..input }
        }
        LogicalPlan::Aggregate(aggregate) => {
            let input = estimate(&aggregate.input);
            let keys = aggregate.group_expr.iter().map(|key| input.domain(key, aggregate.input.schema()));
            let mut columns: Vec<_> = keys.collect();
            let rows = columns.iter().map(|key| key.values()).product::<f64>().min((input.rows / 4.0).max(1.0));
            if let [key] = &mut columns[..] {
                key.is_unique = true;
            }
            columns.resize(width, Domain::unknown(rows));
            Estimate { rows, columns }
        }
        LogicalPlan::Join(join) => of_join(join),
        LogicalPlan::Values(values) => unknown(values.values.len() as f64),
        LogicalPlan::EmptyRelation(_) => unknown(1.0),
        other => match other.inputs()[..] {
            [input] => {
                let mut input = estimate(input);
                input.columns.resize(width, Domain::unknown(input.rows));
                Estimate { rows: input.rows.min(other.max_rows().map_or(f64::MAX, |rows| rows as f64)), ..input }
            }
            ref inputs => unknown(inputs.iter().map(|input| estimate(input).rows).sum()),
        },
    }
}

fn of_scan(scan: &TableScan) -> Option<Estimate> {
    let dataset = Dataset::behind(&scan.source)?;
    let rows = dataset.live_rows() as f64;
    let domain = |column: usize| {
        let ranges = dataset.files.iter().filter_map(|file| match (&file.stats[column].min, &file.stats[column].max) {
            (Some(Bound::Int(low)), Some(Bound::Int(high))) => Some((*low as f64, *high as f64)),
            // A flag such as 'Y' or 'N' has few values.
            (Some(Bound::Text(low)), Some(Bound::Text(high))) if low.len().max(high.len()) == 1 => Some((0.0, 2.0)),
            _ => None,
        });
        Domain { range: ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))), ..Domain::unknown(rows) }
    };
    let columns = scan.projection.clone().unwrap_or_else(|| (0..dataset.schema.fields().len()).collect());
    Some(Estimate { rows, columns: columns.into_iter().map(domain).collect() })
}

fn rows_in_memory(scan: &TableScan) -> Option<f64> {
    let table = scan.source.downcast_ref::<DefaultTableSource>()?.table_provider.downcast_ref::<MemTable>()?;
    let rows = table
        .batches
        .iter()
        .map(|part| Some(part.try_read().ok()?.iter().map(|batch| batch.num_rows() as f64).sum::<f64>()));
    rows.sum()
}

fn of_join(join: &Join) -> Estimate {
    let (left, right) = (estimate(&join.left), estimate(&join.right));
    let keys = join.on.iter().map(|(a, b)| (left.domain(a, join.left.schema()), right.domain(b, join.right.schema())));
    let keys: Vec<_> = keys.map(|(a, b)| (a.among(left.rows), b.among(right.rows))).collect();
    let pairs = left.rows * right.rows * matching(&keys) * if join.filter.is_some() { OTHER } else { 1.0 };
    let (rows, mut columns) = match join.join_type {
        JoinType::LeftSemi => (pairs.min(left.rows), left.columns),
        JoinType::RightSemi => (pairs.min(right.rows), right.columns),
        JoinType::LeftAnti | JoinType::LeftMark => (left.rows, left.columns),
        JoinType::RightAnti | JoinType::RightMark => (right.rows, right.columns),
        kind => {
            let kept = |rows: f64, side: JoinType| if kind == side || kind == JoinType::Full { rows } else { 0.0 };
            let rows = pairs.max(kept(left.rows, JoinType::Left)).max(kept(right.rows, JoinType::Right));
            let columns = left.columns.into_iter().chain(right.columns);
            (rows, columns.map(|column| Domain { is_unique: false, ..column }).collect())
        }
    };
    columns.resize(join.schema.fields().len(), Domain::unknown(rows));
    Estimate { rows: rows.max(1.0), columns }
}
