//! The half of an aggregate before the exchange, for a changelog and states that can be subtracted.

use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::kernels::numeric::neg;
use arrow::compute::{filter_record_batch, not};

use crate::Result;
use crate::chunk::Chunk;
use crate::operator::aggregate::{Aggregation, LateRows, PartialAggregate};
use crate::operator::changelog::changes::signs;
use crate::operator::project::PhysicalExprRef;
use crate::operator::{Downstream, Operator, RejectReason};
use crate::time::Millis;

/// It only appends: the rows that are taken back become negative states.
pub struct RetractingPartial {
    keys: usize,
    added: PartialAggregate,
    retracted: PartialAggregate,
}

impl RetractingPartial {
    pub fn new(aggregation: &Arc<Aggregation>, key: &[PhysicalExprRef]) -> Result<Self> {
        let partial = || PartialAggregate::new(aggregation, key.to_vec(), LateRows::Merge);
        Ok(Self { keys: key.len(), added: partial()?, retracted: partial()? })
    }
}

impl Operator for RetractingPartial {
    fn process(&mut self, _: usize, chunk: Chunk, out: &mut dyn Downstream) -> Result<()> {
        if chunk.row_kinds.is_none() {
            return self.added.process(0, chunk, out);
        }
        let adds = BooleanArray::from_iter(signs(&chunk));
        if adds.true_count() > 0 {
            self.added.process(0, filter_record_batch(&chunk.batch, &adds)?.into(), out)?;
        }
        if adds.false_count() > 0 {
            let rows = filter_record_batch(&chunk.batch, &not(&adds)?)?;
            self.retracted.process(0, rows.into(), &mut Negated { keys: self.keys, out })?;
        }
        Ok(())
    }

    fn flush(&mut self, out: &mut dyn Downstream) -> Result<()> {
        self.added.flush(out)?;
        self.retracted.flush(&mut Negated { keys: self.keys, out })
    }
}

struct Negated<'a> {
    keys: usize,
    out: &'a mut dyn Downstream,
}

impl Downstream for Negated<'_> {
    fn emit(&mut self, chunk: Chunk) -> Result<()> {
        let (schema, mut columns) = (chunk.batch.schema(), chunk.batch.columns().to_vec());
        for state in &mut columns[self.keys..] {
            *state = neg(state)?;
        }
        self.out.emit(chunk.with_columns(&schema, columns)?)
    }

    fn reject(&mut self, reason: RejectReason, rows: &Chunk) -> Result<()> {
        self.out.reject(reason, rows)
    }

    fn now(&self) -> Millis {
        self.out.now()
    }
}
