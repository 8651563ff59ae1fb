//! Which characters of a user's text can be shown as they are.

/// Letters, marks and signs of any script, but nothing that controls a terminal or has no shape.
pub fn is_printable(character: char) -> bool {
    // After a letter, a combining mark is not escaped.
    let after_a_letter = format!("a{character}");
    matches!(character, '\'' | '"' | '\\') || after_a_letter.escape_debug().count() == 2
}

/// Keeps the printable characters beyond ASCII, and gives every other byte to `escape`.
pub(crate) fn escape_all_but_text(bytes: &[u8], escape: impl Fn(u8) -> String) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if !character.is_ascii() && is_printable(character) {
                text.push(character);
            } else {
                text.extend(character.to_string().bytes().map(&escape));
            }
        }
        text.extend(chunk.invalid().iter().copied().map(&escape));
    }
    text
}
