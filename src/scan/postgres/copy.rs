//! The messages of a `copy ... to stdout`. The server sends one for each row, and the client library spends more on
//! handing each over than we do on decoding it. So they are read in place, many at a time.

use bytes::BytesMut;
use postgres_protocol::message::backend::{COPY_DATA_TAG, COPY_DONE_TAG, ERROR_RESPONSE_TAG, Header};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connect::Connection;
use super::decode::{Decoder, cut_short};
use super::socket::Socket;
use crate::{Error, Result};

const READ_BYTES: usize = 256 << 10;
/// A tag and a length.
const HEADER_BYTES: usize = 5;

pub struct CopyOut {
    socket: Socket,
    received: Vec<u8>,
    /// Where the next message starts in `received`.
    next: usize,
}

impl CopyOut {
    pub async fn start(connection: Connection, sql: &str) -> Result<Self> {
        let (mut socket, mut query) = (connection.into_socket().await, BytesMut::new());
        frontend::query(sql, &mut query).map_err(failure)?;
        socket.write_all(&query).await.map_err(failure)?;
        socket.flush().await.map_err(failure)?;
        Ok(Self { socket, received: Vec::new(), next: 0 })
    }

    /// Gives a decoder rows until it has a batch, or has them all.
    pub async fn fill(&mut self, decoder: &mut Decoder) -> Result<()> {
        while !decoder.is_full() {
            let rest = &self.received[self.next..];
            let header = Header::parse(rest).map_err(failure)?;
            let whole = header.and_then(|own| Some((own.tag(), rest.get(HEADER_BYTES..=own.len() as usize)?)));
            let Some((tag, body)) = whole else {
                self.receive().await?;
                continue;
            };
            self.next += HEADER_BYTES + body.len();
            match tag {
                COPY_DATA_TAG => decoder.push(body)?,
                COPY_DONE_TAG => return Err(cut_short()),
                ERROR_RESPONSE_TAG => {
                    let message = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"M"));
                    return Err(Error::storage(String::from_utf8_lossy(message.unwrap_or(body))));
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn receive(&mut self) -> Result<()> {
        self.received.drain(..std::mem::take(&mut self.next));
        self.received.reserve(READ_BYTES);
        match self.socket.read_buf(&mut self.received).await.map_err(failure)? {
            0 => Err(Error::storage("the server closed the connection")),
            _ => Ok(()),
        }
    }
}

fn failure(error: std::io::Error) -> Error {
    Error::storage(error.to_string())
}
