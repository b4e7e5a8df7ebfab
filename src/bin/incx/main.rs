//! The command line: arguments in, text and an exit code out. All the work is the library's.

mod args;
mod bars;
mod build;
mod console;
mod generate;
mod inspect;
mod query;
mod rows;

use std::process::ExitCode;
use std::{io, thread};

use clap::Parser;
use incx::run::Command;
use incx::{ErrorKind, Result};

use self::args::{Cli, Verb};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Plans are walked recursively. Only the pages that are touched take memory.
const STACK_BYTES: usize = 64 << 20;

/// How a command ended, numbered as dbt's exit codes are.
#[derive(Clone, Copy)]
enum Status {
    Success = 0,
    Failure = 1,
    BadCall = 2,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let status = match thread::Builder::new().stack_size(STACK_BYTES).spawn(|| start(cli)).map(|main| main.join()) {
        Ok(Ok(Ok(status))) => status,
        Ok(Ok(Err(error))) | Err(error) => {
            console::error(&incx::Error::new(ErrorKind::Internal, format!("cannot start a thread: {error}")));
            Status::BadCall
        }
        Ok(Err(_already_printed_panic)) => Status::BadCall,
    };
    ExitCode::from(status as u8)
}

fn start(cli: Cli) -> io::Result<Status> {
    let runtime = tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_BYTES).enable_all().build()?;
    let status = runtime.block_on(dispatch(cli)).unwrap_or_else(|error| {
        console::error(&error);
        if error.kind() == ErrorKind::Project { Status::BadCall } else { Status::Failure }
    });
    Ok(status)
}

async fn dispatch(Cli { verb, global }: Cli) -> Result<Status> {
    match verb {
        Verb::Build(args) => build::run(Command::Build, args, &global).await,
        Verb::Run(args) => build::run(Command::Run, args, &global).await,
        Verb::Test(args) => build::run(Command::Test, args, &global).await,
        Verb::Seed(args) => build::run(Command::Seed, args, &global).await,
        Verb::Compile(args) => inspect::compile(&args, &global).await,
        Verb::Ls(args) => inspect::list(&args, &global),
        Verb::Query(args) => query::run(&args, &global).await,
        Verb::Generate(args) => generate::run(&args, global.quiet),
    }
}
