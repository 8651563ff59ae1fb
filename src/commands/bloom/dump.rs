//! `SCANDUMP` and `LOADCHUNK`. The header comes with cursor 1, and chunk `n` with cursor `n + 2`.

use super::{limits, not_found, without_code};
use crate::filter::{Filter, LoadError, MemoryBudget};
use crate::host::{Context, EventClass, Refusal, Str};

const NOT_NUMERIC: &str = "Second argument must be numeric";

pub fn scan_dump(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let key = ctx.read_key(args[1]);
    let filter = key.filter()?.ok_or_else(not_found)?;
    let cursor = args[2].integer().ok_or_else(|| without_code(NOT_NUMERIC))?;
    let piece = match usize::try_from(cursor) {
        Ok(0) => Some(filter.header()),
        Ok(last) => filter.chunk(last - 1),
        Err(_) => None,
    };
    ctx.reply_array(2);
    ctx.reply_int(if piece.is_some() {
        cursor as u64 + 1
    } else {
        0
    });
    ctx.reply_bulk(piece.unwrap_or_default());
    Ok(())
}

pub fn load_chunk(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let cursor = args[2].integer().ok_or_else(|| Refusal::new(NOT_NUMERIC))?;
    let (mut key, data) = (ctx.write_key(args[1]), args[3].bytes());
    match (key.filter_mut()?, cursor) {
        (None, 1) => key.set_filter(Filter::from_header(
            data,
            &mut MemoryBudget::new(&|| limits(ctx)),
        )?),
        (None, _) => return Err(not_found()),
        (Some(filter), 2..) => filter.load_chunk(cursor as usize - 2, data)?,
        (Some(_), _) => return Err(LoadError::BadData.into()),
    }
    drop(key);
    ctx.replicate(c"CG.BF.LOADCHUNK", &args[1..]);
    ctx.announce(args[1], &[(EventClass::Generic, c"cg.bf.loadchunk")]);
    ctx.reply_ok();
    Ok(())
}

impl From<LoadError> for Refusal {
    fn from(error: LoadError) -> Self {
        match error {
            LoadError::BadData => Self::new("received bad data"),
            LoadError::NoSuchChunk => Self::new("invalid offset - no link found"),
            LoadError::NewerFormat(format) => Self::new(format!(
                "cannot read a filter of format {format}: upgrade the module"
            )),
            LoadError::Refused(refusal) => refusal.into(),
        }
    }
}
