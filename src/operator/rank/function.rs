//! The SQL ranking functions, applied to the rows of one `PARTITION BY` key.

use crate::operator::sort::RowComparator;

/// The function that numbers rows in a Top-N.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankFunction {
    /// Every row has its own number.
    RowNumber,
    /// Rows with equal sort keys share a rank, and leave a gap after it.
    Rank,
    /// Rows with equal sort keys share a rank, and leave no gap.
    DenseRank,
}

impl RankFunction {
    /// Calls `visit` with each of `rows` whose rank is at most `limit`, in order, and with its rank. `rows` are the
    /// indices of one key's rows, and are reordered.
    pub fn for_each_ranked(
        self,
        comparator: &RowComparator,
        mut rows: &mut [u32],
        limit: usize,
        mut visit: impl FnMut(u32, usize),
    ) {
        if self == Self::RowNumber {
            rows = select_first(comparator, rows, limit);
        }
        rows.sort_unstable_by(|a, b| comparator.compare(*a, *b));
        let mut rank = 0;
        for (index, row) in rows.iter().enumerate() {
            let ties_with_previous =
                || index > 0 && comparator.compare_sort_keys(rows[index - 1], *row).is_eq();
            rank = match self {
                Self::Rank | Self::DenseRank if ties_with_previous() => rank,
                Self::DenseRank => rank + 1,
                Self::RowNumber | Self::Rank => index + 1,
            };
            if rank > limit {
                break;
            }
            visit(*row, rank);
        }
    }
}

/// Moves the `count` rows that sort first to the front of `rows` by quickselect, and returns them, unsorted.
pub(super) fn select_first<'a>(
    comparator: &RowComparator,
    rows: &'a mut [u32],
    count: usize,
) -> &'a mut [u32] {
    if count >= rows.len() {
        return rows;
    }
    if count > 0 {
        rows.select_nth_unstable_by(count - 1, |a, b| comparator.compare(*a, *b));
    }
    &mut rows[..count]
}
