//! `compile` and `show`, which store nothing in the lake.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use clap::{Args, ValueEnum};
use incx::project::{NodeId, Project, Rendered};
use incx::run::{RunOptions, Runner};
use incx::{Error, Result, RowFormat};
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::args::Global;
use crate::build::NodeArgs;
use crate::log::{self, Kind, Level};
use crate::{Status, console};

#[derive(Args)]
pub struct CompileArgs {
    #[command(flatten)]
    nodes: NodeArgs,
    /// SQL with Jinja, in place of a node
    #[arg(long, value_name = "SQL", allow_hyphen_values = true, conflicts_with_all = ["select", "selector"])]
    inline: Option<String>,
    /// How the result is printed
    #[arg(long, default_value = "text")]
    output: Output,
}

#[derive(Args)]
pub struct ShowArgs {
    #[command(flatten)]
    query: CompileArgs,
    /// How many rows to print; -1 prints all
    #[arg(long, default_value_t = 5, value_name = "N", allow_negative_numbers = true)]
    limit: i64,
    /// Read the tables as the last failed `build --atomic` staged them
    #[arg(long)]
    staged: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Output {
    Text,
    Json,
}

/// The runner, its options, and the selected nodes unless the SQL is inline.
async fn open(
    args: &CompileArgs,
    command: &str,
    is_staged: bool,
    global: &Global,
) -> Result<(Runner, RunOptions, Vec<NodeId>)> {
    let options = args.nodes.options(global)?;
    let project = Project::load(&global.options_for(command, options.full_refresh))?;
    let selected = args.inline.is_none().then(|| options.select(&project, &mut console::warning)).transpose()?;
    let engine = global.open_lake(Some(project.target()))?;
    let engine = if is_staged { engine.with_held_back().await? } else { engine };
    let runner = Runner::new(project, engine).for_reading(selected.as_deref(), &options, command).await?;
    Ok((runner, options, selected.unwrap_or_default()))
}

/// Selecting a model selects its tests too, and it is still the model that was meant.
fn meant(project: &Project, selected: &[NodeId]) -> Vec<NodeId> {
    let (tests, others): (Vec<_>, Vec<_>) =
        selected.iter().partition(|&&id| matches!(project.node(id).resource_type(), "test" | "unit_test"));
    if others.is_empty() { tests } else { others }
}

pub async fn compile(args: &CompileArgs, global: &Global) -> Result<Status> {
    let (runner, options, selected) = open(args, "compile", false, global).await?;
    let project = runner.project();
    if let Some(sql) = &args.inline {
        print_sql(None, &logged(runner.compile_inline(sql, &options))?.compiled(), args.output)?;
        return Ok(Status::Success);
    }
    let shown = meant(project, &selected).into_iter().exactly_one().ok();
    let (mut status, mut texts) = (Status::Success, HashMap::new());
    for id in selected {
        match runner.compile(id, &options).await {
            Ok(Some(compiled)) => {
                print_logs(&compiled.logs);
                if shown == Some(id) {
                    print_sql(Some(&project.node(id).name), &compiled.sql, args.output)?;
                }
                texts.insert(id, compiled.sql);
            }
            Ok(None) => {}
            Err(error) => {
                print_logs(error.logs());
                console::error(&error);
                status = Status::Failure;
            }
        }
    }
    if global.run.writes_json() {
        runner.manifest().write(project, &texts)?;
    }
    if !log::is_quiet() && shown.is_none() {
        let folder = project.target_path().join("compiled");
        console::aside(format_args!("Compiled {} node(s) to {}", texts.len(), folder.display()));
    }
    Ok(status)
}

pub async fn show(ShowArgs { query: args, limit, staged }: &ShowArgs, global: &Global) -> Result<Status> {
    let (runner, options, selected) = open(args, "show", *staged, global).await?;
    let show_one = async |name: Option<&str>, rendered: Result<Rendered>| {
        let rendered = logged(rendered)?;
        let rows = runner.preview(&rendered.query, usize::try_from(*limit).ok()).await;
        print_rows(name, rows.map_err(|error| rendered.locate(error))?, args.output)
    };
    if let Some(sql) = &args.inline {
        return show_one(None, runner.compile_inline(sql, &options)).await.map(|()| Status::Success);
    }
    let nodes = meant(runner.project(), &selected);
    if nodes.is_empty() || (options.nodes.select.is_empty() && options.nodes.selector.is_none()) {
        return Err(Error::project("there is nothing to show")
            .with_hint("name a node with `--select`, or give SQL with `--inline`"));
    }
    for &id in &nodes {
        let name = &runner.project().node(id).name;
        if nodes.len() > 1 && args.output == Output::Text && !log::is_json() {
            console::say(name);
        }
        show_one(Some(name), runner.rows_query(id, &options).await).await?;
    }
    Ok(Status::Success)
}

/// Prints what Jinja logged, whether or not it went on to fail.
fn logged(rendered: Result<Rendered>) -> Result<Rendered> {
    rendered.inspect(|rendered| print_logs(&rendered.logs)).inspect_err(|error| print_logs(error.logs()))
}

fn print_logs(logs: &[String]) {
    logs.iter().filter(|_| !log::is_quiet()).for_each(console::aside);
}

fn print_sql(node: Option<&str>, sql: &str, output: Output) -> Result<()> {
    let text = match output {
        Output::Text => sql.trim().to_owned(),
        Output::Json => labelled(node, "compiled", &Json::from(sql).to_string()),
    };
    print(Kind("CompiledNode", "Q042"), node, &text, ("compiled", sql), output)
}

fn print_rows(node: Option<&str>, rows: RecordBatch, output: Output) -> Result<()> {
    let mut bytes = Vec::new();
    let format = if output == Output::Json { RowFormat::Json } else { RowFormat::Table };
    console::write_rows(rows, format, &mut bytes)?;
    let lines = String::from_utf8_lossy(&bytes);
    // The rows stay as they were written, since parsing them would round long decimals.
    let preview =
        if output == Output::Json { format!("[{}]", lines.lines().join(",")) } else { lines.trim_end().to_owned() };
    let text = if output == Output::Json { labelled(node, "show", &preview) } else { preview.clone() };
    print(Kind("ShowNode", "Q041"), node, &text, ("preview", &preview), output)
}

/// dbt's object for `--output json`, around a value that is JSON already.
fn labelled(node: Option<&str>, key: &str, value: &str) -> String {
    let node = node.map(|name| format!("\"node\":{},", Json::from(name))).unwrap_or_default();
    format!("{{{node}\"{key}\":{value}}}")
}

fn print(kind: Kind, node: Option<&str>, text: &str, (key, value): (&str, &str), output: Output) -> Result<()> {
    if !log::is_json() {
        return console::answer(&format!("{text}\n"));
    }
    let format = if output == Output::Json { "json" } else { "text" };
    let data = json!({ "node_name": node.unwrap_or("inline_query"), "is_inline": node.is_none(), "output_format": format, key: value });
    log::print(kind, Level::Info, text, data);
    Ok(())
}
