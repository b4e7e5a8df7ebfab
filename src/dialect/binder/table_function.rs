//! Functions in a `from` clause that read no row before them.

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::catalog::TableFunctionArgs;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, cast, lit};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments, TableAlias, TableFactor};
use itertools::Itertools;

use super::arguments::positional;
use super::nodes::{column_exprs, project, scan_of};
use super::scope::Scope;
use super::{Binder, Relation};
use crate::dialect::meaning::time::session_zone;
use crate::dialect::refusal::{excerpt, rejected, unsupported};
use crate::{Error, Result};
use incx_storage::format::Dialect;
use incx_storage::time::{has_nanos, with_nanos};

/// The hidden column of `generator`, which `seq4()` reads.
pub(super) const SEQUENCE: &str = "seq()";

/// A function in a `from` clause, however it is written.
pub(super) struct TableCall<'a> {
    /// The function's name, in lower case.
    pub name: String,
    pub args: &'a [FunctionArg],
    pub with_ordinality: bool,
    pub alias: Option<&'a TableAlias>,
}

impl<'a> TableCall<'a> {
    pub(super) fn of(factor: &'a TableFactor) -> Option<Self> {
        let (name, args, with_ordinality, alias) = match factor {
            TableFactor::Table { name, args: Some(args), with_ordinality, alias, sample: None, .. } => {
                (name, &args.args, *with_ordinality, alias)
            }
            TableFactor::Function { name, args, with_ordinality, alias, .. } => (name, args, *with_ordinality, alias),
            TableFactor::TableFunction {
                expr: ast::Expr::Function(ast::Function { name, args: FunctionArguments::List(list), over: None, .. }),
                alias,
            } => (name, &list.args, false, alias),
            _ => return None,
        };
        Some(Self { name: name.to_string().to_lowercase(), args, with_ordinality, alias: alias.as_ref() })
    }
}

impl Binder<'_> {
    pub(super) fn table_function(&self, name: &str, args: &[FunctionArg]) -> Result<Relation> {
        if name != "generator" || self.dialect != Dialect::Snowflake {
            return self
                .scan_function(name, &args.iter().map(|arg| self.table_argument(arg)).collect::<Result<Vec<_>>>()?);
        }
        let rows = match args {
            [FunctionArg::Named { name, arg: FunctionArgExpr::Expr(rows), .. }]
                if name.value.eq_ignore_ascii_case("rowcount") =>
            {
                self.row_count(Some(rows))?.unwrap_or(0)
            }
            _ => return Err(unsupported("`generator` with anything but `rowcount => n`")),
        };
        Ok(Relation { names: vec![SEQUENCE.to_owned()], ..self.scan_function("range", &[lit(rows as i64)])? })
    }

    fn scan_function(&self, name: &str, args: &[Expr]) -> Result<Relation> {
        let functions = self.state.table_functions();
        let function = functions.get(name).ok_or_else(|| {
            let others = [
                "read_parquet",
                "read_csv",
                "read_json",
                "delta_scan",
                "iceberg_scan",
                "flatten",
                "unnest",
                "generator",
                "split_to_table",
            ];
            let known = functions.keys().map(String::as_str).chain(others).filter(|known| *known != name);
            Error::query(format!("unknown table function `{name}`")).with_suggestion(name, known)
        })?;
        let provider = function.create_table_provider_with_args(TableFunctionArgs::new(args, self.state));
        let source = provider_as_source(provider.map_err(rejected)?);
        let mut relation = Relation::of(scan_of(format!("{name}({})", args.iter().join(", ")), source)?);
        if matches!(name, "range" | "generate_series") {
            relation.names = vec![name.to_owned()];
            // DataFusion counts a series of timestamps in plain nanoseconds.
            let (column, field) = (column_exprs(&relation.plan).remove(0), relation.plan.schema().field(0));
            if has_nanos(field.data_type()) {
                let times = cast(column, with_nanos(field.data_type(), false));
                relation.plan = project(relation.plan, [times], &relation.names)?;
            }
        }
        Ok(relation)
    }

    /// DataFusion's table functions take literals of its own default types.
    pub(super) fn table_argument(&self, arg: &FunctionArg) -> Result<Expr> {
        let arg = positional(arg).ok_or_else(|| unsupported(format!("the argument {}", excerpt(arg))))?;
        let value = self.expr(arg, &Scope::default())?;
        let to = match &value.data_type {
            DataType::Utf8View => DataType::Utf8,
            DataType::Timestamp(_, zone) => {
                let to = session_zone().label(&DataType::Timestamp(TimeUnit::Nanosecond, zone.clone()));
                return self.constant(value.in_micros(self.dialect).arrow_cast(&to));
            }
            integer if integer.is_integer() => DataType::Int64,
            other => other.clone(),
        };
        self.constant(value.plain_cast(&to))
    }
}
