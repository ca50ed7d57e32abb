//! The rows of each key's policy window, as linked lists of row numbers that run through the log.
//!
//! A list is its newest row and its length, with links from each row to the previous one. So dropping the oldest row
//! only shortens the length. Windows that evict by *measure*, a row's `DELTA` value or arrival time as an integer,
//! must read their oldest row, so they are linked forwards too.

use crate::operator::policy::delta::DeltaThreshold;

/// The rows of one key's window at the moment when it fires or is evicted. It is never empty.
#[derive(Clone, Copy)]
pub struct Firing<'a> {
    /// The key's id.
    pub key: usize,
    /// The number of rows.
    pub len: u32,
    /// This many of the first rows were the last rows of the key's previous firing. It may be understated.
    pub overlap: u32,
    newest_row: u32,
    previous_rows: &'a [u32],
}

impl Firing<'_> {
    /// Appends the numbers of the window's last `count` rows to `rows`, in arrival order.
    #[inline]
    pub fn append_last_rows(&self, count: u32, rows: &mut Vec<u32>) {
        if count == 1 {
            rows.push(self.newest_row);
            return;
        }
        let start = rows.len();
        rows.extend(walk_backwards(self.previous_rows, self.newest_row, count));
        rows[start..].reverse();
    }
}

/// `count` rows of a list, from `row` towards the oldest.
fn walk_backwards(previous_rows: &[u32], mut row: u32, count: u32) -> impl Iterator<Item = u32> {
    (0..count).map(move |_| {
        let current = row;
        row = previous_rows[current as usize];
        current
    })
}

/// The list of one key.
#[derive(Clone, Copy, Default)]
struct ListTail {
    newest_row: u32,
    len: u32,
    /// How many of the newest rows have been in no firing. It may be overstated.
    unfired_rows: u32,
}

/// The old end of a list that is evicted by measure.
#[derive(Clone, Copy, Default)]
struct ListHead {
    oldest_row: u32,
    /// No row's measure is larger.
    max_measure: i128,
    /// No row that came after one with a larger measure has a smaller measure than this. Only such out-of-order
    /// rows can be due for eviction when the oldest row is not. `i128::MAX` if there are none.
    min_out_of_order_measure: i128,
}

/// One list of rows for each key id.
#[derive(Default)]
pub(super) struct RowLists {
    /// By key id.
    tails: Vec<ListTail>,
    /// For each row of the log, the previous row in its list. A link that leads out of a list is meaningless.
    previous_rows: Vec<u32>,
    /// The number of rows in all lists.
    live_rows: usize,
    /// Whether rows are evicted by measure. If not, the fields below stay empty.
    has_measures: bool,
    /// By key id.
    heads: Vec<ListHead>,
    /// For each row of the log, the next row in its list.
    next_rows: Vec<u32>,
    /// For each row of the log, its measure.
    measures: Vec<i128>,
}

impl RowLists {
    pub fn new(has_measures: bool) -> Self {
        Self { has_measures, ..Self::default() }
    }

    /// The number of rows in all lists.
    pub fn live_rows(&self) -> usize {
        self.live_rows
    }

    pub fn memory_bytes(&self) -> usize {
        self.tails.capacity() * size_of::<ListTail>()
            + self.heads.capacity() * size_of::<ListHead>()
            + (self.previous_rows.capacity() + self.next_rows.capacity()) * size_of::<u32>()
            + self.measures.capacity() * size_of::<i128>()
    }

    /// Adds empty lists until there is one for each of `key_count` keys.
    pub fn resize(&mut self, key_count: usize) {
        self.tails.resize(key_count, ListTail::default());
        if self.has_measures {
            self.heads.resize(key_count, ListHead::default());
        }
    }

    /// The number of rows in a key's list.
    #[inline]
    pub fn len(&self, key: usize) -> u64 {
        self.tails[key].len.into()
    }

    /// Appends the next row of the log to a key's list.
    #[inline]
    pub fn push(&mut self, key: usize, measure: i128) {
        let row = self.previous_rows.len() as u32;
        self.previous_rows.push(0);
        if self.has_measures {
            self.next_rows.push(0);
            self.measures.push(measure);
        }
        self.link(key, row);
    }

    /// Leaves the next row of the log out of all lists. Only lists without measures support this.
    pub fn skip_row(&mut self) {
        self.previous_rows.push(0);
    }

    /// Makes `row` the newest of a key's list.
    #[inline]
    fn link(&mut self, key: usize, row: u32) {
        let tail = &mut self.tails[key];
        self.previous_rows[row as usize] = tail.newest_row;
        if self.has_measures {
            let head = &mut self.heads[key];
            let measure = self.measures[row as usize];
            if tail.len == 0 {
                *head =
                    ListHead { oldest_row: row, max_measure: measure, min_out_of_order_measure: i128::MAX };
            } else {
                self.next_rows[tail.newest_row as usize] = row;
                if measure < head.max_measure {
                    head.min_out_of_order_measure = head.min_out_of_order_measure.min(measure);
                } else {
                    head.max_measure = measure;
                }
            }
        }
        *tail = ListTail {
            newest_row: row,
            len: tail.len + 1,
            unfired_rows: tail.unfired_rows.min(tail.len) + 1,
        };
        self.live_rows += 1;
    }

    #[inline]
    fn pop_oldest(&mut self, key: usize) {
        self.tails[key].len -= 1;
        self.live_rows -= 1;
        if self.has_measures {
            let head = &mut self.heads[key];
            head.oldest_row = self.next_rows[head.oldest_row as usize];
        }
    }

    /// Keeps at most the newest `len` rows of a key's list.
    #[inline]
    pub fn keep_newest(&mut self, key: usize, len: u64) {
        while self.len(key) > len {
            self.pop_oldest(key);
        }
    }

    pub fn clear(&mut self, key: usize) {
        self.live_rows -= self.tails[key].len as usize;
        self.tails[key] = ListTail::default();
    }

    /// Drops the rows of a key that `measure` exceeds by more than `threshold`. Returns whether there were any.
    #[inline]
    pub fn evict(&mut self, key: usize, threshold: DeltaThreshold, measure: i128) -> bool {
        let len_before = self.len(key);
        let is_expired = |old_measure: i128| threshold.is_exceeded(measure, old_measure);
        while self.len(key) > 0 && is_expired(self.measures[self.heads[key].oldest_row as usize]) {
            self.pop_oldest(key);
        }
        let min_out_of_order = self.heads[key].min_out_of_order_measure;
        if self.len(key) > 0 && min_out_of_order < i128::MAX && is_expired(min_out_of_order) {
            self.relink_without(key, is_expired);
        }
        self.len(key) < len_before
    }

    /// Rebuilds a key's list without the rows whose measures are expired.
    fn relink_without(&mut self, key: usize, is_expired: impl Fn(i128) -> bool) {
        let old_tail = self.tails[key];
        let mut row = self.heads[key].oldest_row;
        self.clear(key);
        for _ in 0..old_tail.len {
            let next_row = self.next_rows[row as usize];
            if !is_expired(self.measures[row as usize]) {
                self.link(key, row);
            }
            row = next_row;
        }
        // If rows have left from the middle, the rest no longer overlap the previous firing as a range.
        if self.tails[key].len == old_tail.len {
            self.tails[key].unfired_rows = old_tail.unfired_rows;
        }
    }

    /// A key's rows as a firing, unless there are none. They all count as fired from here on.
    #[inline]
    pub fn firing(&mut self, key: usize) -> Option<Firing<'_>> {
        let tail = &mut self.tails[key];
        let overlap = tail.len.saturating_sub(tail.unfired_rows);
        tail.unfired_rows = 0;
        if tail.len == 0 {
            return None;
        }
        Some(Firing {
            key,
            len: tail.len,
            overlap,
            newest_row: tail.newest_row,
            previous_rows: &self.previous_rows,
        })
    }

    /// A key's rows, newest first.
    fn rows(&self, key: usize) -> impl Iterator<Item = u32> {
        walk_backwards(&self.previous_rows, self.tails[key].newest_row, self.tails[key].len)
    }

    /// The measures of a key's rows, newest first.
    pub fn measures(&self, key: usize) -> impl Iterator<Item = i128> {
        self.rows(key).map(|row| self.measures[row as usize])
    }

    /// For each row of the log, whether it is in a list.
    pub fn live_row_flags(&self) -> Vec<bool> {
        let mut is_live = vec![false; self.previous_rows.len()];
        for key in 0..self.tails.len() {
            for row in self.rows(key) {
                is_live[row as usize] = true;
            }
        }
        is_live
    }

    /// Follows a compaction that kept the rows flagged in `keep_rows` and the keys in `kept_keys`, and renumbered
    /// both. Afterwards no row counts as fired.
    pub fn renumber(&mut self, keep_rows: &[bool], kept_keys: &[u32]) {
        let kept_rows: Vec<u32> =
            (0..keep_rows.len() as u32).filter(|row| keep_rows[*row as usize]).collect();
        self.previous_rows = select_entries(&self.previous_rows, &kept_rows);
        self.next_rows = select_entries(&self.next_rows, &kept_rows);
        self.measures = select_entries(&self.measures, &kept_rows);
        self.tails = select_entries(&self.tails, kept_keys);
        self.heads = select_entries(&self.heads, kept_keys);

        let mut new_numbers = vec![0; keep_rows.len()];
        for (new_number, old_number) in (0..).zip(kept_rows) {
            new_numbers[old_number as usize] = new_number;
        }
        // A meaningless link may point anywhere, and stays meaningless.
        let new_number = |row: u32| new_numbers.get(row as usize).copied().unwrap_or(0);
        for link in self.previous_rows.iter_mut().chain(&mut self.next_rows) {
            *link = new_number(*link);
        }
        for head in &mut self.heads {
            head.oldest_row = new_number(head.oldest_row);
        }
        for tail in &mut self.tails {
            tail.newest_row = new_number(tail.newest_row);
            tail.unfired_rows = tail.len;
        }
    }
}

/// The entries of `table` at `indices`. A table that the policies do not use is empty, and stays so.
pub(super) fn select_entries<T: Copy>(table: &[T], indices: &[u32]) -> Vec<T> {
    indices.iter().filter_map(|index| table.get(*index as usize).copied()).collect()
}
