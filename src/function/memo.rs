//! Memoizes costly string functions: each is computed once for each distinct string, as long as the strings repeat.
//!
//! Each thread has its own caches. A cache interns the strings of one column, and all the calls that take that
//! column share the interning.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;

use super::call::{Kernel, KernelCall, broadcast};
use crate::Result;
use crate::hash::{InternedStrings, StringInterner, ViewCache};

/// A smaller batch would not pay for appending to the cached results.
const MIN_BATCH_ROWS: usize = 1024;
/// A cache is cleared when it has this many strings.
const MAX_STRINGS: usize = 1 << 15;
/// A cache is cleared when its strings and one call's results take this many bytes.
const MAX_BYTES: usize = 4 << 20;
/// A cache that filled up with strings that seldom repeated is bypassed for this many times the rows that it saw.
const BYPASS_FACTOR: usize = 64;
const MAX_CACHES: usize = 32;
/// Every batch of string results lists all the buffers of the cached ones, so those are compacted above this many.
const MAX_RESULT_BUFFERS: usize = 8;

thread_local! {
    /// From the least to the most recently used.
    static CACHES: RefCell<Vec<ColumnCache>> = RefCell::default();
}

/// All that a call's result depends on besides its first argument.
#[derive(PartialEq)]
struct CallKey {
    name: String,
    /// The arguments after the first.
    constants: Vec<ArrayRef>,
    return_type: DataType,
    zone: Arc<str>,
}

/// The cached results of one call.
struct CachedCall {
    key: CallKey,
    /// The result for each interned string, by the string's id.
    results: ArrayRef,
}

/// The distinct strings of one column, and the results for them of the calls that take that column.
#[derive(Default)]
struct ColumnCache {
    strings: StringInterner,
    views: ViewCache,
    /// Never empty between uses. The first call interns each batch, and the others reuse that work.
    calls: Vec<CachedCall>,
    /// `None` while the cache is bypassed.
    last_batch: Option<InternedBatch>,
    rows_seen: usize,
    rows_to_bypass: usize,
}

/// A column whose strings a [`ColumnCache`] has interned.
struct InternedBatch {
    /// Identifies the column by its address.
    column: Weak<dyn Array>,
    /// The id of each row's string.
    ids: UInt32Array,
    /// For each string that was new in this batch, a row that has it.
    new_rows: UInt32Array,
}

/// Runs `kernel` only on the strings of the first argument that it has not seen. The kernel's result for a row must
/// depend on that row's arguments alone.
pub(super) fn call_memoized(kernel: Kernel, call: &KernelCall) -> Result<ArrayRef> {
    if !is_worth_caching(call) {
        return kernel(call);
    }
    let column = &call.args[0];
    let key = CallKey {
        name: call.name.to_owned(),
        constants: call.args[1..].to_vec(),
        return_type: call.return_type.clone(),
        zone: call.zone.clone(),
    };
    // The cache is out of the list while in use, so that a failure drops it rather than leave it short of results.
    let mut cache = take_cache(column, &key).unwrap_or_default();
    if !cache.has_interned(column, &key) {
        cache.intern(column)?;
    }
    let results = cache.look_up_results(key, kernel, call)?;
    CACHES.with_borrow_mut(|caches| {
        if caches.len() == MAX_CACHES {
            caches.remove(0);
        }
        caches.push(cache);
    });
    Ok(results)
}

fn is_worth_caching(call: &KernelCall) -> bool {
    let Some((strings, other_args)) = call.args.split_first() else { return false };
    *strings.data_type() == DataType::Utf8View
        && strings.len() >= MIN_BATCH_ROWS
        && other_args.iter().all(|arg| arg.len() == 1)
        && !call.return_type.is_nested()
}

/// Removes from this thread's list the cache that has just interned `column`, or else the one whose first call is
/// `key`.
fn take_cache(column: &ArrayRef, key: &CallKey) -> Option<ColumnCache> {
    CACHES.with_borrow_mut(|caches| {
        let shared = caches.iter().rposition(|cache| cache.has_interned(column, key));
        let index = shared.or_else(|| caches.iter().position(|cache| cache.calls[0].key == *key))?;
        Some(caches.remove(index))
    })
}

impl ColumnCache {
    /// Whether the last batch was this very column, and the call `key` has results for all strings from before it.
    fn has_interned(&self, column: &ArrayRef, key: &CallKey) -> bool {
        let Some(batch) = &self.last_batch else { return false };
        if !std::ptr::addr_eq(batch.column.as_ptr(), Arc::as_ptr(column)) {
            return false;
        }
        let cached = self.calls.iter().find(|cached| cached.key == *key);
        cached.map_or(0, |cached| cached.results.len()) + batch.new_rows.len() == self.strings.len()
    }

    fn is_full(&self) -> bool {
        let result_bytes = self.calls.iter().map(|cached| cached.results.get_buffer_memory_size()).max();
        self.strings.len() >= MAX_STRINGS
            || self.strings.memory_bytes() + result_bytes.unwrap_or(0) >= MAX_BYTES
    }

    /// Makes `column` the last batch, unless the cache is bypassed. A full cache is cleared first.
    fn intern(&mut self, column: &ArrayRef) -> Result<()> {
        if self.is_full() {
            let has_paid_off = self.rows_seen >= 2 * self.strings.len();
            let rows_to_bypass = if has_paid_off { 0 } else { BYPASS_FACTOR * self.rows_seen };
            *self = Self { rows_to_bypass, ..Self::default() };
        }
        if self.rows_to_bypass > 0 {
            self.rows_to_bypass = self.rows_to_bypass.saturating_sub(column.len());
            return Ok(());
        }
        // A call that has missed a batch cannot catch up.
        self.calls.retain(|cached| cached.results.len() == self.strings.len());
        let InternedStrings { ids, new_rows } =
            self.views.intern(column.as_string_view(), &mut self.strings)?;
        let ids: Vec<u32> = ids.iter().map(|id| *id as u32).collect();
        self.last_batch = Some(InternedBatch {
            column: Arc::downgrade(column),
            ids: ids.into(),
            new_rows: new_rows.into(),
        });
        self.rows_seen += column.len();
        Ok(())
    }

    /// The results of `call` for the last batch. Only those of its new strings are computed.
    fn look_up_results(&mut self, key: CallKey, kernel: Kernel, call: &KernelCall) -> Result<ArrayRef> {
        let index = self.calls.iter().position(|cached| cached.key == key).unwrap_or(self.calls.len());
        if index == self.calls.len() {
            self.calls.push(CachedCall { key, results: new_empty_array(call.return_type) });
        }
        let Some(batch) = &self.last_batch else { return kernel(call) };
        let results = &mut self.calls[index].results;
        if !batch.new_rows.is_empty() {
            let rows = batch.new_rows.len();
            let mut args = call.args.clone();
            args[0] = take(&call.args[0], &batch.new_rows, None)?;
            let new_results = kernel(&KernelCall { args, rows, batch_rows: rows, ..*call })?;
            // The new results may point into the batch's buffers, which the cache must not keep alive.
            let new_results = compact_strings(broadcast(&new_results, rows)?, 0);
            *results = compact_strings(concat(&[results, &new_results])?, MAX_RESULT_BUFFERS);
        }
        Ok(take(results, &batch.ids, None)?)
    }
}

/// Copies a string column to a buffer of its own, if it points into more than `max_buffers`.
fn compact_strings(column: ArrayRef, max_buffers: usize) -> ArrayRef {
    match column.as_string_view_opt() {
        Some(strings) if strings.data_buffers().len() > max_buffers => Arc::new(strings.gc()),
        _ => column,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::ops::Range;

    use arrow::array::{Int64Array, StringViewArray};
    use rand::prelude::*;

    use super::*;
    use crate::Error;

    thread_local! {
        static COMPUTED_ROWS: Cell<usize> = const { Cell::new(0) };
    }

    /// A kernel that drops some bytes from the start of a string, counts its rows, and fails on `!`.
    fn skip_bytes(call: &KernelCall) -> Result<ArrayRef> {
        COMPUTED_ROWS.set(COMPUTED_ROWS.get() + call.rows);
        if call.args[0].as_string_view().iter().any(|string| string == Some("!")) {
            return Err(Error::failed("no"));
        }
        let skipped = call.integer_arg(1);
        call.build_substrings(|row, string| string.get(skipped.get(row)? as usize..))
    }

    /// Checks a memoized call against a plain one, and returns the rows that the kernel computed for the first.
    fn computed_rows(strings: ArrayRef, skipped: i64) -> Result<usize> {
        let rows = strings.len();
        let call = KernelCall {
            name: "skip_bytes",
            args: vec![strings, Arc::new(Int64Array::from(vec![skipped]))],
            rows,
            batch_rows: rows,
            return_type: &DataType::Utf8View,
            zone: &"UTC".into(),
        };
        let rows_before = COMPUTED_ROWS.get();
        let results = call_memoized(skip_bytes, &call)?;
        let computed = COMPUTED_ROWS.get() - rows_before;
        assert_eq!(&results, &skip_bytes(&call)?);
        Ok(computed)
    }

    /// A string for each of `ids`, but a null for 7.
    fn distinct_strings(ids: Range<usize>) -> ArrayRef {
        let string = |id: usize| if id == 7 { None } else { Some(format!("{id}{}", "-".repeat(id % 30))) };
        Arc::new(StringViewArray::from_iter(ids.map(string)))
    }

    #[test]
    fn each_string_is_computed_once_for_each_call_in_a_query() {
        let mut rng = StdRng::seed_from_u64(1);
        let mut total = 0;
        for strings in [distinct_strings(0..500), distinct_strings(200..700)] {
            for round in 0..24 {
                let rows =
                    UInt32Array::from_iter_values((0..MIN_BATCH_ROWS).map(|_| rng.random_range(0..500)));
                let column = take(&strings, &rows, None).unwrap();
                total += computed_rows(column.clone(), 1).unwrap();
                total += computed_rows(column.clone(), 3).unwrap();
                // This call misses most batches.
                if round % 3 == 0 {
                    computed_rows(column, 5).unwrap();
                }
            }
        }
        assert_eq!(total, 2 * 700);
    }

    #[test]
    fn strings_that_never_repeat_are_not_kept() {
        assert_eq!(computed_rows(distinct_strings(0..MAX_STRINGS), 1).unwrap(), MAX_STRINGS);
        assert_eq!(computed_rows(distinct_strings(0..2000), 1).unwrap(), 2000);
        assert_eq!(CACHES.with_borrow(|caches| caches.last().map(|cache| cache.strings.len())), Some(0));
    }

    #[test]
    fn a_failure_leaves_no_wrong_result_behind() {
        let failing = concat(&[&distinct_strings(0..2000), &StringViewArray::from(vec!["!"])]).unwrap();
        assert!(computed_rows(failing, 2).is_err());
        assert_eq!(computed_rows(distinct_strings(0..2000), 2).unwrap(), 2000);
    }
}
