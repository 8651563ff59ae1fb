//! The newline-separated items of one argument.

/// Items are the exact bytes between newlines; a final newline is optional.
#[derive(Clone)]
pub struct Blob<'a> {
    bytes: &'a [u8],
    newlines: memchr::Memchr<'a>,
    start: usize,
}

impl<'a> Blob<'a> {
    /// With [`Self::MAX_ITEMS`], holds an ordinary command to some tens of milliseconds.
    pub const MAX_BYTES: usize = 64 << 20;
    pub const MAX_ITEMS: usize = 1 << 22;

    /// `None` if the blob is past either limit.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let newlines = memchr::memchr_iter(b'\n', bytes);
        // An item takes at least a byte, so a short blob needs no counting.
        let fits = bytes.len() <= Self::MAX_ITEMS
            || bytes.len() <= Self::MAX_BYTES
                && newlines.clone().count() + usize::from(!bytes.ends_with(b"\n"))
                    <= Self::MAX_ITEMS;
        fits.then_some(Self {
            bytes,
            newlines,
            start: 0,
        })
    }
}

impl<'a> Iterator for Blob<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        if self.start >= self.bytes.len() {
            return None;
        }
        let end = self.newlines.next().unwrap_or(self.bytes.len());
        let item = &self.bytes[self.start..end];
        self.start = end + 1;
        Some(item)
    }
}
