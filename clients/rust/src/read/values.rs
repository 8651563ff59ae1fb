//! Where a read's typed values meet the bytes that the rest of it works with.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;

use super::load::{Loader, Row};
use super::{Scope, decode};
use crate::{BoxError, Codec, Value};

/// The caller's value for each key, by the key's index.
pub(super) trait Values: Send {
    fn keep_decoded(&mut self, index: usize, value: Value) -> Result<(), BoxError>;

    /// `value` is that of a [`Row::Uncached`].
    fn keep(&mut self, index: usize, value: Box<dyn Any + Send>);
}

pub(super) struct Typed<T, K> {
    pub codec: Arc<K>,
    pub values: Vec<Option<T>>,
}

impl<T: Send + 'static, K: Codec<T>> Values for Typed<T, K> {
    fn keep_decoded(&mut self, index: usize, value: Value) -> Result<(), BoxError> {
        self.values[index] = decode(&*self.codec, value)?;
        Ok(())
    }

    fn keep(&mut self, index: usize, value: Box<dyn Any + Send>) {
        self.values[index] = Some(*value.downcast().expect("this read's loader gave it"));
    }
}

impl<T: Send + 'static, K: Codec<T>> Typed<T, K> {
    /// A row that would not decode counts as one that cannot be encoded, so it is never stored.
    pub fn encoding<F>(&self, loader: impl Fn(Vec<String>) -> F + Send + Sync + 'static) -> Loader
    where
        F: Future<Output = Result<HashMap<String, Result<T, BoxError>>, BoxError>> + Send + 'static,
    {
        let codec = self.codec.clone();
        Box::new(move |keys| {
            let (rows, codec) = (loader(keys), codec.clone());
            async move {
                let rows = rows.await?.into_iter();
                let is_uncached = Scope::current().is_some_and(|scope| scope.is_uncached());
                let encode = |row| match row {
                    Err(error) => Row::Failed(error),
                    Ok(value) if is_uncached => Row::Uncached(Box::new(value)),
                    Ok(value) => (codec.encode(value))
                        .and_then(|bytes| codec.decode(&bytes).map(|_| Row::Bytes(Some(bytes))))
                        .unwrap_or_else(Row::Unencodable),
                };
                Ok(rows.map(|(key, row)| (key, encode(row))).collect())
            }
            .boxed()
        })
    }
}
