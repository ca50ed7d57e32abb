//! Computes a costly function of a text once for each different text, while the texts repeat.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, AsArray, StringViewArray, UInt32Array, new_empty_array};
use arrow::compute::{concat, take};
use arrow::datatypes::DataType;

use super::builtin::Kernel;
use super::call::Call;
use crate::Result;
use crate::hash::{InternedStrings, StringInterner, ViewCache};

/// Fewer rows would not pay for adding to the results.
const FEWEST_ROWS: usize = 1024;
/// A memo starts afresh at either of these.
const MOST_TEXTS: usize = 1 << 15;
const MOST_BYTES: usize = 4 << 20;
/// If it filled up with texts that seldom came again, it sits out this many times the rows that it saw.
const REST: usize = 64;
const MOST_MEMOS: usize = 32;
/// Every batch of results lists all their buffers, so they are joined once there are more.
const MOST_BUFFERS: usize = 8;

thread_local! {
    /// The one last used comes last.
    static MEMOS: RefCell<Vec<Memo>> = RefCell::default();
}

/// All that a result depends on besides the text.
#[derive(PartialEq)]
struct Site {
    name: String,
    constants: Vec<ArrayRef>,
    returns: DataType,
    zone: Arc<str>,
}

/// The texts of one column, and what the calls that take it gave for them.
#[derive(Default)]
struct Memo {
    texts: StringInterner,
    places: ViewCache,
    /// Each with a result for each of `texts`. The first numbers each batch, and the others follow it.
    calls: Vec<(Site, ArrayRef)>,
    last: Option<Batch>,
    rows_seen: usize,
    rows_to_rest: usize,
}

struct Batch {
    texts: Weak<dyn Array>,
    numbers: UInt32Array,
    /// The rows whose texts were new.
    new: UInt32Array,
}

/// Runs `kernel`, whose result for a row must depend on that row's arguments alone.
pub(super) fn run(kernel: Kernel, call: &Call) -> Result<ArrayRef> {
    let texts = call.args.first().and_then(|texts| texts.as_string_view_opt());
    let is_suited = |texts: &&StringViewArray| {
        texts.len() >= FEWEST_ROWS
            && call.args[1..].iter().all(|arg| arg.len() == 1)
            && !call.returns.is_nested()
    };
    let Some(texts) = texts.filter(is_suited) else { return kernel(call) };
    let (name, constants) = (call.name.to_owned(), call.args[1..].to_vec());
    let site = Site { name, constants, returns: call.returns.clone(), zone: call.zone.clone() };
    // It is out of the list while in use, so a failure leaves none that lacks some results.
    let known = MEMOS.with_borrow_mut(|memos| {
        let followed = memos.iter().rposition(|memo| memo.has_numbered(&call.args[0], &site));
        followed.or_else(|| memos.iter().position(|memo| memo.calls[0].0 == site)).map(|at| memos.remove(at))
    });
    let mut memo = known.unwrap_or_default();
    if !memo.has_numbered(&call.args[0], &site) {
        memo.number(&call.args[0], texts)?;
    }
    let results = memo.recall(site, kernel, call)?;
    MEMOS.with_borrow_mut(|memos| {
        memos.drain(..usize::from(memos.len() == MOST_MEMOS));
        memos.push(memo);
    });
    Ok(results)
}

impl Memo {
    /// Whether its last batch was this very column, and it has the site's results for all texts before that.
    fn has_numbered(&self, column: &ArrayRef, site: &Site) -> bool {
        let results =
            || self.calls.iter().find(|(own, _)| own == site).map_or(0, |(_, results)| results.len());
        self.last.as_ref().is_some_and(|last| {
            std::ptr::addr_eq(last.texts.as_ptr(), Arc::as_ptr(column))
                && results() + last.new.len() == self.texts.len()
        })
    }

    fn number(&mut self, column: &ArrayRef, texts: &StringViewArray) -> Result<()> {
        let results = self.calls.iter().map(|(_, results)| results.get_buffer_memory_size()).max();
        if self.texts.len() >= MOST_TEXTS || self.texts.memory_bytes() + results.unwrap_or(0) >= MOST_BYTES {
            let has_paid = self.rows_seen >= 2 * self.texts.len();
            *self =
                Self { rows_to_rest: if has_paid { 0 } else { REST * self.rows_seen }, ..Self::default() };
        }
        if self.rows_to_rest > 0 {
            self.rows_to_rest = self.rows_to_rest.saturating_sub(texts.len());
            return Ok(());
        }
        // A call that has missed a batch cannot catch up.
        self.calls.retain(|(_, results)| results.len() == self.texts.len());
        let InternedStrings { ids: numbers, new_rows: new } = self.places.intern(texts, &mut self.texts)?;
        let numbers = numbers.iter().map(|number| *number as u32).collect::<Vec<_>>().into();
        self.last = Some(Batch { texts: Arc::downgrade(column), numbers, new: new.into() });
        self.rows_seen += texts.len();
        Ok(())
    }

    fn recall(&mut self, site: Site, kernel: Kernel, call: &Call) -> Result<ArrayRef> {
        let at = self.calls.iter().position(|(own, _)| *own == site).unwrap_or_else(|| {
            self.calls.push((site, new_empty_array(call.returns)));
            self.calls.len() - 1
        });
        let (Some(Batch { numbers, new, .. }), (_, results)) = (&self.last, &mut self.calls[at]) else {
            return kernel(call);
        };
        if !new.is_empty() {
            let (mut args, rows) = (call.args.clone(), new.len());
            args[0] = take(&call.args[0], new, None)?;
            let new = Call { args, rows, batch_rows: rows, ..*call };
            // One result may stand for all.
            let more = Call { args: vec![kernel(&new)?], ..new }.column(0)?;
            *results = compacted(concat(&[results, &compacted(more, 0)])?, MOST_BUFFERS);
        }
        Ok(take(results, numbers, None)?)
    }
}

/// Texts in buffers of their own, if they are spread over more than so many.
fn compacted(results: ArrayRef, buffers: usize) -> ArrayRef {
    match results.as_string_view_opt().filter(|texts| texts.data_buffers().len() > buffers) {
        Some(texts) => Arc::new(texts.gc()),
        None => results,
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use arrow::array::Int64Array;
    use rand::prelude::*;

    use super::*;
    use crate::Error;

    thread_local! {
        static COMPUTED: Cell<usize> = const { Cell::new(0) };
    }

    /// The text without so many bytes at its start. It fails on `!`.
    fn rest(call: &Call) -> Result<ArrayRef> {
        COMPUTED.set(COMPUTED.get() + call.rows);
        if call.args[0].as_string_view().iter().any(|text| text == Some("!")) {
            return Err(Error::failed("no"));
        }
        let skipped = call.integer(1);
        call.parts(|row, text| text.get(skipped.get(row)? as usize..))
    }

    /// Holds the memo to the kernel, and returns the rows that it had the kernel compute.
    fn computed(texts: ArrayRef, skipped: i64) -> Result<usize> {
        let (rows, zone, before) = (texts.len(), "UTC".into(), COMPUTED.get());
        let args = vec![texts, Arc::new(Int64Array::from(vec![skipped]))];
        let call =
            Call { name: "rest", args, rows, batch_rows: rows, returns: &DataType::Utf8View, zone: &zone };
        let (results, computed) = (run(rest, &call)?, COMPUTED.get() - before);
        assert_eq!(&results, &rest(&call)?);
        Ok(computed)
    }

    fn texts(numbers: std::ops::Range<usize>) -> ArrayRef {
        let text = |n: usize| (n != 7).then(|| format!("{n}{}", "-".repeat(n % 30)));
        Arc::new(StringViewArray::from_iter(numbers.map(text)))
    }

    #[test]
    fn each_text_is_computed_once_for_each_call_in_a_query() {
        let (mut rng, mut total) = (StdRng::seed_from_u64(1), 0);
        for different in [texts(0..500), texts(200..700)] {
            for round in 0..24 {
                let picked =
                    UInt32Array::from_iter_values((0..FEWEST_ROWS).map(|_| rng.random_range(0..500)));
                let column = take(&different, &picked, None).unwrap();
                total +=
                    [1, 3].map(|skipped| computed(column.clone(), skipped).unwrap()).iter().sum::<usize>();
                // This call takes the column only now and then.
                if round % 3 == 0 {
                    computed(column, 5).unwrap();
                }
            }
        }
        assert_eq!(total, 2 * 700);
    }

    #[test]
    fn texts_that_never_repeat_are_not_kept() {
        assert_eq!(computed(texts(0..MOST_TEXTS), 1).unwrap(), MOST_TEXTS);
        assert_eq!(computed(texts(0..2000), 1).unwrap(), 2000);
        assert_eq!(MEMOS.with_borrow(|memos| memos.last().map(|memo| memo.texts.len())), Some(0));
    }

    #[test]
    fn a_failure_leaves_no_wrong_result_behind() {
        let bad = concat(&[&texts(0..2000), &StringViewArray::from(vec!["!"])]).unwrap();
        assert!(computed(bad, 2).is_err());
        assert_eq!(computed(texts(0..2000), 2).unwrap(), 2000);
    }
}
