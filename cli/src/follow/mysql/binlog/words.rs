//! Splits SQL into words, as far as is needed to see what a statement does and to which tables.

#[derive(Debug, PartialEq)]
pub enum Token<'a> {
    /// A keyword, a number, or a name without quotes.
    Word(&'a [u8]),
    /// In backticks, or in the double quotes that `ANSI_QUOTES` allows.
    Quoted(Vec<u8>),
    /// A string, whose content never matters.
    Text,
    Mark(u8),
}

impl Token<'_> {
    /// Whether it is one of these keywords, which have spaces between them.
    pub fn is(&self, keywords: &str) -> bool {
        let Self::Word(word) = self else { return false };
        let mut keywords = keywords.split(' ');
        keywords.any(|keyword| keyword.as_bytes().eq_ignore_ascii_case(word))
    }

    pub fn name(&self) -> Option<&[u8]> {
        match self {
            Self::Word(word) => Some(word),
            Self::Quoted(name) => Some(name),
            _ => None,
        }
    }
}

pub struct Tokens<'a> {
    rest: &'a [u8],
    /// Inside `/*! */`, whose content the server runs.
    is_in_versioned_comment: bool,
}

impl<'a> Tokens<'a> {
    pub fn new(sql: &'a [u8]) -> Self {
        Self {
            rest: sql,
            is_in_versioned_comment: false,
        }
    }

    fn take_while(&mut self, belongs: impl Fn(&u8) -> bool) -> &'a [u8] {
        let length = self.rest.iter().take_while(|byte| belongs(byte)).count();
        self.rest.split_off(..length).unwrap_or_default()
    }

    /// Begins after the opening quote.
    fn quoted(&mut self, quote: u8) -> Vec<u8> {
        let mut content = Vec::new();
        while let Some(&byte) = self.rest.split_off_first() {
            let is_doubled = byte == quote && self.rest.first() == Some(&quote);
            if is_doubled || byte == b'\\' && quote != b'`' {
                content.extend(self.rest.split_off_first());
            } else if byte == quote {
                break;
            } else {
                content.push(byte);
            }
        }
        content
    }
}

fn is_in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            match self.rest {
                [] => return None,
                [..=b' ', rest @ ..] => self.rest = rest,
                [b'#', ..] | [b'-', b'-', ..=b' ', ..] => {
                    self.take_while(|&byte| byte != b'\n');
                }
                [b'/', b'*', b'!', rest @ ..] | [b'/', b'*', b'M', b'!', rest @ ..] => {
                    (self.rest, self.is_in_versioned_comment) = (rest, true);
                    self.take_while(u8::is_ascii_digit);
                }
                [b'*', b'/', rest @ ..] if self.is_in_versioned_comment => {
                    (self.rest, self.is_in_versioned_comment) = (rest, false);
                }
                [b'/', b'*', rest @ ..] => {
                    let end = rest.windows(2).position(|pair| pair == b"*/");
                    self.rest = end.map_or(&[], |end| &rest[end + 2..]);
                }
                [first, ..] if is_in_word(first) => {
                    return Some(Token::Word(self.take_while(is_in_word)));
                }
                [first, rest @ ..] => {
                    self.rest = rest;
                    return Some(match *first {
                        b'`' | b'"' => Token::Quoted(self.quoted(*first)),
                        b'\'' => {
                            self.quoted(b'\'');
                            Token::Text
                        }
                        mark => Token::Mark(mark),
                    });
                }
            }
        }
    }
}

/// A table's name, with its schema if it has one.
pub type Name<'t> = (Option<&'t [u8]>, &'t [u8]);

/// Takes `table` or `schema.table` off the front.
pub fn take_name<'t>(tokens: &mut &'t [Token]) -> Option<Name<'t>> {
    let first = tokens.split_off_first()?.name()?;
    let [Token::Mark(b'.'), second, rest @ ..] = *tokens else {
        return Some((None, first));
    };
    *tokens = rest;
    Some((Some(first), second.name()?))
}

/// Takes any of these keywords off the front, for as long as there is one.
pub fn skip(tokens: &mut &[Token], keywords: &str) {
    while tokens.first().is_some_and(|token| token.is(keywords)) {
        *tokens = &tokens[1..];
    }
}

/// Splits at the commas that are outside all parentheses.
pub fn clauses<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let mut depth = 0i64;
    tokens.split(move |token| {
        depth += i64::from(*token == Token::Mark(b'(')) - i64::from(*token == Token::Mark(b')'));
        depth == 0 && *token == Token::Mark(b',')
    })
}
