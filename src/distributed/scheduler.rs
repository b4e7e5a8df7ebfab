//! Ballista's scheduler, with the routes that incx adds. It needs no access to the lake.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use ballista_core::JobId;
use ballista_core::serde::protobuf::scheduler_grpc_server::SchedulerGrpcServer;
use ballista_core::serde::{BallistaCodec, BallistaLogicalExtensionCodec};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::{SchedulerConfig, TaskDistributionPolicy};
use ballista_scheduler::metrics::default_metrics_collector;
use ballista_scheduler::scheduler_server::SchedulerServer;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use futures::stream;
use tokio::net::TcpListener;
use tokio::sync::{broadcast, mpsc};

use super::BUILD;
use super::fragment::FragmentCodec;
use super::gate::Gate;
use super::protocol::{BUILD_HEADER, BUSY, JOBS, MAX_MESSAGE_BYTES, STATUS, Status, Update, check_build};
use super::retries::Launcher;
use super::scheduled_job::{Ballista, ScheduledJob};
use super::secret::{Secret, endpoint};
use super::slots::FreeSlots;
use crate::wire::to_json;
use crate::{Error, Result};

/// How long an ended job's state and results are kept. Its caller has them at once.
const KEEP_SECONDS: u64 = 60;

/// The process that hands a cluster's tasks to its executors. Beyond loopback, it needs `INCX_CLUSTER_SECRET`.
#[derive(Clone, Debug)]
pub struct Scheduler {
    /// Where the scheduler listens. The default is port 50050 on loopback, and port 0 picks a free one.
    pub address: SocketAddr,
    /// The silence after which an executor counts as lost. The default is 15 seconds, and the least is 3.
    pub executor_timeout: Duration,
}

impl Default for Scheduler {
    fn default() -> Self {
        Self { address: (IpAddr::V4(Ipv4Addr::LOCALHOST), 50050).into(), executor_timeout: Duration::from_secs(15) }
    }
}

impl Scheduler {
    /// Serves until the future is dropped. `listening` is told the address once callers can connect.
    pub async fn serve(self, listening: impl FnOnce(SocketAddr)) -> Result<()> {
        let cannot_listen = |error| {
            Error::project(format!("cannot listen on {}: {error}", self.address))
                .with_hint("choose another `--port` or `--bind`")
        };
        let secret = Secret::for_listening(self.address.ip())?;
        let listener = TcpListener::bind(self.address).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let cluster = BallistaCluster::new_from_config(&SchedulerConfig::default()).await.map_err(failed)?;
        let server = start_ballista(&cluster, self.config(&cluster)).await.map_err(failed)?;
        let own_service = SchedulerGrpcServer::new(server.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let routes = Router::new()
            .route(STATUS, get(status))
            .route(BUSY, post(busy))
            .route(JOBS, post(submit).layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES)))
            .with_state(Arc::new(Ballista { server, cluster, named: broadcast::Sender::new(4096) }))
            .merge(tonic::service::Routes::new(own_service).into_axum_router());
        listening(address);
        let routes = routes.into_make_service_with_connect_info::<SocketAddr>();
        // axum tells routes a peer's address only through its own listeners, of which `tap_io` makes one.
        let served = match secret {
            Some(secret) => axum::serve(Gate::new(listener, secret).tap_io(|_| {}), routes).await,
            None => axum::serve(listener.tap_io(|peer| drop(peer.set_nodelay(true))), routes).await,
        };
        served.map_err(failed)
    }

    fn config(&self, cluster: &BallistaCluster) -> SchedulerConfig {
        let (timeout, max_bytes) = (self.executor_timeout.as_secs().max(3), MAX_MESSAGE_BYTES as u32);
        SchedulerConfig {
            task_distribution: TaskDistributionPolicy::Custom(Arc::new(FreeSlots(cluster.cluster_state()))),
            finished_job_data_clean_up_interval_seconds: KEEP_SECONDS,
            finished_job_state_clean_up_interval_seconds: KEEP_SECONDS,
            grpc_client_max_message_size: max_bytes,
            executor_timeout_seconds: timeout,
            expire_dead_executor_interval_seconds: 1,
            no_executors_grace_period_seconds: 2 * timeout,
            override_create_grpc_client_endpoint: Some(Arc::new(|plain| match Secret::of_process()? {
                Some(_) => endpoint(plain.uri().authority().map_or("", |at| at.as_str()), Some(&Default::default())),
                None => Ok(plain),
            })),
            ..SchedulerConfig::default()
        }
    }
}

async fn start_ballista(
    cluster: &BallistaCluster,
    config: SchedulerConfig,
) -> ballista_core::error::Result<SchedulerServer<LogicalPlanNode, PhysicalPlanNode>> {
    let codec =
        BallistaCodec::new(Arc::new(BallistaLogicalExtensionCodec::default()), Arc::new(FragmentCodec::default()));
    let (launcher, metrics, name) =
        (Arc::new(Launcher::default()), default_metrics_collector()?, config.scheduler_endpoint());
    let mut server =
        SchedulerServer::new_with_task_launcher(name, cluster.clone(), codec, config.into(), metrics, launcher.clone());
    launcher.0.get_or_init(|| server.state.task_manager.clone());
    server.init().await?;
    Ok(server)
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::storage(format!("the scheduler failed: {error}"))
}

async fn status(State(ballista): State<Arc<Ballista>>) -> Json<Status> {
    let executors = ballista.cluster.cluster_state().registered_executor_metadata().await;
    Json(Status {
        build: BUILD.to_owned(),
        executors: executors.len(),
        cores: executors.iter().map(|executor| executor.specification.vcores as usize).sum(),
        executor_timeout: ballista.server.state.config.executor_timeout_seconds,
    })
}

async fn busy(State(ballista): State<Arc<Ballista>>, Json(jobs): Json<Vec<JobId>>) {
    for job in jobs {
        ballista.named.send(job).ok();
    }
}

async fn submit(State(ballista): State<Arc<Ballista>>, headers: HeaderMap, plan: Bytes) -> Body {
    let (caller, mut updates) = mpsc::channel::<Update>(64);
    tokio::spawn(async move {
        let build = headers.get(BUILD_HEADER).and_then(|build| build.to_str().ok()).unwrap_or_default();
        let ended = async {
            check_build("the caller", build)?;
            ScheduledJob::submit(&ballista, &plan).await?.follow(&caller).await
        };
        caller.send(ended.await.unwrap_or_else(|error| Update::Failed(error.into()))).await.ok();
    });
    let line = |update: Update| to_json(&update).map(|json| json + "\n");
    Body::from_stream(stream::poll_fn(move |context| updates.poll_recv(context).map(|update| update.map(line))))
}
