//! What a name or a `read_` function in a `from` clause refers to.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, FunctionArg, FunctionArgExpr, FunctionArguments, ObjectName, ObjectNamePart,
    TableFunctionArgs, TableVersion,
};

use crate::dialect::refusal::{excerpt, locate, unsupported};
use crate::scan::{FileFormat, TableFormat};
use crate::{Error, Result};
use incx_storage::format::{Dialect, Moment};

/// A table that a query reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TableRef {
    /// One to three names, unquoted, as written.
    Named(Vec<String>),
    /// A named table as it was at a moment.
    At(Vec<String>, Moment),
    /// The files that match some patterns. Options are named arguments: a lower-case name, and the literal's text.
    Files { format: FileFormat, patterns: Vec<String>, options: Vec<(String, String)> },
    /// A Delta or an Iceberg table, with options as for files.
    External { format: TableFormat, path: String, options: Vec<(String, String)> },
}

impl TableRef {
    /// What a `from` item reads, or `None` for a table function that reads no files.
    pub(in crate::dialect) fn of(name: &ObjectName, args: Option<&TableFunctionArgs>) -> Result<Option<Self>> {
        if let ([ObjectNamePart::Function(call)], None) = (name.0.as_slice(), args)
            && let [FunctionArg::Unnamed(FunctionArgExpr::Expr(written))] = call.args.as_slice()
            && let Some(written) = quoted_text(written).filter(|text| !text.contains('('))
        {
            // Snowflake's `identifier('name')`.
            return Ok(Some(Self::Named(super::parse_name(&written, Dialect::Snowflake)?)));
        }
        let parts: Option<Vec<_>> = name.0.iter().map(|part| part.as_ident()).collect();
        match (parts.as_deref(), args) {
            (Some([function]), Some(args)) => Self::of_function(&function.value.to_lowercase(), &args.args),
            (Some([path]), None) if path.quote_style == Some('\'') => Self::of_path(&path.value).map(Some),
            (Some(parts), None) if parts.len() <= 3 => {
                Ok(Some(Self::Named(parts.iter().map(|part| part.value.clone()).collect())))
            }
            _ => Err(unsupported(format!("the table name {}", excerpt(name)))
                .with_hint("write `table`, `schema.table` or `database.schema.table`")),
        }
    }

    /// Like [`Self::of`], with the `at (...)` that may follow a name.
    pub(in crate::dialect) fn at(
        name: &ObjectName,
        args: Option<&TableFunctionArgs>,
        version: Option<&TableVersion>,
    ) -> Result<Option<Self>> {
        match (Self::of(name, args)?, version) {
            (table, None) => Ok(table),
            (Some(Self::Named(parts)), Some(version)) => Ok(Some(Self::At(parts, moment(version)?))),
            _ => Err(Error::query("only a table has earlier versions")),
        }
    }

    fn of_path(path: &str) -> Result<Self> {
        let format = FileFormat::of_path(path).ok_or_else(|| {
            Error::query("the path's ending does not say what format its files have")
                .with_hint("use `read_parquet`, `read_csv` or `read_json`")
        })?;
        Ok(Self::Files { format, patterns: vec![path.to_owned()], options: Vec::new() })
    }

    fn of_function(function: &str, args: &[FunctionArg]) -> Result<Option<Self>> {
        let format = match function {
            "read_parquet" | "parquet_scan" => FileFormat::Parquet,
            "read_csv" | "read_csv_auto" => FileFormat::Csv,
            "read_json" | "read_json_auto" | "read_ndjson" | "read_ndjson_auto" => FileFormat::Json,
            "delta_scan" => return Self::of_table(function, TableFormat::Delta, args).map(Some),
            "iceberg_scan" => return Self::of_table(function, TableFormat::Iceberg, args).map(Some),
            _ => return Ok(None),
        };
        let no_path = || Error::query(format!("`{function}` takes a path in single quotes, or a list of them"));
        let Some((FunctionArg::Unnamed(FunctionArgExpr::Expr(paths)), options)) = args.split_first() else {
            return Err(no_path());
        };
        let patterns = match paths {
            Expr::Array(list) => list.elem.iter().map(quoted_text).collect(),
            path => quoted_text(path).map(|path| vec![path]),
        };
        let patterns = patterns.filter(|patterns| !patterns.is_empty()).ok_or_else(no_path)?;
        Ok(Some(Self::Files { format, patterns, options: named(options)? }))
    }

    fn of_table(function: &str, format: TableFormat, args: &[FunctionArg]) -> Result<Self> {
        let path = match args.first() {
            Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(path))) => quoted_text(path),
            _ => None,
        };
        let path = path.ok_or_else(|| Error::query(format!("`{function}` takes a path in single quotes")))?;
        Ok(Self::External { format, path, options: named(&args[1..])? })
    }
}

fn named(args: &[FunctionArg]) -> Result<Vec<(String, String)>> {
    args.iter().map(|arg| option(arg).map_err(|error| locate(error, arg))).collect()
}

fn moment(version: &TableVersion) -> Result<Moment> {
    let refusal = || {
        unsupported(format!("`{}`", version.to_string().trim().to_lowercase()))
            .with_hint("write `at (version => 12)` or `at (timestamp => '2025-03-01 14:30:00')`, with a literal")
    };
    let TableVersion::Function(Expr::Function(call)) = version else { return Err(refusal()) };
    let FunctionArguments::List(list) = &call.args else { return Err(refusal()) };
    let (kind, value) = match &list.args[..] {
        [FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }] => (name.value.to_lowercase(), value),
        _ => return Err(refusal()),
    };
    match (call.name.to_string().to_lowercase().as_str(), kind.as_str()) {
        ("at", "version") => value.to_string().parse().map(Moment::Version).map_err(|_| refusal()),
        ("at", "timestamp") => Moment::parse_time(&timestamp_text(value).ok_or_else(refusal)?),
        _ => Err(refusal()),
    }
}

fn timestamp_text(expr: &Expr) -> Option<String> {
    let (kind, text) = match expr {
        Expr::Cast { expr, data_type, .. } => (data_type, quoted_text(expr)),
        Expr::TypedString(typed) => (&typed.data_type, typed.value.value.clone().into_string()),
        _ => return quoted_text(expr),
    };
    text.filter(|_| kind.to_string().to_lowercase().starts_with("timestamp"))
}

fn quoted_text(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Value(literal) => literal.value.clone().into_string(),
        _ => None,
    }
}

fn option(arg: &FunctionArg) -> Result<(String, String)> {
    let (name, value) = match arg {
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => (name.value.clone(), value),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(Expr::BinaryOp { left, op: BinaryOperator::Eq, right })) => {
            (left.to_string(), right.as_ref())
        }
        _ => return Err(Error::query("an option needs a name").with_hint("write it as `header = true`")),
    };
    Ok((name.to_lowercase(), quoted_text(value).unwrap_or_else(|| value.to_string())))
}
