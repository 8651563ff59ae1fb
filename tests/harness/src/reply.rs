//! A reply exactly as the server typed it, so that tests can tell RESP2 from RESP3.

use std::fmt;
use std::io::{self, BufRead};

#[derive(Clone, PartialEq)]
pub enum Reply {
    Nil,
    Simple(String),
    Error(String),
    Int(i64),
    Bool(bool),
    Double(f64),
    Bulk(Vec<u8>),
    Array(Vec<Reply>),
    Map(Vec<(Reply, Reply)>),
    Push(Vec<Reply>),
}

impl Reply {
    pub(crate) fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        from.read_until(b'\n', &mut line)?;
        let Some([kind, rest @ ..]) = line.strip_suffix(b"\r\n") else {
            return Err(io::ErrorKind::UnexpectedEof.into());
        };
        let rest = String::from_utf8_lossy(rest).into_owned();
        let number = || rest.parse::<i64>().map_err(io::Error::other);
        Ok(match kind {
            b'+' => Self::Simple(rest),
            b'-' => Self::Error(rest),
            b':' => Self::Int(number()?),
            b'#' => Self::Bool(rest == "t"),
            b',' => Self::Double(rest.parse().map_err(io::Error::other)?),
            b'_' => Self::Nil,
            b'$' | b'*' if rest == "-1" => Self::Nil,
            b'$' | b'=' => {
                let mut bytes = vec![0; number()? as usize + 2];
                from.read_exact(&mut bytes)?;
                bytes.truncate(bytes.len() - 2);
                Self::Bulk(bytes)
            }
            b'*' | b'~' => Self::Array(Self::read_many(from, number()?)?),
            b'>' => Self::Push(Self::read_many(from, number()?)?),
            b'%' => Self::Map(Self::Array(Self::read_many(from, number()? * 2)?).pairs()),
            _ => {
                return Err(io::Error::other(format!(
                    "not RESP: {}",
                    line.escape_ascii()
                )));
            }
        })
    }

    fn read_many(from: &mut impl BufRead, count: i64) -> io::Result<Vec<Self>> {
        (0..count).map(|_| Self::read(from)).collect()
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            other => panic!("expected an integer, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bulk(bytes) => bytes,
            Self::Simple(text) => text.as_bytes(),
            other => panic!("expected a string, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) | Self::Push(items) => items,
            other => panic!("expected an array, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        match self {
            Self::Error(text) => text,
            other => panic!("expected an error, got {other:?}"),
        }
    }

    /// The entries of a RESP3 map, or of the flat array that stands for one in RESP2.
    #[track_caller]
    pub fn pairs(&self) -> Vec<(Self, Self)> {
        match self {
            Self::Map(pairs) => pairs.clone(),
            flat => flat
                .items()
                .chunks(2)
                .map(|p| (p[0].clone(), p[1].clone()))
                .collect(),
        }
    }

    #[track_caller]
    pub fn field(&self, name: &str) -> Self {
        match self.pairs().into_iter().find(|(key, _)| *key == name) {
            Some((_, value)) => value,
            None => panic!("no field {name} in {self:?}"),
        }
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, text: &&str) -> bool {
        matches!(self, Self::Bulk(_) | Self::Simple(_)) && self.bytes() == text.as_bytes()
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, number: &i64) -> bool {
        *self == Self::Int(*number)
    }
}

/// A compact form for assertions, such as `[hit, v1, nil]`.
impl fmt::Display for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("nil"),
            Self::Simple(text) => f.write_str(text),
            Self::Error(text) => write!(f, "(error) {text}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Bool(flag) => write!(f, "{flag}"),
            Self::Double(number) => write!(f, "{number}"),
            Self::Bulk(bytes) => write!(f, "{}", bytes.escape_ascii()),
            Self::Array(items) | Self::Push(items) => {
                let items: Vec<String> = items.iter().map(Self::to_string).collect();
                write!(f, "[{}]", items.join(", "))
            }
            Self::Map(pairs) => {
                let pairs: Vec<String> = pairs.iter().map(|(k, v)| format!("{k}: {v}")).collect();
                write!(f, "{{{}}}", pairs.join(", "))
            }
        }
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Bulk(_) | Self::Simple(_) => write!(f, "\"{self}\""),
            _ => write!(f, "{self}"),
        }
    }
}
