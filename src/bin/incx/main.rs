//! The command line: arguments in, text and an exit code out. All the work is the library's.

mod args;
mod bars;
mod build;
mod cluster;
mod console;
mod events;
mod export;
mod flags;
mod freshness;
mod generate;
mod inspect;
mod lateness;
mod load;
mod log;
mod plan;
mod query;
mod setup;
mod shell;
mod show;
mod undo;
mod upkeep;
mod verify;
mod warnings;
mod watch;

use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::Duration;
use std::{io, thread};

use clap::Parser;
use incx::run::{CancellationToken, Command};
use incx::{ErrorKind, Result};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use self::args::{Cli, Verb};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Plans are walked recursively. Only the pages that are touched take memory.
const STACK_BYTES: usize = 64 << 20;

/// How long interrupted work gets to report, and to remove its temporary files. The lake is safe without that.
const TIDY_UP: Duration = Duration::from_millis(500);

/// Ctrl-C and SIGTERM cancel it.
static INTERRUPT: LazyLock<CancellationToken> = LazyLock::new(CancellationToken::new);

/// How a command ended, numbered as dbt's exit codes are.
#[derive(Clone, Copy)]
enum Status {
    Success = 0,
    Failure = 1,
    BadCall = 2,
    /// What a shell reports for Ctrl-C.
    Interrupted = 130,
    /// And for SIGTERM.
    Terminated = 143,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    log::configure(cli.global.log.level(), cli.global.log.is_json());
    warnings::print_from_now_on();
    let status = supervise(cli).unwrap_or_else(|error| {
        console::error(&incx::Error::new(ErrorKind::Internal, format!("cannot start a thread: {error}")));
        Status::BadCall
    });
    ExitCode::from(status as u8)
}

/// Watches for signals on a thread that does no work, so that they are seen however busy the others are.
fn supervise(cli: Cli) -> io::Result<Status> {
    // The shell has its own use for Ctrl-C, and after SIGTERM an executor finishes its tasks.
    let is_shell = matches!(&cli.verb, Verb::Query(args) if args.is_interactive());
    let is_executor = matches!(cli.verb, Verb::Cluster(cluster::ClusterVerb::Executor(_)));
    let is_server = matches!(cli.verb, Verb::Cluster(_));
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminate, (finish, mut finished)) = (signal(SignalKind::terminate())?, oneshot::channel());
        thread::Builder::new().stack_size(STACK_BYTES).spawn(|| finish.send(work(cli)))?;
        let status = tokio::select! {
            // A panic has been printed already.
            status = &mut finished => return status.unwrap_or(Ok(Status::BadCall)),
            Ok(()) = tokio::signal::ctrl_c(), if !is_shell => Status::Interrupted,
            Some(()) = terminate.recv(), if !is_executor => Status::Terminated,
        };
        INTERRUPT.cancel();
        tokio::time::timeout(TIDY_UP, finished).await.ok();
        if !is_server {
            console::say("interrupted: each table is at its old version or its new one");
        }
        Ok(status)
    })
}

fn work(cli: Cli) -> io::Result<Status> {
    let runtime = Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    // A run stops by itself, and says what it did. Other work is just dropped.
    let is_run = matches!(
        cli.verb,
        Verb::Build(_) | Verb::Run(_) | Verb::Test(_) | Verb::Seed(_) | Verb::Snapshot(_) | Verb::Retry
    );
    let outcome = runtime.block_on(async {
        tokio::select! {
            outcome = dispatch(cli) => outcome,
            () = INTERRUPT.cancelled(), if !is_run => Ok(Status::Interrupted),
        }
    });
    Ok(outcome.unwrap_or_else(|error| {
        console::error(&error);
        if error.kind() == ErrorKind::Project { Status::BadCall } else { Status::Failure }
    }))
}

async fn dispatch(Cli { verb, global }: Cli) -> Result<Status> {
    match verb {
        Verb::Build(args) => build::run(Command::Build, args, &global).await,
        Verb::Run(args) => build::run(Command::Run, args, &global).await,
        Verb::Test(args) => build::run(Command::Test, args, &global).await,
        Verb::Seed(args) => build::run(Command::Seed, args, &global).await,
        Verb::Snapshot(args) => build::run(Command::Snapshot, args, &global).await,
        Verb::Plan(args) => plan::plan(&args, &global).await,
        Verb::Advise(args) => plan::advise(&args, &global).await,
        Verb::Retry => build::retry(&global).await,
        Verb::RunOperation(args) => build::operation(&args, &global).await,
        Verb::Init(args) => setup::init(&args, &global),
        Verb::Debug(args) => setup::debug(&args, &global).await,
        Verb::Deps(args) => setup::deps(&args, &global).await,
        Verb::Clean => setup::clean(&global),
        Verb::Completions(args) => setup::completions(&args),
        Verb::Docs(_) => Err(setup::refuse_docs()),
        Verb::Parse => inspect::parse(&global),
        Verb::Show(args) => show::show(&args, &global).await,
        Verb::Compile(args) => show::compile(&args, &global).await,
        Verb::Report(args) => plan::report(args, &global).await,
        Verb::Ls(args) => inspect::list(&args, &global),
        Verb::Query(args) => query::run(&args, &global).await,
        Verb::Source(verb) => freshness::run(&verb, &global).await,
        Verb::Load(args) => load::run(args, &global).await,
        Verb::Export(args) => export::run(args, &global).await,
        Verb::Verify(args) => verify::run(&args, &global).await,
        Verb::Lateness(args) => lateness::run(&args, &global).await,
        Verb::History(args) => undo::history(&args, &global).await,
        Verb::Restore(args) => undo::restore(&args, &global).await,
        Verb::Clone(args) => undo::clone(&args, &global).await,
        Verb::Optimize(args) => upkeep::optimize(&args, &global).await,
        Verb::Vacuum(args) => upkeep::vacuum(&args, &global).await,
        Verb::Check(args) => upkeep::check(&args, &global).await,
        Verb::Cluster(verb) => cluster::serve(verb, &global).await,
        Verb::Generate(args) => generate::run(&args),
    }
}
