//! Gives each key a slot, and finds the key of a slot again.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;

use super::log::NumberedRows;
use crate::Result;
use crate::chunk::{CHUNK_ROWS, new_batch, take_rows};
use crate::float::canonicalize_floats;
use crate::hash::key_interner::KeyInterner;

pub struct Keys {
    groups: KeyInterner,
    /// The key of each slot.
    values: NumberedRows,
}

impl Keys {
    pub fn new(schema: SchemaRef) -> Result<Self> {
        let groups = KeyInterner::new(schema.fields().iter().map(|field| field.data_type().clone()))?;
        Ok(Self { groups, values: NumberedRows::new(schema) })
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    pub fn bytes(&self) -> usize {
        self.groups.memory_bytes() + self.values.memory_bytes()
    }

    /// The slot of each row of `key`.
    pub fn slots(&mut self, key: &RecordBatch) -> Result<Vec<usize>> {
        let (mut slots, mut next, mut firsts) = (Vec::new(), self.len(), Vec::new());
        self.groups.intern(key.columns(), key.num_rows(), &mut slots)?;
        for (row, slot) in slots.iter().enumerate() {
            if *slot == next {
                firsts.push(row as u32);
                next += 1;
            }
        }
        let new = take_rows(key, &firsts.into())?;
        let columns = new.columns().iter().map(canonicalize_floats).collect();
        self.values.append(&new_batch(new.schema_ref(), columns, new.num_rows())?)?;
        Ok(slots)
    }

    pub fn of(&self, slots: &[u32]) -> Result<Vec<ArrayRef>> {
        Ok(self.batch_of(slots)?.columns().to_vec())
    }

    fn batch_of(&self, slots: &[u32]) -> Result<RecordBatch> {
        self.values.gather(slots, &(0..self.values.schema().fields().len()).collect::<Vec<_>>())
    }

    /// Keeps only these slots, which are numbered afresh in this order.
    pub fn retain(&mut self, slots: &[u32]) -> Result<()> {
        let mut kept = Self::new(self.values.schema().clone())?;
        for slots in slots.chunks(CHUNK_ROWS) {
            kept.slots(&self.batch_of(slots)?)?;
        }
        *self = kept;
        Ok(())
    }
}
