//! `export`: a table's or a query's rows as plain files.

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use incx::{Dialect, Error, ExportOptions, Exported, Query, Result, RowFormat};

use crate::args::Global;
use crate::query::in_query;
use crate::{Status, console, undo};

const EXAMPLES: &str = "Examples:
  incx export orders orders.parquet
  incx export orders s3://bucket/orders --partition-by order_date --overwrite
  incx export orders before.csv --as-of '2025-03-01 14:30:00'
  incx export --query \"select * from orders where status = 'open'\" open.jsonl";

#[derive(Args)]
#[command(after_help = EXAMPLES, allow_missing_positional = true)]
pub struct ExportArgs {
    /// A table or a view, named as in a query
    #[arg(required_unless_present = "query", conflicts_with = "query")]
    table: Option<String>,
    /// A path or a URL: one file if it ends in .parquet, .csv, .xlsx, .json, .jsonl or .ndjson, else a folder
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    destination: String,
    /// Export this query's rows, in place of a table's
    #[arg(long, value_name = "SQL", allow_hyphen_values = true)]
    query: Option<String>,
    /// How rows are written [default: by the destination's extension, else parquet]
    #[arg(long)]
    format: Option<RowFormat>,
    /// Write a Hive folder for each value of these columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    partition_by: Vec<String>,
    /// Replace the file, or a folder that holds an earlier export
    #[arg(long)]
    overwrite: bool,
    /// snowflake or duckdb [default: the target's, else snowflake]
    #[arg(long)]
    dialect: Option<Dialect>,
    #[command(flatten)]
    when: undo::When,
}

pub async fn run(args: ExportArgs, global: &Global) -> Result<Status> {
    let ExportArgs { table, destination, query, format, partition_by, overwrite, dialect, when } = args;
    if format == Some(RowFormat::Table) {
        return Err(Error::project("an export is parquet, csv, json or xlsx").with_hint("use `incx query`"));
    }
    let (engine, mut scope) = global.open_scope()?;
    scope.dialect = dialect.unwrap_or(scope.dialect);
    let sql = match table {
        Some(table) => format!("select * from {}", engine.resolve(&scope, &table).await?.quoted()),
        None => query.unwrap_or_default(),
    };
    let options = ExportOptions { format, partition_by, overwrite };
    let export = async {
        let rows = engine.query_at(&scope, &Query::from(sql.as_str()), when.moment()).await?;
        engine.export(rows, &destination, &options).await
    };
    let Exported { rows, files } = export.await.map_err(|error| in_query(error, &sql))?;
    let [rows, files] = [(rows, "row"), (files, "file")]
        .map(|(count, noun)| format!("{count} {noun}{}", if count == 1 { "" } else { "s" }));
    console::report(format_args!("exported {rows} in {files} to {destination}"));
    Ok(Status::Success)
}
