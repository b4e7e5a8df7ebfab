//! `optimize`, `vacuum` and `check`, for some tables or the whole lake. One table's failure does not stop the others.

use clap::Args;
use incx::{Checked, Compacted, Engine, Error, RelationName, Result, Vacuumed};
use indicatif::DecimalBytes;

use crate::args::Global;
use crate::{Status, console};

#[derive(Args)]
pub struct Tables {
    /// Named as in a query [default: every table in the lake]
    #[arg(value_name = "TABLE")]
    tables: Vec<String>,
}

#[derive(Args)]
pub struct VacuumArgs {
    #[command(flatten)]
    tables: Tables,
    /// List the files that would go, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn optimize(tables: &Tables, global: &Global) -> Result<Status> {
    for_each(tables, global, async |engine, name| {
        let Compacted { files_read, files_written, rows } = engine.optimize(name).await?;
        Ok(Some(match files_read {
            0 => "nothing to compact".to_owned(),
            _ => format!("compacted {files_read} file(s) into {files_written}, moving {rows} rows"),
        }))
    })
    .await
}

pub async fn vacuum(VacuumArgs { tables, dry_run }: &VacuumArgs, global: &Global) -> Result<Status> {
    let status = for_each(tables, global, async |engine, name| {
        let Vacuumed { versions, files, bytes } = engine.vacuum(name, *dry_run).await?;
        let (expired, removed) = if *dry_run { ("would expire", "remove") } else { ("expired", "removed") };
        let size = DecimalBytes(bytes);
        let list: String = files.iter().filter(|_| *dry_run).map(|path| format!("\n  {path}")).collect();
        Ok(Some(format!("{expired} {versions} version(s) and {removed} {} file(s), {size}{list}", files.len())))
    })
    .await;
    if tables.tables.is_empty() && !dry_run {
        global.open_scope()?.0.vacuum_lake().await?;
    }
    status
}

pub async fn check(tables: &Tables, global: &Global) -> Result<Status> {
    for_each(tables, global, async |engine, name| {
        let Checked { versions, files, problems } = engine.check(name).await?;
        problems.iter().for_each(console::error);
        if problems.is_empty() {
            return Ok((versions > 0).then(|| format!("sound; {versions} version(s), {files} file(s)")));
        }
        Err(Error::damaged(format!("`{name}` has {} problem(s)", problems.len()))
            .with_hint("put the files back from a backup, restore a sound version, or rebuild the table"))
    })
    .await
}

async fn for_each(
    Tables { tables }: &Tables,
    global: &Global,
    work: impl AsyncFn(&Engine, &RelationName) -> Result<Option<String>>,
) -> Result<Status> {
    let (engine, scope) = global.open_scope()?;
    let mut names = if tables.is_empty() { engine.tables().await? } else { Vec::new() };
    for table in tables {
        names.push(engine.resolve(&scope, table).await?);
    }
    if names.is_empty() {
        return Err(Error::project("the lake has no tables").with_hint("check `--lake` and `--target`"));
    }
    let mut status = Status::Success;
    for name in &names {
        match work(&engine, name).await {
            Ok(Some(line)) => console::report(format_args!("{name}: {line}")),
            Ok(None) => {}
            Err(error) => {
                console::error(&error);
                status = Status::Failure;
            }
        }
    }
    Ok(status)
}
