//! How typed values become the bytes that Redis holds.

#[cfg(feature = "json")]
mod json;
#[cfg(feature = "json")]
mod parts;

use crate::BoxError;
#[cfg(feature = "json")]
pub use json::Json;

/// Turns values of type `T` into bytes and back.
///
/// A cached value that [`decode`](Self::decode) refuses is reported to `on_error`, and is loaded
/// again, once for all its readers.
pub trait Codec<T>: Send + Sync + 'static {
    /// Gives the bytes to store. After an error the caller gets [`Error::Codec`](crate::Error::Codec),
    /// nothing is cached, and no backoff starts.
    fn encode(&self, value: T) -> Result<Vec<u8>, BoxError>;

    /// Reads what [`encode`](Self::encode) gave, perhaps in an older version of the application.
    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError>;

    /// As [`decode`](Self::decode), for a codec that can keep the bytes and save a copy.
    fn decode_owned(&self, bytes: Vec<u8>) -> Result<T, BoxError> {
        self.decode(&bytes)
    }
}

/// Stores bytes as they are. This is the default.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

impl Codec<Vec<u8>> for Raw {
    fn encode(&self, value: Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        Ok(bytes.to_vec())
    }

    fn decode_owned(&self, bytes: Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(bytes)
    }
}
