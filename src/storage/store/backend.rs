//! What the places of one lake and its sources share: settings, a client for each bucket, and a tally of requests.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use super::bucket;
use super::cache::Cache;
use crate::Result;

/// Each request in flight holds a socket, and many systems allow a process only 256 open files.
const MAX_IN_FLIGHT: usize = 64;

/// How an engine reaches buckets and attached databases. By default, the process's environment says.
#[derive(Clone, Default)]
pub struct Access {
    /// Variables to use instead of the process's.
    pub env: Option<HashMap<String, String>>,
    /// A store that stands for every bucket. It must support `PutMode::Create`.
    pub store: Option<Arc<dyn ObjectStore>>,
}

/// Calls to buckets, by kind. A retry, and a further page of a listing, are not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// Reads of an object, or of a range of one.
    pub reads: u64,
    /// Writes of an object, and each step of a multipart upload.
    pub writes: u64,
    /// Listings.
    pub lists: u64,
    /// Deletions.
    pub deletes: u64,
}

#[derive(Clone, Copy)]
pub enum Request {
    Read,
    Write,
    List,
    Delete,
}

pub struct Shared {
    access: Access,
    clients: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
    pub requests: Mutex<Requests>,
    in_flight: Semaphore,
}

impl Shared {
    pub fn new(access: Access) -> Self {
        let (clients, requests) = Default::default();
        Self { access, clients, requests, in_flight: Semaphore::new(MAX_IN_FLIGHT) }
    }

    /// The variables that are set. An empty one is not.
    pub fn env(&self) -> HashMap<String, String> {
        let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let mut env = self.access.env.clone().unwrap_or_else(|| own.collect());
        env.retain(|_, value| !value.is_empty());
        env
    }

    fn client(&self, bucket: &str) -> Result<Arc<dyn ObjectStore>> {
        let mut clients = self.clients.lock();
        if let Some(known) = self.access.store.as_ref().or(clients.get(bucket)) {
            return Ok(known.clone());
        }
        let client = bucket::connect(bucket, &self.env())?;
        clients.insert(bucket.to_owned(), client.clone());
        Ok(client)
    }
}

/// The store behind one lake, or behind one source's files.
pub struct Backend {
    pub files: Arc<dyn ObjectStore>,
    /// The bucket, as `scheme://name`, or `None` for the local disk.
    pub bucket: Option<String>,
    pub root: Path,
    pub cache: Option<Cache>,
    /// Set once the bucket has been seen to refuse a second create of one name.
    pub is_exclusive: OnceCell<()>,
    pub shared: Arc<Shared>,
}

impl Backend {
    pub fn disk(shared: &Arc<Shared>, root: Path) -> Self {
        let files = Arc::new(LocalFileSystem::new());
        Self { files, bucket: None, root, cache: None, is_exclusive: OnceCell::new(), shared: shared.clone() }
    }

    pub fn bucket(shared: &Arc<Shared>, name: &str, root: Path, cache: Option<Cache>) -> Result<Self> {
        let (files, bucket) = (shared.client(name)?, Some(name.to_owned()));
        Ok(Self { files, bucket, root, cache, is_exclusive: OnceCell::new(), shared: shared.clone() })
    }

    /// Makes one call to the store. A call to a bucket is counted, and waits its turn.
    pub async fn call<T>(&self, kind: Request, call: impl Future<Output = T>) -> T {
        if self.bucket.is_none() {
            return call.await;
        }
        let _turn = self.shared.in_flight.acquire().await;
        match kind {
            Request::Read => self.shared.requests.lock().reads += 1,
            Request::Write => self.shared.requests.lock().writes += 1,
            Request::List => self.shared.requests.lock().lists += 1,
            Request::Delete => self.shared.requests.lock().deletes += 1,
        }
        call.await
    }
}

/// Leaves out the settings, which hold secrets.
impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.bucket.as_deref().unwrap_or("disk"))
    }
}
