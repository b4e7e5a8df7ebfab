//! `cluster scheduler`, `cluster executor`, and what `--cluster` does. The doc comments here are the text of `--help`.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use incx::{Engine, Result, Tuning};

use crate::Status;
use crate::args::Global;

#[derive(Subcommand)]
pub enum ClusterVerb {
    /// Hand the tasks of builds to executors
    #[command(after_help = "Example:\n  incx cluster scheduler --port 50050")]
    Scheduler(SchedulerArgs),
    /// Scan, compute and write for a scheduler, with this process's own credentials
    #[command(after_help = "Example:\n  incx cluster executor --scheduler 127.0.0.1:50050")]
    Executor(ExecutorArgs),
}

#[derive(Args)]
pub struct SchedulerArgs {
    /// The port for callers and executors; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = 50050)]
    port: u16,
    /// The address to listen on. Beyond loopback, every process needs the same INCX_CLUSTER_SECRET
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The silence after which an executor's tasks go to others
    #[arg(long, value_name = "PERIOD", default_value = "15s", value_parser = Tuning::parse_period)]
    executor_timeout: Duration,
}

#[derive(Args)]
pub struct ExecutorArgs {
    /// The scheduler to work for
    #[arg(long, value_name = "HOST:PORT")]
    scheduler: String,
    /// The address to listen on. Beyond loopback, every process needs the same INCX_CLUSTER_SECRET
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The host by which the scheduler and other executors reach this one [default: the address that they see]
    #[arg(long, value_name = "HOST")]
    advertise: Option<String>,
    /// The port for tasks [default: a free one]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// The port for shuffled rows [default: a free one]
    #[arg(long, value_name = "N")]
    shuffle_port: Option<u16>,
    /// How many tasks run at once [default: one for each core]
    #[arg(long, value_name = "N")]
    tasks: Option<NonZeroUsize>,
    /// Where shuffled rows are kept [default: the temporary folder]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
}

#[cfg(feature = "cluster")]
pub async fn attach(engine: Engine, scheduler: &str) -> Result<Engine> {
    engine.with_cluster(scheduler).await
}

#[cfg(feature = "cluster")]
pub async fn serve(verb: ClusterVerb, global: &Global) -> Result<Status> {
    use incx::cluster::{BUILD, Executor, Scheduler};

    let shown = if crate::log::is_quiet() { "error" } else { "warn,incx=info" };
    env_logger::Builder::from_env(env_logger::Env::new().filter_or("INCX_LOG", shown)).format_target(false).init();
    match verb {
        ClusterVerb::Scheduler(SchedulerArgs { port, bind, executor_timeout }) => {
            let scheduler = Scheduler { address: (bind, port).into(), executor_timeout };
            scheduler.serve(|address| ::log::info!("scheduler {BUILD} is listening on {address}")).await?;
        }
        ClusterVerb::Executor(ExecutorArgs { scheduler, bind, advertise, port, shuffle_port, tasks, work_dir }) => {
            let (ports, tasks) = ((port.unwrap_or(0), shuffle_port.unwrap_or(0)), tasks.map(usize::from));
            let memory_limit = global.tuning().memory_limit;
            let executor =
                Executor { bind, ports, advertise, tasks, memory_limit, work_dir, ..Executor::new(scheduler) };
            executor.serve().await?;
        }
    }
    Ok(Status::Success)
}

#[cfg(not(feature = "cluster"))]
pub async fn attach(_: Engine, _: &str) -> Result<Engine> {
    Err(absent())
}

#[cfg(not(feature = "cluster"))]
pub async fn serve(_: ClusterVerb, _: &Global) -> Result<Status> {
    Err(absent())
}

#[cfg(not(feature = "cluster"))]
fn absent() -> incx::Error {
    incx::Error::project("this incx was built without the `cluster` feature")
        .with_hint("install it with `cargo install --locked --path . --features cluster`")
}
