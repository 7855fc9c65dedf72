//! Searching sorted lists.

use std::ops::Range;

/// The items whose keys lie in `range`. They are few as a rule, so the end is sought from the start outwards.
pub fn within<T>(sorted: &[T], range: Range<u64>, key: impl Fn(&T) -> u64) -> &[T] {
    let rest = &sorted[sorted.partition_point(|item| key(item) < range.start)..];
    let (is_inside, mut reach) = (|item: &T| key(item) < range.end, 0);
    while rest.get(reach).is_some_and(is_inside) {
        reach = 2 * reach + 1;
    }
    &rest[..rest[..reach.min(rest.len())].partition_point(is_inside)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_gives_the_items_in_it() {
        let list: Vec<u64> = (0..40).map(|number| number / 3 * 2).collect();
        for range in (0..30).flat_map(|start| (0..30).map(move |end| start..end)) {
            let expected: Vec<_> = (list.iter().copied().filter(|it| range.contains(it))).collect();
            assert_eq!(within(&list, range, |&item| item), expected);
        }
    }
}
