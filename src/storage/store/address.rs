//! A place as another process can be told of it. It holds no settings and no credentials.

use std::sync::Arc;

use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::Place;
use super::backend::Backend;
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Address {
    bucket: Option<String>,
    path: String,
    e_tag: Option<Arc<String>>,
}

impl Place {
    pub fn address(&self) -> Address {
        Address { bucket: self.store.bucket.clone(), path: self.path.to_string(), e_tag: self.e_tag.clone() }
    }

    /// The place at an address, reached with this one's settings. It has no cache, and nothing is committed there.
    pub fn reach(&self, Address { bucket, path, e_tag }: &Address) -> Result<Self> {
        let path = Path::parse(path).map_err(|error| Error::internal(error.to_string()))?;
        let store = match bucket {
            Some(bucket) => Backend::bucket(&self.store.shared, bucket, path.clone(), None)?,
            None => Backend::disk(&self.store.shared, path.clone()),
        };
        let store = Arc::new(Backend { is_exclusive: OnceCell::from(()), ..store });
        Ok(Self { store, path, e_tag: e_tag.clone() })
    }
}
