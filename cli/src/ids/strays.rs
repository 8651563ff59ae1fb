//! A few words among ids that are otherwise numbers: a total, or `NaN` where an id once stood.

use anyhow::{Result, bail};

use super::clean::excerpt;

/// With more different words than this, words are taken to be ids too.
const FEW: usize = 3;

#[derive(Default)]
pub struct Strays {
    numbers: usize,
    /// Different words, each with its first line.
    words: Vec<(Vec<u8>, u64)>,
}

impl Strays {
    pub fn note(&mut self, id: &[u8], line: impl FnOnce() -> u64) {
        if self.words.len() > FEW {
            return;
        }
        // This is how databases print a row that has no id.
        let is_null = matches!(id, b"NULL" | br"\N");
        let digits = id.strip_prefix(b"-").unwrap_or(id);
        if !digits.is_empty() && digits.iter().all(u8::is_ascii_digit) {
            self.numbers += 1;
        } else if !is_null && self.words.iter().all(|(word, _)| word != id) {
            self.words.push((id.to_vec(), line()));
        }
    }

    pub fn check(&self) -> Result<()> {
        match self.words.first() {
            Some((word, line)) if self.words.len() <= FEW && self.numbers > FEW => bail!(
                "line {line}: {} stands among ids that are numbers; mend or remove it, or add \
                 --verbatim if it is an id",
                excerpt(word)
            ),
            _ => Ok(()),
        }
    }
}
