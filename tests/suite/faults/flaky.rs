//! A store that fails a chosen call.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, stream};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Once,
    FromThenOn,
    /// The write is made, and reported as failed.
    LostReply,
    /// The write is made, and then nothing more is heard.
    LostReplyAndOutage,
    /// The write is made, and the client sends it again.
    Repeated,
}

impl Fault {
    pub const ALL: [Self; 5] =
        [Self::Once, Self::FromThenOn, Self::LostReply, Self::LostReplyAndOutage, Self::Repeated];

    pub fn is_after_a_write(self) -> bool {
        !matches!(self, Self::Once | Self::FromThenOn)
    }

    pub fn lasts(self) -> bool {
        matches!(self, Self::FromThenOn | Self::LostReplyAndOutage)
    }
}

#[derive(Clone, Debug)]
pub struct Flaky {
    files: Arc<dyn ObjectStore>,
    fault: Fault,
    /// The number of the call to fail, among those that the fault can strike.
    at: usize,
    seen: Arc<AtomicUsize>,
}

impl Flaky {
    pub fn new(files: Arc<dyn ObjectStore>, fault: Fault, at: usize) -> Self {
        Self { files, fault, at, seen: Arc::default() }
    }

    pub fn has_struck(&self) -> bool {
        self.seen.load(SeqCst) > self.at
    }

    /// Fails a call that never arrives, and otherwise says whether it is the one whose reply goes astray.
    fn arrive(&self, is_write: bool) -> Result<bool> {
        let before = self.seen.fetch_add(usize::from(is_write || !self.fault.is_after_a_write()), SeqCst);
        match (self.fault.is_after_a_write(), before == self.at) {
            _ if before > self.at && self.fault.lasts() => Err(injected()),
            (false, true) => Err(injected()),
            (_, is_chosen) => Ok(is_chosen && is_write),
        }
    }

    async fn write<T, F: Future<Output = Result<T>>>(&self, write: impl Fn() -> F) -> Result<T> {
        let (goes_astray, outcome) = (self.arrive(true)?, write().await);
        match self.fault {
            _ if !goes_astray => outcome,
            Fault::Repeated => write().await,
            _ => Err(injected()),
        }
    }
}

fn injected() -> Error {
    Error::Generic { store: "test", source: "an injected fault".into() }
}

impl fmt::Display for Flaky {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at call {}", self.fault, self.at)
    }
}

#[async_trait]
impl ObjectStore for Flaky {
    async fn put_opts(&self, path: &Path, bytes: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.write(|| self.files.put_opts(path, bytes.clone(), options.clone())).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.write(|| self.files.put_multipart_opts(path, options.clone())).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.write(|| self.files.copy_opts(from, to, options.clone())).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let delete = |store: Self, path: Result<Path>| async move {
            let path = path?;
            store.write(|| store.files.delete(&path)).map_ok(|()| path.clone()).await
        };
        let store = self.clone();
        paths.then(move |path| delete(store.clone(), path)).boxed()
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.arrive(false)?;
        self.files.get_opts(path, options).await
    }

    /// A listing fails after its first entry, as when a later page does.
    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        match self.arrive(false) {
            Ok(_) => self.files.list(prefix),
            Err(error) => self.files.list(prefix).take(1).chain(stream::iter([Err(error)])).boxed(),
        }
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.arrive(false)?;
        self.files.list_with_delimiter(prefix).await
    }
}
