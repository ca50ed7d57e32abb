//! A stable counting sort, which arranges rows or other items by a dense group number in linear time.

use std::ops::Range;

/// An integer type in which callers hold group numbers.
pub trait GroupIndex: Copy {
    fn to_usize(self) -> usize;
}

impl GroupIndex for u32 {
    #[inline]
    fn to_usize(self) -> usize {
        self as usize
    }
}

impl GroupIndex for usize {
    #[inline]
    fn to_usize(self) -> usize {
        self
    }
}

/// Where each group lies in a list of items that is sorted by group. The list has fewer than 2^32 items.
pub struct GroupOffsets {
    /// The start of each group, and then the end of the last one.
    offsets: Vec<u32>,
}

impl GroupOffsets {
    /// Counts the items of each group. `groups` yields the group of every item, which is below `group_count`.
    pub fn count(groups: impl Iterator<Item = usize>, group_count: usize) -> Self {
        let mut offsets = vec![0; group_count + 1];
        for group in groups {
            offsets[group + 1] += 1;
        }
        let mut total = 0;
        for offset in &mut offsets {
            total += *offset;
            *offset = total;
        }
        Self { offsets }
    }

    /// The indices of one group's items in the sorted list.
    #[inline]
    pub fn range(&self, group: usize) -> Range<usize> {
        self.offsets[group] as usize..self.offsets[group + 1] as usize
    }

    /// The [`Self::range`] of every group in turn, empty groups included.
    pub fn ranges(&self) -> impl ExactSizeIterator<Item = Range<usize>> {
        self.offsets.windows(2).map(|bounds| bounds[0] as usize..bounds[1] as usize)
    }
}

/// Items sorted by group. The items of one group are in their original order.
pub struct SortedByGroup<T> {
    pub items: Vec<T>,
    pub offsets: GroupOffsets,
}

/// Sorts items by group. `items` yields each item after its group, which is below `group_count`.
pub fn counting_sort<T: Copy + Default>(
    items: impl Iterator<Item = (usize, T)> + Clone,
    group_count: usize,
) -> SortedByGroup<T> {
    let GroupOffsets { offsets: mut cursors } =
        GroupOffsets::count(items.clone().map(|(group, _)| group), group_count);
    let mut sorted = vec![T::default(); cursors[group_count] as usize];
    for (group, item) in items {
        let cursor = &mut cursors[group];
        sorted[*cursor as usize] = item;
        *cursor += 1;
    }
    // Each cursor has moved to the end of its group, which is the start of the next group.
    cursors.copy_within(..group_count, 1);
    cursors[0] = 0;
    SortedByGroup { items: sorted, offsets: GroupOffsets { offsets: cursors } }
}

/// Sorts the row indices `0..groups.len()` by group. `groups[row]` is a row's group, below `group_count`.
pub fn sort_rows_by_group<G: GroupIndex>(groups: &[G], group_count: usize) -> SortedByGroup<u32> {
    counting_sort(groups.iter().enumerate().map(|(row, group)| (group.to_usize(), row as u32)), group_count)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn rows_are_sorted_as_by_a_stable_sort_for_any_number_of_groups() {
        let mut rng = StdRng::seed_from_u64(1);
        for group_count in [1, 2, 5, 300] {
            for row_count in [0, 1, 7, 1000] {
                let groups: Vec<usize> = (0..row_count).map(|_| rng.random_range(0..group_count)).collect();
                let sorted = sort_rows_by_group(&groups, group_count);

                let mut expected: Vec<u32> = (0..row_count).collect();
                expected.sort_by_key(|row| groups[*row as usize]);
                assert_eq!(sorted.items, expected);
                assert_eq!(sorted.offsets.ranges().len(), group_count);
                for (group, range) in sorted.offsets.ranges().enumerate() {
                    assert_eq!(range, sorted.offsets.range(group));
                    assert_eq!(range.len(), groups.iter().filter(|other| **other == group).count());
                    assert!(sorted.items[range].iter().all(|row| groups[*row as usize] == group));
                }
            }
        }
    }

    #[test]
    fn no_groups_give_no_rows() {
        let sorted = sort_rows_by_group::<u32>(&[], 0);
        assert!(sorted.items.is_empty());
        assert_eq!(sorted.offsets.ranges().len(), 0);
    }
}
