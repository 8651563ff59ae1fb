//! Reading a command's options.

use crate::engine::policy::parse_prefix;
use crate::engine::tags::TagList;
use crate::engine::time::{MAX_DURATION, Micros, Ms, parse_decimal, parse_digits, parse_in_unit};
use crate::engine::ttl::{Jitter, Lifetime};
use crate::engine::watch::MAX_CALLER_BYTES;
use crate::engine::{Error, WriteOptions, quote};
use crate::host::{Refusal, Str};

/// Keywords in any order and letter case, each at most once.
pub struct Options<'a> {
    rest: &'a [&'a Str],
    /// In upper case.
    known: &'static [&'static str],
    /// A bit for each of `known`.
    given: u32,
}

impl<'a> Options<'a> {
    #[inline]
    pub fn new(rest: &'a [&'a Str], known: &'static [&'static str]) -> Self {
        Self {
            rest,
            known,
            given: 0,
        }
    }

    /// The next keyword, as it is spelt in `known`.
    #[inline(always)]
    pub fn next(&mut self) -> Result<Option<&'static str>, Error> {
        let Some(word) = self.rest.split_off_first() else {
            return Ok(None);
        };
        let word = word.bytes();
        // Keywords are all letters, and for those one bit tells the cases apart.
        let same = |known: &&str| {
            known.len() == word.len() && known.bytes().zip(word).all(|(a, b)| a == b & !0x20)
        };
        match self.known.iter().position(same) {
            Some(index) if self.given & 1 << index == 0 => {
                self.given |= 1 << index;
                Ok(Some(self.known[index]))
            }
            found => Err(self.unexpected(word, found)),
        }
    }

    #[cold]
    fn unexpected(&self, word: &[u8], repeated: Option<usize>) -> Error {
        Error(match repeated {
            Some(index) => format!("{} is given twice", self.known[index]),
            None => format!(
                "unknown option {}: expected one of {}",
                quote(word),
                self.known.join(", ")
            ),
        })
    }

    /// The next word, whatever it is.
    pub fn word(&mut self) -> Option<&'a Str> {
        self.rest.split_off_first().copied()
    }

    /// The value that follows the keyword `name`.
    #[inline]
    pub fn value(&mut self, name: &str) -> Result<&'a [u8], Error> {
        self.rest
            .split_off_first()
            .map(|value| value.bytes())
            .ok_or_else(|| Error(format!("{name} needs a value")))
    }

    /// All the words that are left.
    pub fn rest(&mut self) -> &'a [&'a Str] {
        std::mem::take(&mut self.rest)
    }

    /// All the words that are left, which follow `TAGS`.
    pub fn tags(&mut self) -> Result<TagList<'a>, Error> {
        tags(self.rest())
    }

    /// Reads the options of [`WriteOptions`], and hands each other keyword to `other`.
    #[inline]
    pub fn write_options(
        mut self,
        mut other: impl FnMut(&'static str, &mut Self) -> Result<(), Error>,
    ) -> Result<WriteOptions<'a>, Error> {
        let (mut ttl, mut unit, mut jitter, mut tags) = (None, None, None, TagList::default());
        let (mut age, mut fence, mut loaded) = (0, None, false);
        while let Some(name) = self.next()? {
            match name {
                "EX" | "PX" if ttl.is_some() => return Err(exclusive("EX", "PX")),
                "EX" | "PX" => {
                    let scale = *unit.insert(if name == "EX" { 1000 } else { 1 });
                    ttl = Some(time(name, self.value(name)?, scale, 1)?);
                }
                "JITTER" => jitter = Some(self.value(name)?),
                "AGE" => age = micros(name, self.value(name)?)?,
                "FENCE" => fence = Some(TagList::new([self.value(name)?].into_iter())?[0]),
                "LOADED" => loaded = true,
                "TAGS" => tags = self.tags()?,
                _ => other(name, &mut self)?,
            }
        }
        let jitter = jitter.map(|text| Jitter::parse(text, unit)).transpose()?;
        let lifetime = Lifetime { ttl, jitter };
        Ok(WriteOptions {
            lifetime,
            age,
            fence,
            loaded,
            tags,
        })
    }
}

pub fn tags<'a>(words: &[&'a Str]) -> Result<TagList<'a>, Error> {
    TagList::new(words.iter().map(|tag| tag.bytes()))
}

/// For a command whose one argument is a prefix, which is empty if it is left out.
pub fn optional_prefix<'a>(args: &[&'a Str]) -> Result<&'a [u8], Refusal> {
    match args {
        [_] => Ok(b""),
        [_, prefix] => Ok(parse_prefix(prefix.bytes())?),
        _ => Err(Refusal::Arity),
    }
}

pub fn unix_time(text: &Str) -> Result<Ms, Error> {
    let time = parse_digits(text.bytes()).filter(|time| *time <= i64::MAX as u64);
    time.ok_or_else(|| Error::invalid("expiry time", text.bytes(), "Unix milliseconds"))
}

pub fn exclusive(one: &str, other: &str) -> Error {
    Error(format!("{one} and {other} cannot be given together"))
}

/// A bare number of milliseconds, `least` or more.
#[inline]
pub fn millis(name: &str, text: &[u8], least: Ms) -> Result<Ms, Error> {
    time(name, text, 1, least)
}

/// A number of milliseconds, to at most three decimals.
fn micros(name: &str, text: &[u8]) -> Result<Micros, Error> {
    let micros = parse_decimal(text, 3).filter(|micros| *micros <= 1000 * MAX_DURATION);
    let expected = || format!("milliseconds from 0 to {MAX_DURATION}, to three decimals");
    micros.ok_or_else(|| Error::invalid(name, text, &expected()))
}

#[inline]
fn time(name: &str, text: &[u8], unit: Ms, least: Ms) -> Result<Ms, Error> {
    parse_in_unit(text, unit)
        .filter(|ms| *ms >= least)
        .ok_or_else(|| {
            let units = if unit == 1 { "milliseconds" } else { "seconds" };
            Error::invalid(
                name,
                text,
                &format!(
                    "a whole number of {units} from {least} to {}",
                    MAX_DURATION / unit
                ),
            )
        })
}

pub fn caller(text: &[u8]) -> Result<&[u8], Error> {
    if text.len() > MAX_CALLER_BYTES {
        return Err(Error::invalid(
            "CALLER",
            text,
            &format!("at most {MAX_CALLER_BYTES} bytes"),
        ));
    }
    Ok(text)
}
