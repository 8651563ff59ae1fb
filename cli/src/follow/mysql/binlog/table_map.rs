//! The event that says how the next rows of a table are laid out.

use anyhow::{Context, Result, bail, ensure};

use super::bytes::Bytes;
use super::watched::same_but_for_case;

/// How one column's values are stored.
#[derive(Debug, PartialEq)]
pub enum Layout {
    Integer {
        width: usize,
    },
    Float,
    Double,
    Decimal {
        digits: usize,
        scale: usize,
    },
    Bits {
        width: usize,
    },
    Year,
    Date,
    /// Each has this many digits after the second.
    Time(usize),
    DateTime(usize),
    Timestamp(usize),
    /// `CHAR` or `BINARY`, without its padding.
    Fixed {
        width: usize,
    },
    /// After a length of so many bytes.
    Variable {
        prefix: usize,
    },
    Json {
        prefix: usize,
    },
    Enum {
        width: usize,
        labels: Vec<Vec<u8>>,
    },
    Set {
        width: usize,
        labels: Vec<Vec<u8>>,
    },
}

impl Layout {
    fn parse(code: u8, details: &mut Bytes) -> Result<Self> {
        let mut detail = || details.byte().map(usize::from);
        let mut at_most = |most| {
            let number = detail()?;
            ensure!(number <= most, "a column has an impossible size");
            Ok(number)
        };
        Ok(match code {
            1 => Self::Integer { width: 1 },
            2 => Self::Integer { width: 2 },
            9 => Self::Integer { width: 3 },
            3 => Self::Integer { width: 4 },
            8 => Self::Integer { width: 8 },
            4 => detail().map(|_| Self::Float)?,
            5 => detail().map(|_| Self::Double)?,
            10 => Self::Date,
            13 => Self::Year,
            17 => Self::Timestamp(at_most(6)?),
            18 => Self::DateTime(at_most(6)?),
            19 => Self::Time(at_most(6)?),
            16 => Self::Bits {
                width: at_most(7)?.min(1) + at_most(8)?,
            },
            246 => {
                let digits = at_most(65)?;
                let scale = at_most(digits)?;
                Self::Decimal { digits, scale }
            }
            // `VARCHAR`, and MariaDB's compressed one.
            15 | 141 => Self::Variable {
                prefix: if details.little_endian(2)? > 255 {
                    2
                } else {
                    1
                },
            },
            // MariaDB's compressed `BLOB`, `VECTOR`, `BLOB` and `GEOMETRY`.
            140 | 242 | 252 | 255 => Self::Variable {
                prefix: at_most(4)?,
            },
            245 => Self::Json {
                prefix: at_most(4)?,
            },
            254 => match (detail()?, detail()?, Vec::new()) {
                (247, width @ ..=2, labels) => Self::Enum { width, labels },
                (248, width @ ..=8, labels) => Self::Set { width, labels },
                (247 | 248, ..) => bail!("a column has an impossible size"),
                // Two more bits of the width are hidden, inverted, in the real type.
                (real_type, low, _) => Self::Fixed {
                    width: (!real_type & 0x30) << 4 | low,
                },
            },
            _ => bail!("a column has the unknown type {code}"),
        })
    }

    /// The bytes of the next value, without their length.
    pub fn take<'a>(&self, row: &mut Bytes<'a>) -> Result<&'a [u8]> {
        match *self {
            Self::Integer { width }
            | Self::Bits { width }
            | Self::Enum { width, .. }
            | Self::Set { width, .. } => row.take(width),
            Self::Float => row.take(4),
            Self::Double => row.take(8),
            Self::Decimal { digits, scale } => {
                row.take(decimal_bytes(digits - scale) + decimal_bytes(scale))
            }
            Self::Year => row.take(1),
            Self::Date => row.take(3),
            Self::Time(digits) => row.take(3 + digits.div_ceil(2)),
            Self::Timestamp(digits) => row.take(4 + digits.div_ceil(2)),
            Self::DateTime(digits) => row.take(5 + digits.div_ceil(2)),
            Self::Fixed { width } => row.prefixed(if width > 255 { 2 } else { 1 }),
            Self::Variable { prefix } | Self::Json { prefix } => row.prefixed(prefix),
        }
    }
}

/// Nine digits take four bytes.
pub fn decimal_bytes(digits: usize) -> usize {
    digits / 9 * 4 + (digits % 9).div_ceil(2)
}

/// The start of the event, which is all that is read of a table that does not matter.
pub struct Heading<'a> {
    pub id: u64,
    pub schema: &'a [u8],
    pub name: &'a [u8],
    pub rest: &'a [u8],
}

impl<'a> Heading<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self> {
        let mut body = Bytes(body);
        let id = body.little_endian(6)?;
        let _flags = body.take(2)?;
        let mut name = || {
            let name = body.prefixed(1)?;
            body.take(1).map(|_nul| name)
        };
        Ok(Self {
            id,
            schema: name()?,
            name: name()?,
            rest: body.0,
        })
    }
}

pub struct Columns {
    pub layouts: Vec<Layout>,
    /// Only with `binlog_row_metadata=FULL`.
    pub names: Option<Vec<Vec<u8>>>,
}

impl Columns {
    pub fn parse(rest: &[u8]) -> Result<Self> {
        const NAMES: u8 = 4;
        const SET_LABELS: u8 = 5;
        const ENUM_LABELS: u8 = 6;
        let mut rest = Bytes(rest);
        let (codes, mut details) = (rest.counted()?, Bytes(rest.counted()?));
        let layouts = codes.iter().map(|&code| Layout::parse(code, &mut details));
        let mut layouts = layouts.collect::<Result<Vec<_>>>()?;
        let _nullable = rest.bitmap(codes.len())?;
        let mut names = None;
        while !rest.0.is_empty() {
            let (field, mut content) = (rest.byte()?, Bytes(rest.counted()?));
            if field == NAMES {
                names = Some(strings(&mut content, codes.len())?);
            }
            for layout in &mut layouts {
                if let (Layout::Set { labels, .. }, SET_LABELS)
                | (Layout::Enum { labels, .. }, ENUM_LABELS) = (layout, field)
                {
                    let count = content.packed()?;
                    *labels = strings(&mut content, count)?;
                }
            }
        }
        Ok(Self { layouts, names })
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let mut names = self.names.iter().flatten();
        names.position(|given| same_but_for_case(name, given))
    }
}

fn strings(content: &mut Bytes, count: usize) -> Result<Vec<Vec<u8>>> {
    let strings = (0..count).map(|_| content.counted().map(<[u8]>::to_vec));
    strings
        .collect::<Result<_>>()
        .context("its names are incomplete")
}
