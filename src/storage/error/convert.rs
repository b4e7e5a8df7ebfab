//! Errors cross Arrow, Parquet and DataFusion in both directions without losing their kind or their hint.

use arrow::error::ArrowError;
#[cfg(feature = "datafusion")]
use datafusion_common::DataFusionError;
use parquet::errors::ParquetError;

use crate::Error;

#[cfg(feature = "datafusion")]
impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        Self::External(Box::new(error))
    }
}

#[cfg(feature = "datafusion")]
impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        if let Some(ours) = find_ours(&error) {
            return ours;
        }
        match error.find_root() {
            DataFusionError::ArrowError(cause, _) => from_arrow(cause),
            DataFusionError::Execution(message) => Self::data(message),
            DataFusionError::ResourcesExhausted(_) => {
                Self::new(crate::ErrorKind::Memory, "the query needs more memory than the limit allows")
                    .with_hint("raise `--memory-limit`, or lower `--threads`")
            }
            DataFusionError::IoError(cause) => Self::storage(cause.to_string()),
            DataFusionError::Internal(message) => Self::internal(message),
            DataFusionError::NotImplemented(message) => Self::query(format!("not supported: {message}")),
            other => Self::query(other.message()),
        }
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        find_ours(&error).unwrap_or_else(|| from_arrow(&error))
    }
}

impl From<ParquetError> for Error {
    fn from(error: ParquetError) -> Self {
        find_ours(&error).unwrap_or_else(|| Self::damaged(error.to_string()))
    }
}

fn find_ours(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref().cloned())
}

fn from_arrow(error: &ArrowError) -> Error {
    match error {
        ArrowError::CastError(message) | ArrowError::ParseError(message) => Error::data(message),
        ArrowError::IoError(message, _) => Error::storage(message),
        other => Error::data(other.to_string()),
    }
}
