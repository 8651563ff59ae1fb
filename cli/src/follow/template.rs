//! A key or a tag with places for columns, such as `product:{id}`.

use std::mem;

use anyhow::{Context, Result, bail, ensure};

use super::source::Value;
use super::spelling::{self, Spelling};
use crate::text::is_invisible;

/// Each column can have four spellings, and every combination of them is a name.
const MAX_FIELDS: usize = 8;
/// Texts whose first letter some library escapes, since they spell its none, true or false.
const WORDS: [&str; 8] = [
    "None",
    "True",
    "False",
    "null",
    "undefined",
    "true",
    "false",
    "<nil>",
];

#[derive(Debug)]
pub struct Template {
    pub text: String,
    fields: Vec<Field>,
    end: String,
}

#[derive(Debug)]
struct Field {
    before: String,
    /// An index into the row.
    column: usize,
    /// The characters to percent-encode. It is empty if the value goes in as it is.
    escaped: Vec<String>,
}

impl Template {
    /// Only a key's fields are escaped. `column` gives the index of a column's name.
    pub fn parse(text: &str, is_key: bool, mut column: impl FnMut(&str) -> usize) -> Result<Self> {
        ensure!(!text.is_empty(), "it is empty");
        ensure!(
            !text.contains(is_invisible) && text.trim() == text,
            "it has an invisible character, or a space at one end"
        );
        let (mut fields, mut literal, mut rest) = (Vec::new(), String::new(), text);
        while let Some(at) = rest.find(['{', '}']) {
            literal.push_str(&rest[..at]);
            let (brace, after) = rest[at..].split_at(1);
            if let Some(after) = after.strip_prefix(brace) {
                literal.push_str(brace);
                rest = after;
                continue;
            }
            let field = after.split_once('}');
            let (inside, after) = field
                .filter(|(inside, _)| brace == "{" && !inside.contains('{'))
                .context("a brace has no partner; write {{ or }} for a brace of the key itself")?;
            let (name, is_raw) = match inside.split_once(':') {
                None => (inside, false),
                Some((name, "raw")) => (name, true),
                Some(_) => bail!("only :raw can come after a column's name"),
            };
            ensure!(
                !name.is_empty(),
                "name a column in the braces, as in {{id}}"
            );
            fields.push(Field {
                before: mem::take(&mut literal),
                column: column(name),
                escaped: Vec::from_iter((is_key && !is_raw).then(|| ":".to_owned())),
            });
            rest = after;
        }
        ensure!(
            fields.len() <= MAX_FIELDS,
            "it has over {MAX_FIELDS} columns"
        );
        add_separators(&mut fields)?;
        Ok(Self {
            text: text.to_owned(),
            fields,
            end: literal + rest,
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.fields.iter().map(|field| field.column)
    }

    /// The text before the first column.
    pub fn prefix(&self) -> &str {
        self.fields.first().map_or(&self.end, |field| &field.before)
    }

    /// With this text in the place of every column.
    pub fn sample(&self, value: &str) -> Vec<u8> {
        let fields = self.fields.iter().flat_map(|field| [&*field.before, value]);
        let parts: String = fields.chain([&*self.end]).collect();
        parts.into_bytes()
    }

    /// Gives each name that the row may have. `name` is room to work in.
    pub fn fill(&self, row: &[Value], name: &mut Vec<u8>, take: &mut dyn FnMut(&[u8])) {
        name.clear();
        self.fill_from(0, row, name, take);
    }

    fn fill_from(&self, n: usize, row: &[Value], name: &mut Vec<u8>, take: &mut dyn FnMut(&[u8])) {
        let Some(field) = self.fields.get(n) else {
            name.extend_from_slice(self.end.as_bytes());
            return take(name);
        };
        name.extend_from_slice(field.before.as_bytes());
        let start = name.len();
        spelling::for_each(&row[field.column], &mut |spelling| {
            name.truncate(start);
            match spelling {
                Spelling::Text(text) if !field.escaped.is_empty() => {
                    field.escape(text, name);
                    let is_it = |word: &&str| word.as_bytes() == &name[start..];
                    if let Some(word) = WORDS.into_iter().find(is_it) {
                        self.fill_from(n + 1, row, name, take);
                        name.truncate(start);
                        percent_encode(&word.as_bytes()[..1], name);
                        name.extend_from_slice(&word.as_bytes()[1..]);
                    }
                }
                Spelling::Text(text) | Spelling::Word(text) => name.extend_from_slice(text),
            }
            self.fill_from(n + 1, row, name, take);
        });
    }
}

/// Two fields with no colon between them must not hold the character that parts them.
fn add_separators(fields: &mut [Field]) -> Result<()> {
    for n in 1..fields.len() {
        let between = fields[n].before.clone();
        let pair = fields[n - 1..=n].iter_mut();
        for field in pair.filter(|field| !field.escaped.is_empty() && !between.contains(':')) {
            let separator = between
                .chars()
                .find(|c| !c.is_ascii_hexdigit() && *c != '%');
            let separator = separator
                .context("nothing shows where one column ends and the next begins; put : there")?;
            field.escaped.push(separator.into());
        }
    }
    Ok(())
}

impl Field {
    fn escape(&self, mut text: &[u8], name: &mut Vec<u8>) {
        while let [first, after @ ..] = text {
            let looks_encoded = *first == b'%'
                && matches!(after, [a, b, ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
            let mut characters = self.escaped.iter().map(String::as_bytes);
            let found = characters.find(|character| text.starts_with(character));
            match found.or(looks_encoded.then_some(b"%")) {
                Some(character) => {
                    percent_encode(character, name);
                    text = &text[character.len()..];
                }
                None => {
                    name.push(*first);
                    text = after;
                }
            }
        }
    }
}

fn percent_encode(bytes: &[u8], name: &mut Vec<u8>) {
    for byte in bytes {
        name.extend_from_slice(percent_encoding::percent_encode_byte(*byte).as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::follow::source::Kind;

    fn names(template: &str, is_key: bool, row: &[Value]) -> Vec<String> {
        let template = Template::parse(template, is_key, |name| usize::from(name == "b")).unwrap();
        let mut names = Vec::new();
        let mut take = |name: &[u8]| names.push(String::from_utf8_lossy(name).into_owned());
        template.fill(row, &mut Vec::new(), &mut take);
        names
    }

    fn known(kind: Kind, text: &str) -> Value<'_> {
        Value::Known(kind, text.as_bytes().into())
    }

    #[test]
    fn a_key_is_escaped_as_the_libraries_escape_it() {
        for (template, a, b, expected) in [
            ("doc:{a}", "7", "", &["doc:7"][..]),
            ("doc:{a}", "", "", &["doc:"]),
            ("doc:{a}", "a:b", "", &["doc:a%3Ab"]),
            ("doc:{a}", "a%3Ab", "", &["doc:a%253Ab"]),
            ("doc:{a}", "100% 商", "", &["doc:100% 商"]),
            ("doc:{a}:x", "None", "", &["doc:None:x", "doc:%4Eone:x"]),
            ("{a}-{b}", "x-y", "z-", &["x%2Dy-z%2D"]),
            ("{a}a·{b}", "·", "a", &["%C2%B7a·a"]),
            ("{a}-:{b}", "x-y", "z", &["x-y-:z"]),
            ("u:{{{a}}}:{b}", "1", "2", &["u:{1}:2"]),
            ("{a:raw}{b:raw}", "a:b", "None", &["a:bNone"]),
        ] {
            let row = [known(Kind::Text, a), known(Kind::Text, b)];
            assert_eq!(names(template, true, &row), expected);
        }
    }

    #[test]
    fn a_tag_is_not_escaped() {
        let row = [known(Kind::Text, "a:%3A"), known(Kind::Text, "None")];
        assert_eq!(names("t:{a}{b}", false, &row), ["t:a:%3ANone"]);
    }

    #[test]
    fn a_value_with_several_spellings_gives_them_all() {
        let uuid = "30313233-3435-3637-3839-3a3b3c3d3e3f";
        let hex = uuid.replace('-', "");
        let binary = ["0123456789:;<=>?", &hex.to_uppercase(), &hex, uuid];
        for (value, expected) in [
            (Value::Null, &["None", "null", "<nil>"][..]),
            (known(Kind::Boolean, "f"), &["f", "false", "False", "0"]),
            (known(Kind::Padded, "a b  "), &["a b  ", "a b"]),
            (known(Kind::Fractional, "100"), &["100"]),
            (known(Kind::Fractional, "1.50"), &["1.50", "1.5"]),
            (known(Kind::Fractional, "10.00"), &["10.00", "10", "10.0"]),
            (known(Kind::Fractional, "1.5e+20"), &["1.5e+20"]),
            (known(Kind::Binary, binary[0]), &binary),
        ] {
            assert_eq!(names("{a}", false, &[value]), expected);
        }
        let row = [known(Kind::Padded, "a "), known(Kind::Padded, "b ")];
        assert_eq!(
            names("{a}:{b}", true, &row),
            ["a :b ", "a :b", "a:b ", "a:b"]
        );
    }

    #[test]
    fn a_template_that_could_be_misread_is_refused() {
        for (text, problem) in [
            ("", "empty"),
            ("a:{id} ", "a space"),
            ("a:\u{200b}{id}", "invisible"),
            ("a:{id", "no partner"),
            ("a:id}", "no partner"),
            ("a:{}", "name a column"),
            ("a:{id:05d}", "only :raw"),
            ("{a}{b}", "put : there"),
            ("{a}0f{b}", "put : there"),
            (&"{a}:".repeat(9), "over 8"),
        ] {
            let error = Template::parse(text, true, |_| 0).unwrap_err().to_string();
            assert!(error.contains(problem), "{text}: {error}");
        }
    }
}
