//! MariaDB compresses parts of events with zlib, and MySQL whole transactions with zstd.

use std::io::Read;

use anyhow::{Result, anyhow, ensure};
use ruzstd::decoding::{FrameDecoder, StreamingDecoder};

use super::bytes::{Bytes, big_endian};
use super::event::{HEADER_BYTES, announced_length};

/// The largest `max_allowed_packet`, with room for an event's own fields.
pub const MOST_EVENT_BYTES: usize = (1 << 30) + (1 << 20);

pub fn inflate(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Bytes(bytes);
    let header = bytes.byte()?;
    ensure!(header & 0xf8 == 0x80, "its compression is unknown");
    let length = big_endian(bytes.take(usize::from(header & 7))?).try_into()?;
    ensure!(length <= MOST_EVENT_BYTES, "it is too long");
    let inflated = miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(bytes.0, length);
    let inflated = inflated.ok().filter(|inflated| inflated.len() == length);
    inflated.ok_or_else(|| anyhow!("it cannot be decompressed"))
}

/// The events of a compressed transaction, one at a time, since together they may not fit in memory.
pub struct Payload<'a> {
    source: Source<'a>,
    event: Vec<u8>,
}

enum Source<'a> {
    Zstd(Box<StreamingDecoder<&'a [u8], FrameDecoder>>),
    Plain(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn open(body: &'a [u8]) -> Result<Self> {
        const END_OF_FIELDS: usize = 0;
        const COMPRESSION_FIELD: usize = 2;
        const ZSTD: usize = 0;
        const NONE: usize = 255;
        let (mut body, mut compression) = (Bytes(body), NONE);
        loop {
            match body.packed()? {
                END_OF_FIELDS => break,
                COMPRESSION_FIELD => compression = Bytes(body.counted()?).packed()?,
                _ => drop(body.counted()?),
            }
        }
        ensure!(
            matches!(compression, ZSTD | NONE),
            "its compression is unknown"
        );
        let source = match compression {
            ZSTD => Source::Zstd(Box::new(StreamingDecoder::new(body.0)?)),
            _ => Source::Plain(body.0),
        };
        let event = Vec::new();
        Ok(Self { source, event })
    }

    pub fn next_event(&mut self) -> Result<Option<&[u8]>> {
        let source: &mut dyn Read = match &mut self.source {
            Source::Zstd(decoder) => decoder,
            Source::Plain(bytes) => bytes,
        };
        self.event.clear();
        if source
            .take(HEADER_BYTES as u64)
            .read_to_end(&mut self.event)?
            == 0
        {
            return Ok(None);
        }
        let length = announced_length(&self.event).unwrap_or(0);
        let is_possible = (HEADER_BYTES..=MOST_EVENT_BYTES).contains(&length);
        ensure!(is_possible, "its length is wrong");
        let mut body = source.take((length - HEADER_BYTES) as u64);
        body.read_to_end(&mut self.event)?;
        Ok(Some(&self.event))
    }
}
