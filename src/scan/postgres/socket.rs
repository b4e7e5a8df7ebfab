//! A socket that both the client library and a [`CopyOut`](super::copy::CopyOut) can use, one after the other.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::tls::{ChannelBinding, TlsConnect, TlsStream};

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Duplex for S {}

pub struct Socket<S: ?Sized = dyn Duplex>(Arc<Mutex<S>>);

impl<S: Duplex> Socket<S> {
    pub fn new(stream: S) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    pub fn share(&self) -> Socket {
        Socket(self.0.clone())
    }
}

impl<S: Duplex + ?Sized> AsyncRead for Socket<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_read(context, into)
    }
}

impl<S: Duplex + ?Sized> AsyncWrite for Socket<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0.lock()).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.0.lock()).poll_shutdown(context)
    }
}

impl<S: Duplex + TlsStream> TlsStream for Socket<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.lock().channel_binding()
    }
}

/// What became of encryption on a socket.
pub enum Encryption {
    Unused,
    Failed,
    /// With the socket that encrypts.
    Used(Socket),
}

/// A TLS handshake that tells its outcome.
pub struct Handshake<'a, T>(pub T, pub &'a mut Encryption);

impl<'a, T, S> TlsConnect<S> for Handshake<'a, T>
where
    T: TlsConnect<S, Stream: Duplex, Future: Send + 'static>,
{
    type Stream = Socket<T::Stream>;
    type Error = T::Error;
    type Future = BoxFuture<'a, Result<Self::Stream, T::Error>>;

    fn connect(self, plain: S) -> Self::Future {
        let (handshake, outcome) = (self.0.connect(plain), self.1);
        *outcome = Encryption::Failed;
        Box::pin(async move {
            let encrypted = Socket::new(handshake.await?);
            *outcome = Encryption::Used(encrypted.share());
            Ok(encrypted)
        })
    }
}
