//! What a reader asks the cache for. Each item's value is the JSON of its products, one to a line.

use std::ops::RangeInclusive;

use super::product::Product;

const PRODUCTS_PER_PAGE: u64 = 50;
const PRODUCTS_PER_SEARCH: u64 = 10;

/// The keys of every kind of item begin with one of these.
pub const PREFIXES: [&str; 3] = [PRODUCT, PAGE, SEARCH];
pub const PRODUCT: &str = "product:";
const PAGE: &str = "page:";
const SEARCH: &str = "search:";

/// Each kind is numbered from 1.
#[derive(Clone, Copy)]
pub enum Item {
    Product(u64),
    /// Built from cached products. It shares half of them with the next page.
    Page(u64),
    /// Built from one query, and tagged with the products that it found. No other search finds them.
    Search(u64),
}

impl Item {
    pub fn key(self) -> String {
        match self {
            Self::Product(id) => format!("{PRODUCT}{id}"),
            Self::Page(number) => format!("{PAGE}{number}"),
            Self::Search(number) => format!("{SEARCH}{number}"),
        }
    }

    /// The products that it shows.
    pub fn product_ids(self) -> RangeInclusive<u64> {
        let (before, count) = match self {
            Self::Product(id) => (id - 1, 1),
            Self::Page(number) => ((number - 1) * PRODUCTS_PER_PAGE / 2, PRODUCTS_PER_PAGE),
            Self::Search(number) => ((number - 1) * PRODUCTS_PER_SEARCH, PRODUCTS_PER_SEARCH),
        };
        before + 1..=before + count
    }

    /// Whether `value` shows each of its products as the row stood at some moment of a read.
    /// `updates_before` says how often each had been updated when the read began.
    pub fn is_right(
        self,
        value: &str,
        updates_before: &[u64],
        updates_now: impl Fn(u64) -> u64,
    ) -> bool {
        let mut lines = value.lines();
        let all_shown = self.product_ids().zip(updates_before).all(|(id, &before)| {
            lines.next().is_some_and(|line| {
                (before..=updates_now(id))
                    .any(|updates| line == Product::after(id, updates).to_json())
            })
        });
        all_shown && lines.next().is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Product 60 was updated once before the read and once during it.
    fn is_right_as_page_2(ids: RangeInclusive<u64>, updates_of_60: u64) -> bool {
        let only_60 = |id, updates| if id == 60 { updates } else { 0 };
        let line = |id| Product::after(id, only_60(id, updates_of_60)).to_json();
        let value = ids.map(line).collect::<Vec<_>>().join("\n");
        let before: Vec<u64> = (26..=75).map(|id| only_60(id, 1)).collect();
        Item::Page(2).is_right(&value, &before, |id| only_60(id, 2))
    }

    #[test]
    fn a_page_is_right_only_with_exactly_its_products_at_prices_from_during_the_read() {
        assert!(is_right_as_page_2(26..=75, 1));
        assert!(is_right_as_page_2(26..=75, 2));
        assert!(!is_right_as_page_2(26..=75, 0));
        assert!(!is_right_as_page_2(26..=75, 3));
        assert!(!is_right_as_page_2(26..=74, 1));
        assert!(!is_right_as_page_2(26..=76, 1));
        assert!(!is_right_as_page_2(27..=76, 1));
    }
}
