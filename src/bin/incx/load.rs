//! `load`: files into a table, each exactly once.

use std::time::Instant;

use clap::{Args, ValueEnum};
use incx::{Built, ErrorKind, FileFormat, LoadOptions, OnChange, RelationName, Result};

use crate::args::Global;
use crate::{Status, console};

#[derive(Args)]
pub struct LoadArgs {
    /// The table, such as raw.events; it is created if need be
    table: String,
    /// Paths, URLs or globs, relative to the current folder; or - for standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<String>,
    /// Columns or expressions to cluster rows by [default: the table's]
    #[arg(long, value_name = "COLUMNS")]
    cluster_by: Vec<String>,
    /// The files' format [default: by their names]
    #[arg(long)]
    format: Option<Format>,
    /// An option of read_csv, read_json or read_parquet, such as skip=1 or dateformat=%d/%m/%Y
    #[arg(long = "option", value_name = "NAME=VALUE", value_parser = option)]
    options: Vec<(String, String)>,
    /// What to do with a file that has changed since it was loaded
    #[arg(long, default_value = "error")]
    on_change: OnChange,
    /// Load a file even if the same content was loaded from another path
    #[arg(long)]
    load_copies: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Csv,
    Json,
    Parquet,
}

fn option(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_lowercase(), value.to_owned()))
}

pub async fn run(args: LoadArgs, global: &Global) -> Result<Status> {
    let (started, (engine, scope)) = (Instant::now(), global.open_scope()?);
    let table = match engine.resolve(&scope, &args.table).await {
        Err(absent) if absent.kind() == ErrorKind::Query => {
            scope.new_name(&args.table, &RelationName::new("lake", "main", ""))?
        }
        found => found?,
    };
    let options = LoadOptions {
        files: args.files,
        base_dir: ".".into(),
        format: args.format.map(|format| match format {
            Format::Csv => FileFormat::Csv,
            Format::Json => FileFormat::Json,
            Format::Parquet => FileFormat::Parquet,
        }),
        options: args.options,
        cluster_by: args.cluster_by,
        dialect: scope.dialect,
        time_zone: scope.time_zone,
        on_change: args.on_change,
        load_copies: args.load_copies,
    };
    let report = match &options.files[..] {
        [only] if only == "-" => engine.load_stream(&table, std::io::stdin(), &options).await?,
        _ => engine.load(&table, &options).await?,
    };
    let done = match &report.built {
        Some(Built { version, rows, .. }) => {
            format!("{table} v{version}: {} row(s) from {} file(s)", rows.inserted, report.files_loaded)
        }
        None => format!("{table}: nothing new"),
    };
    let seconds = started.elapsed().as_secs_f64();
    console::report(format_args!("{done}; {} file(s) skipped ({seconds:.2}s)", report.files_skipped));
    for notice in report.notices.iter().chain(report.built.iter().flat_map(|built| &built.notices)) {
        console::report(format_args!("      notice: {notice}"));
    }
    Ok(Status::Success)
}
