//! `init`, `debug`, `deps`, `clean` and `completions`.

use std::path::{Path, PathBuf};

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use incx::packages::{self, DepsOptions, Package};
use incx::project::{self, Cleaned, Project, Target, Workspace};
use incx::{Dialect, Error, Result};

use crate::args::{Cli, Global};
use crate::{Status, console, log};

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
#[command(after_help = "Example:\n  incx deps --upgrade")]
pub struct DepsArgs {
    /// Choose the newest versions that packages.yml allows, whatever package-lock.yml says
    #[arg(long)]
    upgrade: bool,
    /// Write package-lock.yml, and install nothing
    #[arg(long)]
    lock: bool,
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
    files.iter().for_each(|file| console::report(format_args!("wrote {}", file.display())));
    let move_there = (folder != Path::new("")).then(|| format!("cd {} && ", folder.components().as_path().display()));
    console::report(format_args!("\nNext: {}incx build", move_there.unwrap_or_default()));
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

pub async fn deps(args: &DepsArgs, global: &Global) -> Result<Status> {
    let options = DepsOptions { upgrade: args.upgrade, lock_only: args.lock };
    let installed = packages::install(&global.project_options(false), options).await?;
    if log::is_quiet() {
        return Ok(Status::Success);
    }
    installed.warnings.iter().for_each(console::warning);
    let verb = if args.lock { "Locked" } else { "Installed" };
    for Package { name, source, version } in &installed.packages {
        let version = version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
        console::say(format_args!("{verb} {name}{version} from {source}"));
    }
    if installed.packages.is_empty() {
        console::say("The project lists no packages");
    }
    if installed.wrote_lock {
        console::say("Wrote package-lock.yml");
    }
    Ok(Status::Success)
}

pub fn clean(global: &Global) -> Result<Status> {
    let options = global.project_options(false);
    // A broken profile must not stop a clean, and lakes are known by their logs anyway.
    let target = Target::load(&options).ok().flatten();
    let lake = Path::new(global.lake(target.as_ref()));
    for Cleaned { path, holds_lake } in Workspace::find(&options)?.clean(lake)? {
        let path = path.display();
        console::report(if holds_lake { format!("kept the lake in {path}") } else { format!("removed {path}") });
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
    Error::project("incx has no `docs` command")
        .with_hint("`incx report` writes a page about the project, and `incx parse` a manifest for catalogues")
}
