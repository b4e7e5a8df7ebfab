//! Reads give exactly the bytes asked for, or fail.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;

use bytes::{Buf, Bytes};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, OBJECT_STORE_COALESCE_DEFAULT, ObjectStoreExt, coalesce_ranges};
use tokio::sync::mpsc;

use super::backend::Request;
use super::failure::is_absent;
use super::{Listed, Place};
use crate::{Error, Result};

/// One connection to S3 is slower than the network, so a long range is fetched in pieces, several at once.
const PIECE_BYTES: u64 = 8 << 20;
const PIECES_AT_ONCE: usize = 4;

impl Place {
    pub async fn get(&self) -> Result<Bytes> {
        self.get_if_exists().await?.ok_or_else(|| self.missing())
    }

    /// The whole file, from the store itself and never from the cache.
    pub async fn get_if_exists(&self) -> Result<Option<Bytes>> {
        match self.store.call(Request::Read, async { self.store.files.get(&self.path).await?.bytes().await }).await {
            Ok(bytes) => Ok(Some(bytes)),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(self.failed("read", &error)),
        }
    }

    pub async fn exists(&self) -> Result<bool> {
        Ok(self.size().await?.is_some())
    }

    /// `None` if there is no such file.
    pub async fn size(&self) -> Result<Option<u64>> {
        match self.store.call(Request::Read, self.store.files.head(&self.path)).await {
            Err(error) if is_absent(&error) => Ok(None),
            found => found.map(|file| Some(file.size)).map_err(|error| self.failed("read", &error)),
        }
    }

    /// Exactly these bytes of a file that never changes.
    pub async fn get_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match &self.checksums {
            Some(checksums) => self.get_checked(checksums, ranges).boxed().await,
            None => self.get_unchecked(ranges).await,
        }
    }

    pub(super) async fn get_unchecked(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        if self.is_remote() {
            return self.get_remote_ranges(ranges).boxed().await;
        }
        let parts = self.store.files.get_ranges(&self.path, ranges).await.map_err(|error| self.unreadable(&error))?;
        parts.into_iter().zip(ranges).map(|(part, range)| self.whole(part, range)).collect()
    }

    pub async fn get_range(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.get_ranges(&[range]).await?.pop().unwrap_or_default())
    }

    async fn get_remote_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let cached = self.cached();
        let found = match &cached {
            Some(cached) => cached.read(ranges.to_vec()).await?,
            None => vec![None; ranges.len()],
        };
        let fetch = |range: Range<u64>| async {
            let (start, pieces) = (range.start, self.pieces(range).try_collect::<Vec<_>>().await?);
            let bytes = if let [only] = &pieces[..] { only.clone() } else { pieces.concat().into() };
            if let Some(cached) = &cached {
                cached.keep(start, bytes.clone().into()).await;
            }
            Ok::<_, Error>(bytes)
        };
        let wanted = ranges.iter().zip(&found).filter(|(_, found)| found.is_none());
        let wanted: Vec<_> = wanted.map(|(range, _)| range.clone()).collect();
        let mut fetched = coalesce_ranges(&wanted, fetch, OBJECT_STORE_COALESCE_DEFAULT).await?.into_iter();
        Ok(found.into_iter().filter_map(|found| found.or_else(|| fetched.next())).collect())
    }

    /// A range of the file, from the store itself and never from the cache.
    pub fn pieces(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        let (place, end) = (self.clone(), range.end);
        let starts = stream::iter(range.step_by(PIECE_BYTES as usize));
        let fetches = starts.map(move |start| place.clone().piece(start..end.min(start + PIECE_BYTES)));
        fetches.buffered(PIECES_AT_ONCE).boxed()
    }

    async fn piece(self, range: Range<u64>) -> Result<Bytes> {
        let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(self.e_tag.as_deref().cloned());
        let get = async { self.store.files.get_opts(&self.path, options).await?.bytes().await };
        let bytes = self.store.call(Request::Read, get).await.map_err(|error| self.unreadable(&error))?;
        self.whole(bytes, &range)
    }

    fn whole(&self, bytes: Bytes, range: &Range<u64>) -> Result<Bytes> {
        if bytes.len() as u64 == range.end - range.start { Ok(bytes) } else { Err(self.truncated()) }
    }
}

impl Listed {
    /// The file from its start, for a thread of the runtime that may block. Its errors may wrap an [`Error`].
    pub fn reader(&self) -> Result<Box<dyn Read + Send>> {
        if !self.place.is_remote() {
            return Ok(Box::new(File::open(self.place.on_disk()?).map_err(|error| self.place.failed("read", &error))?));
        }
        let (mut pieces, (sender, receiver)) = (self.place.pieces(0..self.size), mpsc::channel(1));
        tokio::spawn(async move {
            while let Some(piece) = pieces.next().await
                && sender.send(piece).await.is_ok()
            {}
        });
        Ok(Box::new(Download { pieces: receiver, current: Bytes::new(), bytes_left: self.size }))
    }
}

struct Download {
    pieces: mpsc::Receiver<Result<Bytes>>,
    current: Bytes,
    bytes_left: u64,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.current.is_empty() && self.bytes_left > 0 {
            let next = self.pieces.blocking_recv().unwrap_or_else(|| Err(Error::storage("the download stopped")));
            self.current = next.map_err(io::Error::other)?;
            self.bytes_left -= self.current.len() as u64;
        }
        (&mut self.current).reader().read(buffer)
    }
}
