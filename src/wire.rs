//! What the processes of a cluster send each other: JSON, with DataFusion's protobuf messages inside it.

use std::fmt::Display;

use arrow::datatypes::{Schema, SchemaRef};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datafusion::common::ScalarValue;
use datafusion_proto::protobuf;
use prost::Message;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A protobuf message, in base 64.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blob(String);

impl Blob {
    pub fn of(message: &impl Message) -> Self {
        Self(BASE64_STANDARD.encode(message.encode_to_vec()))
    }

    pub fn message<M: Message + Default>(&self) -> Result<M> {
        M::decode(&BASE64_STANDARD.decode(&self.0).map_err(garbled)?[..]).map_err(garbled)
    }

    pub fn of_value(value: &ScalarValue) -> Result<Self> {
        Ok(Self::of(&protobuf::ScalarValue::try_from(value).map_err(garbled)?))
    }

    pub fn value(&self) -> Result<ScalarValue> {
        ScalarValue::try_from(&self.message::<protobuf::ScalarValue>()?).map_err(garbled)
    }

    pub fn of_values(values: &[ScalarValue]) -> Result<Vec<Self>> {
        values.iter().map(Self::of_value).collect()
    }

    pub fn values(blobs: &[Self]) -> Result<Vec<ScalarValue>> {
        blobs.iter().map(Self::value).collect()
    }

    pub fn of_schema(schema: &Schema) -> Result<Self> {
        Ok(Self::of(&protobuf::Schema::try_from(schema).map_err(garbled)?))
    }

    pub fn schema(&self) -> Result<SchemaRef> {
        Ok(Schema::try_from(&self.message::<protobuf::Schema>()?).map_err(garbled)?.into())
    }
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(garbled)
}

pub fn from_json<T: DeserializeOwned>(bytes: impl AsRef<[u8]>) -> Result<T> {
    serde_json::from_slice(bytes.as_ref()).map_err(garbled)
}

pub fn garbled(cause: impl Display) -> Error {
    Error::internal(format!("cannot pass a message within the cluster: {cause}"))
}
