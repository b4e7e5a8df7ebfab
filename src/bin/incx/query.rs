//! `query`: runs statements, and streams each result to standard output, or to a file that appears only when it is whole.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use datafusion::execution::SendableRecordBatchStream;
use futures::TryStreamExt;
use incx::{Connection, Dialect, Error, Executed, FileCounts, Location, Result, RowFormat, RowWriter, Script};

use crate::args::Global;
use crate::console::{self, written};
use crate::{Status, log, shell, undo};

const EXAMPLES: &str = "Examples:
  incx query 'select status, count(*) from orders group by 1'
  incx query --lake /data/lake --output orders.parquet 'select * from orders'
  incx query --format csv \"select * from read_parquet('raw/*.parquet') limit 10\"
  incx query \"delete from orders where status = 'test'\"
  incx query < script.sql
  incx query                # an interactive shell";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct QueryArgs {
    /// Statements, with `;` between them [default: standard input, or a shell on a terminal]. A bare table name is in
    /// the target's schema or, with no project, anywhere in the lake
    #[arg(allow_hyphen_values = true)]
    pub sql: Option<String>,
    /// How rows are written [default: by the extension of --output, else table]
    #[arg(long)]
    pub format: Option<RowFormat>,
    /// Write to this file, and not to standard output
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// snowflake or duckdb [default: the target's, else snowflake]
    #[arg(long)]
    pub dialect: Option<Dialect>,
    #[command(flatten)]
    pub when: undo::When,
    /// Read the tables as the last failed `build --atomic` staged them
    #[arg(long)]
    pub staged: bool,
}

impl QueryArgs {
    pub fn is_interactive(&self) -> bool {
        self.sql.is_none() && io::stdin().is_terminal()
    }
}

/// Runs statements, and shows what each gave.
pub struct Printer<'a> {
    format: RowFormat,
    output: Option<&'a Path>,
}

/// Why rows stopped being written.
enum Stop {
    Query(Error),
    Output(io::Error),
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

pub async fn run(args: &QueryArgs, global: &Global) -> Result<Status> {
    let output = args.output.as_deref();
    let format = args.format.or(output.and_then(RowFormat::of_file)).unwrap_or(RowFormat::Table);
    if !format.is_text() && output.is_none() && io::stdout().is_terminal() {
        return Err(Error::project("that format is not text").with_hint("name a file with --output"));
    }
    let (engine, mut scope) = global.open_scope()?;
    let engine = if args.staged { engine.with_held_back().await? } else { engine };
    scope.dialect = args.dialect.unwrap_or(scope.dialect);
    let (connection, printer) = (Connection::new(&engine, &scope), Printer { format, output });
    let mut script = Script::new(&connection, args.when.moment());
    let outcome = match &args.sql {
        Some(sql) => printer.run_all(&mut script, sql).await,
        None if args.is_interactive() => shell::run(&connection, &mut script, scope.dialect, &printer).await,
        None => match io::read_to_string(io::stdin()) {
            Ok(sql) => printer.run_all(&mut script, sql.trim_start_matches('\u{feff}')).await,
            Err(error) => Err(Error::project(format!("cannot read standard input: {error}"))),
        },
    };
    let undone = Error::query("the open transaction was rolled back").with_hint("end it with `commit`");
    match (script.close().await, outcome) {
        (true, Ok(())) => Err(undone),
        (true, Err(error)) => {
            console::warning(&Error::query(undone.message()));
            Err(error)
        }
        (false, outcome) => outcome.map(|()| Status::Success),
    }
}

impl Printer<'_> {
    /// Like [`Self::run`], for a text that is all that the command will run.
    async fn run_all(&self, script: &mut Script, sql: &str) -> Result<()> {
        match self.run(script, sql).await? {
            0 => Err(Error::query("there is no SQL to run").with_hint("write a `select`")),
            _ => Ok(()),
        }
    }

    /// Stops at the first error. Returns the number of statements.
    pub async fn run(&self, script: &mut Script, sql: &str) -> Result<usize> {
        let statements = script.statements(sql).map_err(|error| in_query(error, sql))?;
        let mut printed = false;
        for statement in &statements {
            let mut executed = script.run(statement).await.map_err(|error| in_query(error, sql))?;
            executed.notices.iter().for_each(|notice| console::aside(format_args!("notice: {notice}")));
            let Some(rows) = executed.rows.take() else {
                self.report(&executed);
                continue;
            };
            let outcome = match self.output {
                Some(path) => save(rows, self.format, path).await,
                None if !self.format.is_text() && printed => {
                    Err(Stop::Query(Error::query("one Parquet or Excel file cannot hold a second result")))
                }
                None => copy(rows, self.format, &mut io::stdout().lock()).await,
            };
            printed = true;
            match outcome {
                Ok(()) => {}
                Err(Stop::Query(error)) => return Err(in_query(statement.locate(error), sql)),
                Err(Stop::Output(error)) => {
                    written(Err(error), self.output.unwrap_or(Path::new("standard output")).display())?
                }
            }
        }
        Ok(statements.len())
    }

    fn report(&self, executed: &Executed) {
        let Executed { command, rows_affected, rows_written, table_files: FileCounts { read, total }, .. } = *executed;
        match command {
            _ if log::is_quiet() => {}
            "SKIPPED" => {}
            "DELETE" | "UPDATE" | "MERGE" => console::aside(format_args!(
                "{command} {rows_affected}: read {read} of {total} files, wrote {rows_written} rows"
            )),
            _ if command == "INSERT" || rows_affected > 0 => console::aside(format_args!("{command} {rows_affected}")),
            _ => console::aside(command),
        }
    }
}

pub fn in_query(error: Error, sql: &str) -> Error {
    match (error.location(), error.sql_position()) {
        (None, position @ Some(_)) => error.at(Location { path: "query".into(), position, text: Some(sql.into()) }),
        _ => error,
    }
}

async fn save(rows: SendableRecordBatchStream, format: RowFormat, path: &Path) -> Result<(), Stop> {
    // A rename would replace a link, a pipe or a device instead of writing through it.
    if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
        return copy(rows, format, &mut File::create(path)?).await;
    }
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new().make_in(folder, |draft| File::create_new(draft))?;
    copy(rows, format, draft.as_file_mut()).await?;
    draft.persist(path).map_err(|failure| failure.error)?;
    Ok(())
}

async fn copy(mut rows: SendableRecordBatchStream, format: RowFormat, out: &mut dyn Write) -> Result<(), Stop> {
    let mut writer = RowWriter::new(format, rows.schema(), out)?;
    while let Some(batch) = rows.try_next().await.map_err(|error| Stop::Query(error.into()))? {
        writer.write(batch)?;
    }
    Ok(writer.finish()?)
}
