//! What primaries send each other about a pool.
//!
//! A payload is `cgp1` and then any number of messages. Each is ten little-endian numbers of 8 bytes:
//! its kind (1 asks, 2 offers), the pool's id, the ask's origin and time, the places wanted
//! or offered, the places held, and the four parts of the [`Decision`].

use super::rules::MOST_LOADS;

/// Modules share the bus, so a payload says whose it is. The digit is the protocol's version.
pub(super) const MAGIC: &[u8] = b"cgp1";
const NUMBERS: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Message {
    pub pool: u32,
    /// The nonce of the engine that asks.
    pub origin: u64,
    /// By that engine's clock.
    pub asked_at: u64,
    pub body: Body,
    pub decision: Decision,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Body {
    /// Every earlier offer is void, but for the places that are `held`.
    Ask { wanted: u64, held: u64 },
    /// The answer to the ask with this origin and time.
    Offer { places: u64 },
}

/// The size of a pool under `MAXLOADS auto`. Of two decisions, the greater holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Decision {
    /// Zero if none has been made.
    pub version: u64,
    /// The nonce of the engine that made it.
    pub author: u64,
    pub limit: u64,
    pub found: bool,
}

impl Message {
    pub fn append_to(&self, bytes: &mut Vec<u8>) {
        let (kind, places, held) = match self.body {
            Body::Ask { wanted, held } => (1, wanted, held),
            Body::Offer { places } => (2, places, 0),
        };
        let numbers: [u64; NUMBERS] = [
            kind,
            self.pool.into(),
            self.origin,
            self.asked_at,
            places,
            held,
            self.decision.version,
            self.decision.author,
            self.decision.limit,
            self.decision.found.into(),
        ];
        bytes.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
    }

    /// All of a payload's messages, or `None` if any part of it is damaged or not ours.
    pub fn decode_all(payload: &[u8]) -> Option<Vec<Self>> {
        let (messages, []) = payload.strip_prefix(MAGIC)?.as_chunks::<{ 8 * NUMBERS }>() else {
            return None;
        };
        messages.iter().map(Self::decode).collect()
    }

    fn decode(bytes: &[u8; 8 * NUMBERS]) -> Option<Self> {
        let numbers: [u64; NUMBERS] =
            std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]));
        let [kind, pool, origin, asked_at, places, held, decision @ ..] = numbers;
        let [version, author, limit, found] = decision;
        let body = match kind {
            1 => Body::Ask {
                wanted: places,
                held,
            },
            2 => Body::Offer { places },
            _ => return None,
        };
        (places.max(held).max(limit) <= MOST_LOADS).then_some(Self {
            pool: pool.try_into().ok()?,
            origin,
            asked_at,
            body,
            decision: Decision {
                version,
                author,
                limit,
                found: found != 0,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_read_back_and_a_cut_payload_is_refused() {
        let bodies = [Body::Ask { wanted: 5, held: 6 }, Body::Offer { places: 7 }];
        let messages = bodies.map(|body| Message {
            pool: 1,
            origin: 2,
            asked_at: 3,
            body,
            decision: Decision {
                version: 8,
                author: 9,
                limit: 10,
                found: true,
            },
        });
        let mut payload = MAGIC.to_vec();
        (messages.iter()).for_each(|message| message.append_to(&mut payload));
        assert_eq!(Message::decode_all(&payload), Some(messages.to_vec()));
        let whole =
            (0..payload.len()).filter(|len| Message::decode_all(&payload[..*len]).is_some());
        assert_eq!(whole.count(), messages.len(), "only at a message's end");
        payload[MAGIC.len()..].fill(0xff);
        assert_eq!(Message::decode_all(&payload), None);
    }
}
