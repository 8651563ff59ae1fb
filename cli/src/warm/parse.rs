//! Turning the input into batches of ids, while the server takes earlier ones.

use std::sync::mpsc::SyncSender;

use anyhow::{Result, anyhow, bail, ensure};
use cacheguard_syntax::slot::SLOTS;
use indicatif::HumanBytes;

use super::build::Kind;
use super::lists::{Batch, Batcher};
use crate::ids::{self, Item, Items};

/// A bitmap of this many ids in every slot comes to 512 MiB, where Bloom filters take a few.
const PER_SLOT_OFFSETS: u32 = 1 << 18;

pub struct Chunk {
    pub batches: Vec<Batch>,
    /// From the start of the input.
    pub ids_read: u64,
}

/// Sends all the ids of the input, and gives their number.
pub fn send_batches(
    items: Items,
    kind: Kind,
    mut batcher: Batcher,
    sender: &SyncSender<Chunk>,
) -> Result<u64> {
    let send = |batches, ids_read| {
        let sent = sender.send(Chunk { batches, ids_read });
        sent.map_err(|_| anyhow!("the build ended"))
    };
    let mut count = 0;
    items.for_each(|item| {
        match (item, kind) {
            (Item::Id(id), _) => {
                // It would be sent as two ids.
                ensure!(
                    !id.contains(&b'\n'),
                    "{} has a line break in it; leave it out, and add it with CG.BF.ADD",
                    ids::excerpt(id)
                );
                if let Kind::Bitmap = kind {
                    check_offset(id, batcher.is_per_slot())?;
                }
                batcher.push(id);
                count += 1;
            }
            // An extra word in a filter does no harm, but a missing id does.
            (Item::Heading(word), Kind::Bloom { .. }) => batcher.push(word),
            (Item::Heading(_), Kind::Bitmap) => {}
        }
        if batcher.is_full() {
            send(batcher.take(), count)?;
        }
        Ok(())
    })?;
    send(batcher.take(), count)?;
    Ok(count)
}

fn check_offset(id: &[u8], is_per_slot: bool) -> Result<()> {
    let offset: Option<u32> = match id {
        [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(id).ok().and_then(|id| id.parse().ok()),
        _ => None,
    };
    let Some(offset) = offset else {
        bail!(
            "--bitmap takes whole numbers below 2^32 with no leading zero, not {}; \
             if that is a header, add --header",
            ids::excerpt(id)
        );
    };
    ensure!(
        !is_per_slot || offset < PER_SLOT_OFFSETS,
        "each slot's bitmap spans all ids, so ids as high as {offset} would take {} or more; \
         leave out --bitmap",
        HumanBytes(u64::from(offset) / 8 * SLOTS as u64)
    );
    Ok(())
}
