//! The arguments that shape a filter.

use std::ops::RangeInclusive;

use super::without_code;
use crate::engine::quote;
use crate::filter::{Blob, Params};
use crate::host::{Refusal, Str};

/// A client's options for a new Bloom filter.
#[derive(Clone, Copy)]
pub struct BloomOptions {
    rate: f64,
    capacity: u64,
    expansion: u16,
}

impl BloomOptions {
    /// RedisBloom's defaults.
    pub const DEFAULT: Self = Self {
        rate: 0.01,
        capacity: 100,
        expansion: 2,
    };

    pub fn sized(rate_text: &Str, capacity_text: &Str) -> Result<Self, Refusal> {
        Ok(Self {
            rate: rate(rate_text)?,
            capacity: capacity(capacity_text)?,
            ..Self::DEFAULT
        })
    }

    /// With a fresh hash key.
    pub fn params(self) -> Result<Params, Refusal> {
        let Self {
            rate,
            capacity,
            expansion,
        } = self;
        Ok(Params {
            rate,
            capacity,
            expansion,
            key: random()?,
        })
    }
}

pub fn random<const N: usize>() -> Result<[u8; N], Refusal> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| Refusal::new(format!("no source of randomness: {error}")))?;
    Ok(bytes)
}

pub fn is(word: &Str, keyword: &str) -> bool {
    word.bytes().eq_ignore_ascii_case(keyword.as_bytes())
}

fn rate(text: &Str) -> Result<f64, Refusal> {
    match text
        .double()
        .ok_or_else(|| Refusal::new("bad error rate"))?
    {
        rate if rate > 0.0 && rate < 1.0 => Ok(rate.clamp(Params::MIN_RATE, Params::MAX_RATE)),
        _ => Err(Refusal::new(
            "error rate must be in the range (0.000000, 1.000000)",
        )),
    }
}

fn capacity(text: &Str) -> Result<u64, Refusal> {
    bounded("capacity", text, 1..=Params::MAX_CAPACITY)
}

fn expansion(text: &Str) -> Result<u16, Refusal> {
    Ok(bounded("expansion", text, 0..=Params::MAX_EXPANSION.into())? as u16)
}

fn bounded(name: &str, text: &Str, range: RangeInclusive<u64>) -> Result<u64, Refusal> {
    let number = text
        .integer()
        .ok_or_else(|| Refusal::new(format!("bad {name}")))?;
    u64::try_from(number)
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| {
            Refusal::new(format!(
                "{name} must be in the range [{}, {}]",
                range.start(),
                range.end()
            ))
        })
}

/// `rate capacity [EXPANSION n] [NONSCALING]`
pub fn reserve(args: &[&Str]) -> Result<BloomOptions, Refusal> {
    if args.len() > 5 {
        return Err(Refusal::Arity);
    }
    let mut options = BloomOptions::sized(args[0], args[1])?;
    let (mut words, mut growth, mut fixed) = (args[2..].iter(), None, false);
    while let Some(option) = words.next() {
        if is(option, "NONSCALING") {
            fixed = true;
        } else if is(option, "EXPANSION") {
            growth = Some(expansion(
                words.next().ok_or_else(|| Refusal::new("no expansion"))?,
            )?);
        } else {
            return Err(Refusal::new(format!(
                "unknown option {}",
                quote(option.bytes())
            )));
        }
    }
    options.expansion = match (growth, fixed) {
        (Some(1..), true) => return Err(without_code("Nonscaling filters cannot expand")),
        (_, true) => 0,
        (_, false) => growth.unwrap_or(options.expansion),
    };
    Ok(options)
}

/// The options of `INSERT`, which are `None` under `NOCREATE`, and its items.
pub fn insert<'a>(
    mut args: &'a [&'a Str],
) -> Result<(Option<BloomOptions>, &'a [&'a Str]), Refusal> {
    let (mut options, mut create, mut fixed) = (BloomOptions::DEFAULT, true, false);
    let mut next = || args.split_off_first().copied().ok_or(Refusal::Arity);
    loop {
        let option = next()?;
        if is(option, "ITEMS") {
            break;
        } else if is(option, "CAPACITY") {
            options.capacity = capacity(next()?).map_err(|_| without_code("Bad capacity"))?;
        } else if is(option, "ERROR") {
            options.rate = rate(next()?).map_err(|_| without_code("Bad error rate"))?;
        } else if is(option, "EXPANSION") {
            options.expansion = expansion(next()?).map_err(|_| without_code("Bad expansion"))?;
        } else if is(option, "NOCREATE") {
            create = false;
        } else if is(option, "NONSCALING") {
            fixed = true;
        } else {
            return Err(without_code("Unknown argument received"));
        }
    }
    if args.is_empty() {
        return Err(Refusal::Arity);
    }
    if fixed {
        options.expansion = 0;
    }
    Ok((create.then_some(options), args))
}

pub fn blob(text: &Str) -> Result<Blob<'_>, Refusal> {
    Blob::new(text.bytes()).ok_or_else(|| {
        let (items, mib) = (Blob::MAX_ITEMS, Blob::MAX_BYTES >> 20);
        Refusal::new(format!(
            "a blob holds at most {items} items and {mib} MiB: send it in parts"
        ))
    })
}
