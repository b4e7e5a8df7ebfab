//! Connections to one server.

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use super::settings::Settings;
use super::socket::{Encryption, Handshake, Socket};
use super::tls;
use crate::{Error, Result};
use incx_storage::store::with_causes;

/// The settings that the client takes as they are, each with our default. A server that vanishes is noticed in a minute.
const PASSED_ON: [(&str, Option<&str>); 15] = [
    ("host", None),
    ("hostaddr", None),
    ("port", None),
    ("dbname", None),
    ("user", None),
    ("password", None),
    ("options", None),
    ("target_session_attrs", None),
    ("channel_binding", None),
    ("sslnegotiation", None),
    ("application_name", Some("incx")),
    ("connect_timeout", Some("30")),
    ("keepalives", None),
    ("keepalives_idle", Some("30")),
    ("keepalives_interval", Some("10")),
];

pub struct Server {
    config: Config,
    addresses: Vec<Address>,
    modes: Vec<SslMode>,
    tls: MakeRustlsConnect,
}

type Plain = Either<TcpStream, UnixStream>;

/// One of the places where the server may be.
struct Address {
    host: Host,
    /// What its certificate must say.
    name: String,
    port: u16,
}

/// Dropping it closes the socket, which ends its transaction.
pub struct Connection {
    pub client: Client,
    socket: Socket,
    driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

struct Refusal {
    cause: String,
    /// Whether a handshake or a rule in `pg_hba.conf` was the cause, so that the other mode may help.
    is_of_mode: bool,
}

impl Server {
    pub fn new(settings: &Settings) -> Result<Self> {
        let pairs = PASSED_ON.iter().filter_map(|(name, default)| Some((*name, settings.get(name).or(*default)?)));
        let pairs = pairs.chain([("keepalives_retries", settings.get("keepalives_count").unwrap_or("3"))]);
        let quoted =
            |(name, value): (&str, &str)| format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"));
        let config = pairs.map(quoted).collect::<String>().parse::<Config>();
        let config = config.map_err(|error| Error::project(with_causes(&error)))?;
        let (modes, tls) = tls::configure(settings)?;
        Ok(Self { addresses: addresses(&config)?, config, modes, tls: MakeRustlsConnect::new(tls) })
    }

    pub async fn connect(&self) -> Result<Connection> {
        let (mut causes, limit) = (Vec::new(), self.config.get_connect_timeout().map_or(Duration::MAX, |own| *own));
        for address in &self.addresses {
            // libpq never encrypts a socket of this machine.
            let modes = if matches!(address.host, Host::Unix(_)) { &[SslMode::Disable][..] } else { &self.modes };
            let mut first = None;
            for mode in modes {
                let refusal = match tokio::time::timeout(limit, self.attempt(address, *mode)).await {
                    Ok(Ok(connection)) => return Ok(connection),
                    Ok(Err(refusal)) => refusal,
                    Err(_) => Refusal::plain("the server did not answer in time"),
                };
                first.get_or_insert(refusal.cause);
                if !refusal.is_of_mode {
                    break;
                }
            }
            causes.extend(first);
        }
        Err(Error::storage(causes.join("; ")).with_hint("check its `path` in the profile, and the PG* variables"))
    }

    async fn attempt(&self, address: &Address, mode: SslMode) -> Result<Connection, Refusal> {
        let plain = self.open(address).await.map(Socket::new);
        let plain = plain.map_err(|error| Refusal::plain(format!("error connecting to server: {error}")))?;
        let Ok(tls) = MakeTlsConnect::<Socket<Plain>>::make_tls_connect(&mut self.tls.clone(), &address.name);
        let (mut config, mut encryption) = (self.config.clone(), Encryption::Unused);
        let unencrypted = plain.share();
        let begun = config.ssl_mode(mode).connect_raw(plain, Handshake(tls, &mut encryption)).await;
        let (client, driver) = begun.map_err(|error| Refusal {
            cause: cause(&error),
            is_of_mode: matches!(encryption, Encryption::Failed)
                || error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION),
        })?;
        let socket = if let Encryption::Used(encrypted) = encryption { encrypted } else { unencrypted };
        let connection = Connection { client, socket, driver: AbortOnDropHandle::new(tokio::spawn(driver)) };
        let wanted = match self.config.get_target_session_attrs() {
            TargetSessionAttrs::ReadWrite => "off",
            TargetSessionAttrs::ReadOnly => "on",
            _ => return Ok(connection),
        };
        match connection.client.query_typed_one("show transaction_read_only", &[]).await {
            Ok(row) if row.try_get::<_, &str>(0).is_ok_and(|found| found == wanted) => Ok(connection),
            Ok(_) => Err(Refusal::plain("the server is not as `target_session_attrs` asks")),
            Err(error) => Err(Refusal::plain(cause(&error))),
        }
    }

    async fn open(&self, Address { host, port, .. }: &Address) -> io::Result<Plain> {
        let stream = match host {
            Host::Tcp(host) => TcpStream::connect((host.as_str(), *port)).await?,
            Host::Unix(folder) => {
                return UnixStream::connect(folder.join(format!(".s.PGSQL.{port}"))).await.map(Either::Right);
            }
        };
        stream.set_nodelay(true)?;
        if self.config.get_keepalives() {
            let probes = TcpKeepalive::new().with_time(self.config.get_keepalives_idle());
            let probes = self.config.get_keepalives_interval().into_iter().fold(probes, TcpKeepalive::with_interval);
            let probes = self.config.get_keepalives_retries().into_iter().fold(probes, TcpKeepalive::with_retries);
            SockRef::from(&stream).set_tcp_keepalive(&probes)?;
        }
        Ok(Either::Left(stream))
    }
}

impl Connection {
    /// Takes the socket from the client, which must have had all its answers. The transaction goes on.
    pub async fn into_socket(self) -> Socket {
        self.driver.abort();
        drop(self.driver.await);
        self.socket
    }
}

impl Refusal {
    fn plain(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), is_of_mode: false }
    }
}

fn addresses(config: &Config) -> Result<Vec<Address>> {
    let (hosts, numbers, ports) = (config.get_hosts(), config.get_hostaddrs(), config.get_ports());
    let count = hosts.len().max(numbers.len());
    if [hosts.len(), numbers.len()].iter().any(|own| ![0, count].contains(own)) || ![0, 1, count].contains(&ports.len())
    {
        return Err(Error::project("`host`, `hostaddr` and `port` list different numbers of servers"));
    }
    let address = |at: usize| {
        let host = numbers.get(at).map_or_else(|| hosts[at].clone(), |own| Host::Tcp(own.to_string()));
        let name = match (hosts.get(at), &host) {
            (Some(Host::Tcp(name)), _) | (_, Host::Tcp(name)) => name.clone(),
            _ => String::new(),
        };
        Address { host, name, port: *ports.get(at).or(ports.first()).unwrap_or(&5432) }
    };
    Ok((0..count).map(address).collect())
}

pub fn cause(error: &tokio_postgres::Error) -> String {
    error.as_db_error().map_or_else(|| with_causes(error), |error| error.message().to_owned())
}
