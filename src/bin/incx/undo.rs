//! `history`, `restore` and `clone`.

use std::io;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray, TimestampMicrosecondArray, UInt64Array};
use clap::Args;
use incx::project::{Materialization, NodeKind, Project, ProjectOptions};
use incx::{Change, Engine, Error, Moment, RelationName, Reproduced, Result, RowFormat};

use crate::args::Global;
use crate::inspect::Selectors;
use crate::{Status, console, inspect};

#[derive(Args)]
pub struct When {
    /// The table as of this version
    #[arg(long, value_name = "N", conflicts_with = "as_of")]
    version: Option<u64>,
    /// As of this time, such as '2025-03-01 14:30:00'; UTC unless it has an offset
    #[arg(long, value_name = "TIME", value_parser = Moment::parse_time)]
    as_of: Option<Moment>,
}

impl When {
    pub fn moment(&self) -> Option<Moment> {
        self.version.map(Moment::Version).or(self.as_of)
    }
}

#[derive(Args)]
pub struct HistoryArgs {
    /// Named as in a query
    table: String,
    /// How the versions are written
    #[arg(long, default_value = "table")]
    format: RowFormat,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("moment").args(["version", "as_of"]).required(true))]
pub struct RestoreArgs {
    /// Named as in a query
    table: String,
    #[command(flatten)]
    when: When,
}

#[derive(Args)]
pub struct CloneArgs {
    /// The table to copy
    #[arg(requires = "destination", required_unless_present = "from_target")]
    #[arg(conflicts_with_all = ["from_target", "select", "exclude"])]
    source: Option<String>,
    /// The copy's name. Parts that it leaves out are the target's or, with no project, the source's
    destination: Option<String>,
    /// Copy the project's models and seeds from this target of the profile into the current one
    #[arg(long, value_name = "NAME")]
    from_target: Option<String>,
    /// The lake to copy from, which need not be writable [default: that of --from-target, else this one]
    #[arg(long, value_name = "PATH")]
    from_lake: Option<String>,
    #[command(flatten)]
    selectors: Selectors,
    /// Replace tables that exist
    #[arg(long, short)]
    full_refresh: bool,
}

pub async fn history(args: &HistoryArgs, global: &Global) -> Result<Status> {
    let (engine, scope) = global.open_scope()?;
    let changes = engine.history(&engine.resolve(&scope, &args.table).await?).await?;
    let count = |of: fn(&Change) -> u64| Arc::new(UInt64Array::from_iter_values(changes.iter().map(of))) as ArrayRef;
    let text = |of: fn(&Change) -> String| Arc::new(StringArray::from_iter_values(changes.iter().map(of))) as ArrayRef;
    let times =
        TimestampMicrosecondArray::from_iter_values(changes.iter().map(|change| change.time.timestamp_micros()));
    let rows = RecordBatch::try_from_iter([
        ("version", count(|change| change.version)),
        ("time", Arc::new(times)),
        ("operation", text(operation)),
        ("inserted", count(|change| change.rows.inserted)),
        ("updated", count(|change| change.rows.updated)),
        ("deleted", count(|change| change.rows.deleted)),
        ("rows", count(|change| change.total_rows)),
    ])?;
    console::write_rows(rows, args.format, io::stdout().lock()).map(|()| Status::Success)
}

fn operation(change: &Change) -> String {
    let name = serde_json::json!(change.operation);
    let from = change.copied_from.as_ref().map(|(table, version)| format!(" of {table} v{version}"));
    format!("{}{}", name.as_str().unwrap_or_default(), from.unwrap_or_default())
}

pub async fn restore(args: &RestoreArgs, global: &Global) -> Result<Status> {
    let (engine, scope) = global.open_scope()?;
    let moment = args.when.moment().ok_or_else(|| Error::project("give `--version` or `--as-of`"))?;
    let name = engine.resolve(&scope, &args.table).await?;
    let Reproduced { version, from_version, total_rows } = engine.restore(&name, moment).await?;
    console::report(format!("{name} v{version}: restored v{from_version}, with {total_rows} rows"));
    Ok(Status::Success)
}

pub async fn clone(args: &CloneArgs, global: &Global) -> Result<Status> {
    let (Some(source), Some(destination)) = (&args.source, &args.destination) else {
        return clone_target(args, global).await;
    };
    let (engine, scope) = global.open_scope()?;
    let origin = args.from_lake.as_ref().map(|lake| global.open(lake)).transpose()?;
    let source = origin.as_ref().unwrap_or(&engine).resolve(&scope, source).await?;
    let destination = scope.new_name(destination, &source)?;
    let source = args.from_lake.iter().try_fold(source, |source, lake| engine.name_in(lake, &source))?;
    if !clone_one(&engine, &source, &destination, args.full_refresh).await? {
        return Err(Error::query(format!("`{destination}` exists")).with_hint("add `--full-refresh` to replace it"));
    }
    Ok(Status::Success)
}

async fn clone_target(args: &CloneArgs, global: &Global) -> Result<Status> {
    let options = global.project_options(false);
    let project = Project::load(&options)?;
    let other = Project::load(&ProjectOptions { target: args.from_target.clone(), ..options })?;
    let (here, there) = (project.target(), other.target());
    // `--lake` stands for both targets' lakes only if they have one.
    let lake = if here.lake == there.lake { global.lake(Some(there)) } else { &there.lake };
    let lake = args.from_lake.as_deref().unwrap_or(lake);
    let engine = global.open_lake(Some(here))?;
    for node in inspect::select(&project, &args.selectors, global)?.into_iter().map(|id| project.node(id)) {
        let is_stored = matches!(node.kind, NodeKind::Model(_) | NodeKind::Seed(_))
            && !matches!(node.kind, NodeKind::Model(Ok(Materialization::Ephemeral)));
        let twin = other.nodes().iter().find(|twin| twin.unique_id == node.unique_id);
        let Some(source) = twin.filter(|_| is_stored).map(|twin| &twin.relation) else { continue };
        let source = &engine.name_in(lake, source)?;
        let reason = if source.folded() == node.relation.folded() {
            "both targets use the same table"
        } else if engine.relation_kind(source).await?.is_none() {
            "the other target has not built it"
        } else if !clone_one(&engine, source, &node.relation, args.full_refresh).await? {
            "it exists; add `--full-refresh` to replace it"
        } else {
            continue;
        };
        console::report(format!("{}: skipped, since {reason}", node.relation));
    }
    Ok(Status::Success)
}

async fn clone_one(engine: &Engine, from: &RelationName, to: &RelationName, replace: bool) -> Result<bool> {
    let cloned = engine.clone_table(from, to, replace).await?;
    if let Some(Reproduced { version, from_version, total_rows }) = &cloned {
        console::report(format!("{to} v{version}: cloned {from} v{from_version}, with {total_rows} rows"));
    }
    Ok(cloned.is_some())
}
