//! `init`, `debug`, `clean` and `completions`.

use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use incx::project::{self, Cleaned, Project, Target, Workspace};
use incx::{Dialect, Error, ErrorKind, Result};

use crate::args::{Cli, Global};
use crate::{Status, console};

#[derive(Args)]
pub struct InitArgs {
    /// The project's name, and its new folder [default: my_project, in this folder]
    name: Option<String>,
    #[arg(long, short, hide = true)]
    skip_profile_setup: bool,
}

#[derive(Args)]
pub struct DebugArgs {
    /// Check only the profile and the lake
    #[arg(long)]
    connection: bool,
}

#[derive(Args)]
pub struct CompletionsArgs {
    shell: Shell,
}

#[derive(Args)]
pub struct DocsArgs {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
    rest: Vec<String>,
}

pub fn init(args: &InitArgs, global: &Global) -> Result<Status> {
    let here = global.project_options(false).project_dir.unwrap_or_default();
    let folder: PathBuf = here.join(args.name.as_deref().unwrap_or_default());
    let files = project::create(&folder, args.name.as_deref().unwrap_or("my_project"))?;
    if !global.quiet {
        files.iter().for_each(|file| console::say(format_args!("wrote {}", file.display())));
        let move_there = if folder == Path::new("") {
            String::new()
        } else {
            format!("cd {} && ", folder.components().as_path().display())
        };
        console::say(format_args!("\nNext: {move_there}incx build"));
    }
    Ok(Status::Success)
}

pub async fn debug(args: &DebugArgs, global: &Global) -> Result<Status> {
    let options = global.project_options(false);
    let fact = |name: &str, value: &str| console::say(format_args!("{name:<9} {value}"));
    let mut status = Status::Success;
    let mut check = |name: &str, outcome: Result<String>| match outcome {
        Ok(finding) => fact(name, &format!("ok: {finding}")),
        Err(error) => {
            fact(name, "FAILED");
            console::error(&error);
            status = Status::Failure;
        }
    };
    fact("incx", env!("CARGO_PKG_VERSION"));
    let target = Target::load(&options).unwrap_or_else(|error| {
        check("profile", Err(error));
        None
    });
    if let Some(target) = &target {
        fact("project", &target.root.display().to_string());
        fact("profile", target.profile.as_deref().unwrap_or("none, so the defaults apply"));
        fact("target", &target.name);
        fact("dialect", &target.dialect.to_string());
        let unset = match target.dialect {
            Dialect::Snowflake => {
                "UTC, since the profile has no `timezone`; Snowflake accounts default to America/Los_Angeles"
            }
            Dialect::DuckDb => "UTC, since the profile has no `timezone`; DuckDB defaults to the machine's zone",
        };
        fact("timezone", &target.time_zone.map_or_else(|| unset.to_owned(), |zone| zone.to_string()));
        fact("database", &target.database);
        fact("schema", &target.schema);
    }
    fact("lake", global.lake(target.as_ref()));
    let tables = async { global.open_lake(target.as_ref())?.tables().await };
    check("reading", tables.await.map(|tables| format!("{} table(s) and view(s)", tables.len())));
    if !args.connection {
        check("parsing", Project::load(&options).map(|project| format!("{} node(s)", project.nodes().len())));
    }
    Ok(status)
}

pub fn clean(global: &Global) -> Result<Status> {
    let options = global.project_options(false);
    // A broken profile must not stop a clean, and lakes are known by their logs anyway.
    let target = Target::load(&options).ok().flatten();
    let lake = Path::new(global.lake(target.as_ref()));
    for Cleaned { path, holds_lake } in Workspace::find(&options)?.clean(lake)?.into_iter().filter(|_| !global.quiet) {
        let path = path.display();
        console::say(if holds_lake { format!("kept the lake in {path}") } else { format!("removed {path}") });
    }
    Ok(Status::Success)
}

pub fn completions(args: &CompletionsArgs) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "incx", &mut script);
    console::answer(&String::from_utf8_lossy(&script))?;
    Ok(Status::Success)
}

pub fn refuse_docs() -> Error {
    Error::new(ErrorKind::Project, "incx has no `docs` command")
        .with_hint("`incx report` writes a page about the project, and `incx parse` a manifest for catalogues")
}
