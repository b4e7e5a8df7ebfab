//! A port that lets in only peers that know the cluster's secret.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::serve::Listener;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::server::TlsStream;

use super::secret::Secret;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);

pub struct Gate {
    listener: TcpListener,
    secret: &'static Secret,
    /// They go on side by side, so that a silent peer holds up no other.
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Gate {
    pub fn new(listener: TcpListener, secret: &'static Secret) -> Self {
        Self { listener, secret, handshakes: JoinSet::new() }
    }

    /// Passes those peers on to a port of this machine, until the future is dropped.
    pub async fn lead_to(mut self, inner: SocketAddr) {
        let mut peers = JoinSet::new();
        loop {
            let (mut peer, _) = self.accept().await;
            peers.spawn(async move {
                let mut inner = TcpStream::connect(inner).await?;
                inner.set_nodelay(true)?;
                tokio::io::copy_bidirectional_with_sizes(&mut peer, &mut inner, 64 << 10, 64 << 10).await
            });
            while peers.try_join_next().is_some() {}
        }
    }
}

impl Listener for Gate {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (peer, address) = Listener::accept(&mut self.listener) => {
                    peer.set_nodelay(true).ok();
                    let handshake = tokio::time::timeout(HANDSHAKE_TIME, self.secret.acceptor.accept(peer));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, address)) });
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(admitted)) = ended {
                        return admitted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}
