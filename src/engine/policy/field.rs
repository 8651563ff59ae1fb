//! The fields of a policy: their names, defaults and values.

use std::ops::RangeInclusive;

use crate::engine::ceiling::MaxLoads;
use crate::engine::gate::{IdRule, ListName};
use crate::engine::time::{
    Ms, format_duration, parse_digits, parse_duration, parse_positive_duration,
};
use crate::engine::ttl::{Jitter, Ttl};
use crate::engine::{Error, quote};

/// Each row is a field's variant, its name, the type of its value, its default and its parser.
macro_rules! fields {
    ($($variant:ident $name:literal $kind:ty, $default:expr, $parse:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Field { $($variant),* }

        /// A field with its value.
        #[derive(Debug, Clone, PartialEq, Eq)]
        pub enum Setting { $($variant($kind)),* }

        impl Field {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn setting(self, text: &[u8]) -> Result<Setting, Error> {
                match self { $(Self::$variant => $parse($name, text).map(Setting::$variant)),* }
            }

            pub fn default_setting(self) -> Option<Setting> {
                match self { $(Self::$variant => $default.map(Setting::$variant)),* }
            }
        }
    };
}

fields! {
    Ttl "TTL" Ttl, Some(Ttl::For(300_000)), Ttl::parse;
    Jitter "JITTER" Jitter, Some(Jitter::Share(1000)), parse_jitter;
    Stale "STALE" Ms, Some(0), parse_duration;
    Ahead "AHEAD" Ahead, Some(Ahead::Auto), parse_ahead;
    NullTtl "NULLTTL" Ms, Some(30_000), parse_positive_duration;
    Lease "LEASE" Ms, Some(5000), parse_positive_duration;
    Backoff "BACKOFF" Ms, Some(100), parse_duration;
    MaxLoads "MAXLOADS" MaxLoads, Some(MaxLoads::NONE), MaxLoads::parse;
    Pool "POOL" Box<[u8]>, None, parse_pool;
    MaxWait "MAXWAIT" Ms, Some(0), parse_duration;
    Drain "DRAIN" Ms, Some(10_000), parse_duration;
    Markers "MARKERS" bool, Some(true), parse_flag;
    IdRule "IDRULE" IdRule, Some(IdRule::Any), IdRule::parse;
    Allow "ALLOW" Option<ListName>, None, unless_empty(ListName::parse);
    IdField "IDFIELD" Option<i32>, None, unless_empty(parse_position);
    Audit "AUDIT" u64, Some(0), parse_count::<0>;
    Signed "SIGNED" bool, Some(false), parse_flag;
    Enforce "ENFORCE" bool, Some(true), parse_flag;
    Hot "HOT" u64, Some(100), parse_count::<1>;
    HotTtl "HOTTTL" Ttl, None, Ttl::parse;
    Campaign "CAMPAIGN" RangeInclusive<u64>, None, parse_campaign;
    CampaignTtl "CAMPAIGNTTL" Ttl, None, Ttl::parse;
    Plain "PLAIN" bool, Some(false), parse_flag;
    PlainWait "PLAINWAIT" Ms, Some(900), parse_duration;
    Absent "ABSENT" Box<[u8]>, None, parse_placeholder;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Ahead {
    #[default]
    Auto,
    By(Ms),
}

impl Field {
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        let field = Self::ALL
            .iter()
            .find(|field| text.eq_ignore_ascii_case(field.name().as_bytes()));
        field
            .copied()
            .ok_or_else(|| Error(format!("unknown policy field {}", quote(text))))
    }
}

impl Setting {
    /// The value in a form that [`Field::setting`] reads back.
    pub fn text(&self) -> Vec<u8> {
        let text = match self {
            Self::Allow(Some(list)) => return list.text().to_vec(),
            Self::Pool(bytes) | Self::Absent(bytes) => return bytes.to_vec(),
            Self::Allow(None) | Self::IdField(None) => String::new(),
            Self::Ttl(ttl) | Self::HotTtl(ttl) | Self::CampaignTtl(ttl) => ttl.to_string(),
            Self::Jitter(jitter) => jitter.to_string(),
            Self::Ahead(Ahead::Auto) => "auto".to_owned(),
            Self::Ahead(Ahead::By(ms))
            | Self::Stale(ms)
            | Self::NullTtl(ms)
            | Self::Lease(ms)
            | Self::Backoff(ms)
            | Self::MaxWait(ms)
            | Self::PlainWait(ms)
            | Self::Drain(ms) => format_duration(*ms),
            Self::MaxLoads(range) => range.to_string(),
            Self::Audit(count) | Self::Hot(count) => count.to_string(),
            Self::Markers(flag) | Self::Signed(flag) | Self::Enforce(flag) | Self::Plain(flag) => {
                if *flag { "yes" } else { "no" }.to_owned()
            }
            Self::IdRule(rule) => rule.to_string(),
            Self::IdField(Some(position)) => position.to_string(),
            Self::Campaign(span) => format!("{}..{}", span.start(), span.end()),
        };
        text.into_bytes()
    }
}

/// An empty value unsets what a shorter prefix has set. A word such as `none` could name a list.
fn unless_empty<T>(
    parse: fn(&str, &[u8]) -> Result<T, Error>,
) -> impl Fn(&str, &[u8]) -> Result<Option<T>, Error> {
    move |name, text| (!text.is_empty()).then(|| parse(name, text)).transpose()
}

fn parse_pool(name: &str, text: &[u8]) -> Result<Box<[u8]>, Error> {
    const MAX_BYTES: usize = 128;
    if text.is_empty() || text.len() > MAX_BYTES {
        let expected = format!("a name of 1 to {MAX_BYTES} bytes");
        return Err(Error::invalid(name, text, &expected));
    }
    Ok(text.into())
}

fn parse_placeholder(name: &str, text: &[u8]) -> Result<Box<[u8]>, Error> {
    const MAX_BYTES: usize = 1024;
    if text.len() > MAX_BYTES {
        return Err(Error::invalid(
            name,
            text,
            &format!("at most {MAX_BYTES} bytes"),
        ));
    }
    Ok(text.into())
}

fn parse_jitter(_: &str, text: &[u8]) -> Result<Jitter, Error> {
    Jitter::parse(text, None)
}

fn parse_ahead(name: &str, text: &[u8]) -> Result<Ahead, Error> {
    if text.eq_ignore_ascii_case(b"auto") {
        return Ok(Ahead::Auto);
    }
    parse_duration(name, text).map(Ahead::By)
}

fn parse_count<const MIN: u64>(name: &str, text: &[u8]) -> Result<u64, Error> {
    const MAX: u64 = 1_000_000_000;
    let count = parse_digits(text).filter(|count| (MIN..=MAX).contains(count));
    count.ok_or_else(|| Error::invalid(name, text, &format!("a whole number from {MIN} to {MAX}")))
}

fn parse_flag(name: &str, text: &[u8]) -> Result<bool, Error> {
    match text {
        _ if text.eq_ignore_ascii_case(b"yes") => Ok(true),
        _ if text.eq_ignore_ascii_case(b"no") => Ok(false),
        _ => Err(Error::invalid(name, text, "yes or no")),
    }
}

fn parse_position(name: &str, text: &[u8]) -> Result<i32, Error> {
    let position = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    let expected = "a field's position, from 1, or from -1 for the last";
    position
        .filter(|n| *n != 0)
        .ok_or_else(|| Error::invalid(name, text, expected))
}

fn parse_campaign(name: &str, text: &[u8]) -> Result<RangeInclusive<u64>, Error> {
    // The year 5138. A later time was surely given in milliseconds.
    const LATEST: u64 = 99_999_999_999;
    let span = str::from_utf8(text).ok().and_then(|text| {
        let (from, until) = text.split_once("..")?;
        Some(parse_digits(from.as_bytes())?..=parse_digits(until.as_bytes())?)
    });
    let expected = "FROM..UNTIL in Unix seconds, with FROM no later than UNTIL";
    span.filter(|span| !span.is_empty() && *span.end() <= LATEST)
        .ok_or_else(|| Error::invalid(name, text, expected))
}
