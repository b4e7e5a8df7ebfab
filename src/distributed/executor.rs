//! Ballista's executor, able to run fragments.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::metrics::ExecutorMetricCollectionPolicy;
use tokio::task::JoinSet;
use tokio::time::sleep;
use uuid::Uuid;

use super::client::Client;
use super::fragment::FragmentCodec;
use super::gate::Gate;
use super::lost_tasks::Busy;
use super::protocol::{MAX_MESSAGE_BYTES, Status};
use super::secret::{Secret, endpoint};
use super::stage::StageEngine;
use super::task::Host;
use crate::write::Resources;
use crate::{Access, Error, Result, Tuning};
use incx_storage::store::{Janitor, Place};

/// How long an executor waits for a scheduler that may be starting too.
const PATIENCE: Duration = Duration::from_secs(10);

/// A process that scans, computes and writes for a cluster. Beyond loopback, it needs `INCX_CLUSTER_SECRET`.
#[derive(Clone)]
pub struct Executor {
    /// The scheduler's `host:port`.
    pub scheduler: String,
    /// Where the executor listens. The default is loopback.
    pub bind: IpAddr,
    /// The executor's ports for tasks and for shuffled rows. The default, 0, picks a free one.
    pub ports: (u16, u16),
    /// The host by which other processes reach the executor. The default is `bind` or, if that is every address, the
    /// one that the scheduler sees.
    pub advertise: Option<String>,
    /// How many tasks the executor runs at once. The default is one for each core.
    pub tasks: Option<usize>,
    /// The bytes that those tasks share. The default is 60% of the machine's or the container's memory.
    pub memory_limit: Option<usize>,
    /// Where the executor makes a folder for shuffled rows. The default is the system's temporary folder.
    pub work_dir: Option<PathBuf>,
    /// How the executor reaches S3. No setting or credential ever comes with a task.
    pub access: Access,
}

impl Executor {
    /// An executor with the default settings.
    pub fn new(scheduler: impl Into<String>) -> Self {
        Self {
            scheduler: scheduler.into(),
            bind: Ipv4Addr::LOCALHOST.into(),
            ports: (0, 0),
            advertise: None,
            tasks: None,
            memory_limit: None,
            work_dir: None,
            access: Access::default(),
        }
    }

    /// Serves until the process is told to end, or loses its scheduler, which is an error.
    pub async fn serve(self) -> Result<()> {
        let (secret, client) = (Secret::for_listening(self.bind)?, Client::new(&self.scheduler)?);
        let status = client.greet(PATIENCE).await?;
        let parent = self.work_dir.clone().unwrap_or_else(std::env::temp_dir);
        let work_dir = tempfile::TempDir::with_prefix_in("incx-executor-", &parent).map_err(|error| {
            Error::project(format!("cannot make a folder in `{}`: {error}", parent.display()))
                .with_hint("choose another `--work-dir`")
        })?;
        let (busy, _janitor, mut gates) = (Arc::<Busy>::default(), Janitor::of(work_dir.path()), JoinSet::new());
        let ports = self.open_ports(secret, &mut gates)?;
        let config = ExecutorProcessConfig {
            work_dir: Some(work_dir.path().display().to_string()),
            override_execution_engine: Some(Arc::new(StageEngine::new(busy.clone()))),
            ..self.config(&client, &status, ports)?
        };
        let (health, id, tasks) = (config.health.clone(), config.executor_id.clone(), config.vcores);
        let heartbeat = Duration::from_secs(config.executor_heartbeat_interval_seconds);
        let announce = async {
            while !health.is_ready() {
                sleep(Duration::from_millis(10)).await;
            }
            log::info!("executor {id} joined the scheduler at {}, for {tasks} task(s) at once", client.address);
            loop {
                sleep(heartbeat).await;
                // It is for Ballista's heartbeats to notice a lost scheduler.
                client.name(&busy.jobs()).await.ok();
            }
        };
        let served = tokio::select! {
            served = start_executor_process(Arc::new(config)) => served,
            never = announce => never,
        };
        served.map_err(|error| {
            Error::storage(format!("cannot join the scheduler at {}: {error}", client.address))
                .with_hint("the scheduler must be able to reach this executor: check `--bind` and `--advertise`")
        })?;
        match health.is_ready() {
            true => Ok(()),
            false => Err(Error::storage(format!("lost touch with the scheduler at {}", client.address))),
        }
    }

    /// The address and the two ports that Ballista is to listen on. Its servers cannot be given TLS, so with a secret they
    /// stay on loopback, and gates with the same port numbers stand in their place.
    fn open_ports(&self, secret: Option<&'static Secret>, gates: &mut JoinSet<()>) -> Result<(IpAddr, [u16; 2])> {
        let outer = if secret.is_some() { self.one_address()? } else { self.bind };
        // Both ports are held at once, so that they differ.
        let held = [reserve(outer, self.ports.0)?, reserve(outer, self.ports.1)?];
        let ports = [held[0].1, held[1].1];
        let Some(secret) = secret else { return Ok((outer, ports)) };
        let loopbacks: [IpAddr; 3] =
            [Ipv4Addr::new(127, 0, 0, 2).into(), Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let inner = loopbacks.into_iter().find(|inner| ports.iter().all(|port| reserve(*inner, *port).is_ok()));
        let inner = inner.ok_or_else(|| Error::project(format!("the ports {ports:?} are not free on loopback")))?;
        for (socket, port) in held {
            let listener = socket.set_nonblocking(true).and_then(|()| tokio::net::TcpListener::from_std(socket));
            let listener =
                listener.map_err(|error| Error::storage(format!("cannot listen on port {port}: {error}")))?;
            gates.spawn(Gate::new(listener, secret).lead_to((inner, port).into()));
        }
        Ok((inner, ports))
    }

    /// `bind`, unless that is every address, which would leave none on loopback. Then it is the one that others use.
    fn one_address(&self) -> Result<IpAddr> {
        if !self.bind.is_unspecified() {
            return Ok(self.bind);
        }
        let advertised =
            self.advertise.iter().filter_map(|host| (host.trim_matches(['[', ']']), 0).to_socket_addrs().ok());
        if let Some(own) = advertised.flatten().find(|address| TcpListener::bind(address).is_ok()) {
            return Ok(own.ip());
        }
        // Connecting a datagram socket sends nothing, and chooses the route.
        let routed =
            UdpSocket::bind((self.bind, 0)).and_then(|socket| socket.connect(&self.scheduler).and(socket.local_addr()));
        routed.map(|address| address.ip()).map_err(|error| {
            Error::project(format!("cannot tell which address to listen on: {error}"))
                .with_hint("name one with `--bind`")
        })
    }

    fn config(
        self,
        client: &Client,
        status: &Status,
        (host_address, ports): (IpAddr, [u16; 2]),
    ) -> Result<ExecutorProcessConfig> {
        let machine = Resources::new(Tuning { memory_limit: self.memory_limit, ..Tuning::default() });
        let tasks = self.tasks.unwrap_or(machine.cores).max(1);
        let id = Uuid::new_v4().simple().to_string()[..12].to_owned();
        let host = Host {
            id: id.clone(),
            store: Place::lake("/", self.access)?,
            task_cores: (machine.cores / tasks).max(1),
            task_memory: machine.memory_limit / tasks,
        };
        let in_url = |address: IpAddr| if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
        let scheduler = client.address.clone();
        Ok(ExecutorProcessConfig {
            executor_id: id,
            external_host: self.advertise.or_else(|| (!self.bind.is_unspecified()).then(|| in_url(self.bind))),
            bind_host: in_url(host_address),
            grpc_port: ports[0],
            port: ports[1],
            scheduler_host: client.url.host_str().unwrap_or_default().to_owned(),
            scheduler_port: client.url.port_or_known_default().unwrap_or_default(),
            // Tasks name the scheduler as it knows itself, which need not be how we reach it.
            override_create_grpc_client_endpoint: Some(Arc::new(move |_| endpoint(&scheduler, None))),
            vcores: tasks,
            // Ballista's pool serves only its shuffles.
            memory_pool_size: Some((machine.memory_limit / 6).max(tasks << 24) as u64),
            executor_heartbeat_interval_seconds: (status.executor_timeout / 5).max(1),
            metric_collection_policy: ExecutorMetricCollectionPolicy::Off,
            grpc_max_decoding_message_size: MAX_MESSAGE_BYTES as u32,
            grpc_max_encoding_message_size: MAX_MESSAGE_BYTES as u32,
            override_physical_codec: Some(Arc::new(FragmentCodec::on(host))),
            ..ExecutorProcessConfig::default()
        })
    }
}

/// A port that is free. Ballista binds it again, since it cannot be given a socket.
fn reserve(host: IpAddr, port: u16) -> Result<(TcpListener, u16)> {
    let address = SocketAddr::new(host, port);
    let reserved = TcpListener::bind(address).and_then(|socket| Ok((socket.local_addr()?.port(), socket)));
    reserved.map(|(port, socket)| (socket, port)).map_err(|error| {
        Error::project(format!("cannot listen on {address}: {error}"))
            .with_hint("choose another port, or another `--bind`")
    })
}
