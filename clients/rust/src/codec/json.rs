//! The JSON codec, which refuses a value that would come back changed.

use std::collections::HashMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Codec;
use super::parts::{Stopped, for_each_part};
use crate::BoxError;

const CHANGES: &str = "would come back from JSON as another value, as Some(None) comes back as \
                       None; give it a type that JSON can tell apart, or use another codec";

/// Stores any of serde's types as JSON.
///
/// A value that would come back changed is an error that names the field. Examples are NaN, an
/// infinity, `Some(None)`, and a variant of an untagged enum that an earlier variant also matches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: T) -> Result<Vec<u8>, BoxError> {
        let parts = count_parts(&value)?;
        let bytes = serde_json::to_vec(&value)?;
        let copy: T = self.decode(&bytes).map_err(|error| {
            format!(
                "its JSON cannot be read back ({error}); make Serialize and Deserialize agree, \
                 or use another codec"
            )
        })?;
        let copys_parts = count_parts(&copy)?;
        if parts != copys_parts {
            check_is_among(&value, copys_parts)?;
            check_is_among(&copy, parts)?;
        }
        Ok(bytes)
    }

    fn decode(&self, bytes: &[u8]) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(bytes)?)
    }
}

/// How often each fingerprint occurs.
type Counts = HashMap<u64, usize>;

fn count_parts(value: &impl Serialize) -> Result<Counts, Stopped> {
    let mut counts = Counts::new();
    for_each_part(value, &mut |part| {
        *counts.entry(part).or_default() += 1;
        Ok(())
    })?;
    Ok(counts)
}

/// Stops at the first part of the value that `counts` lacks.
fn check_is_among(value: &impl Serialize, mut counts: Counts) -> Result<(), Stopped> {
    for_each_part(value, &mut |part| {
        let left = counts.entry(part).or_default();
        *left = left.checked_sub(1).ok_or(CHANGES)?;
        Ok(())
    })
}
