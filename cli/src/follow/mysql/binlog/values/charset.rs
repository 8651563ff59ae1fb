//! The log has text in its column's character set, and keys have it in UTF-8.

use std::borrow::Cow;

use encoding_rs::Encoding;

use super::super::bytes::big_endian;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charset {
    Utf8,
    Utf32,
    /// The server converts it just as this does.
    Like(&'static Encoding),
    /// Only its ASCII can be read.
    Other,
}

impl Charset {
    pub fn named(name: &str) -> Self {
        Self::Like(match name {
            "utf8mb4" | "utf8mb3" | "utf8" | "binary" => return Self::Utf8,
            "utf32" => return Self::Utf32,
            "latin1" => encoding_rs::WINDOWS_1252,
            "latin2" => encoding_rs::ISO_8859_2,
            "cp1250" => encoding_rs::WINDOWS_1250,
            "cp1251" => encoding_rs::WINDOWS_1251,
            "gbk" => encoding_rs::GBK,
            "euckr" => encoding_rs::EUC_KR,
            "cp932" => encoding_rs::SHIFT_JIS,
            "ucs2" | "utf16" => encoding_rs::UTF_16BE,
            "utf16le" => encoding_rs::UTF_16LE,
            _ => return Self::Other,
        })
    }

    pub fn to_utf8(self, bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
        Some(match self {
            Self::Utf8 => bytes.into(),
            Self::Other => bytes.is_ascii().then_some(bytes)?.into(),
            Self::Utf32 => {
                let characters = bytes
                    .chunks(4)
                    .map(|four| char::from_u32(big_endian(four) as u32));
                characters.collect::<Option<String>>()?.into_bytes().into()
            }
            Self::Like(encoding) => {
                match encoding.decode_without_bom_handling_and_without_replacement(bytes)? {
                    Cow::Borrowed(same) => same.as_bytes().into(),
                    Cow::Owned(converted) => converted.into_bytes().into(),
                }
            }
        })
    }
}
