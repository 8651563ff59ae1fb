//! Bloom filters and bitmaps.
