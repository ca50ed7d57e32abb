//! Running aggregates of a keyed stream, without windows.

use std::marker::PhantomData;
use std::sync::Arc;

use super::element::{Element, Key};
use super::fold::Fold;
use super::keyed::{KeyContext, KeyedFunction, ValueOutcome};
use super::rows::ElementTime;
use crate::Result;

/// For each value, emits its key with the result over all that key's values so far.
pub struct RunningFold<K, V, A, R> {
    pub fold: Fold<V, A>,
    /// Computes the result from a copy of the accumulator.
    pub result: Arc<dyn Fn(A) -> Result<R> + Send + Sync>,
    pub key_type: PhantomData<K>,
}

impl<K: Key, V: Element, A: Element, R: Element> KeyedFunction for RunningFold<K, V, A, R> {
    type Key = K;
    type Value = V;
    type State = A;
    type Output = (K, R);

    fn on_value(&self, context: KeyContext<Self>, time: ElementTime, value: V) -> Result<ValueOutcome> {
        let key = context.key.clone();
        let accumulator = self.fold.accumulate(context.state, value);
        let result = (self.result)(accumulator.clone())?;
        context.output.push(time, (key, result));
        Ok(ValueOutcome::Accepted)
    }
}
