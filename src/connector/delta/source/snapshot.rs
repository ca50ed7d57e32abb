//! Lists the files of a snapshot, without those that partition values or statistics rule out.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use delta_kernel::expressions::Scalar;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::DataType as DeltaType;
use delta_kernel::{Expression, KernelResult, Predicate, SnapshotRef};

use super::table_version::{FileAction, ReadableVersion};
use crate::Result;
use crate::connector::delta::partition_values::DeltaPartitionColumn;
use crate::connector::lakehouse::read::{Comparison, FileChange, FilePredicate, LoggedFile};

/// The files of `snapshot` that may have a row which meets all the `predicates`, oldest first.
pub fn snapshot_files(
    version: &ReadableVersion,
    snapshot: SnapshotRef,
    predicates: &[FilePredicate],
) -> Result<Vec<LoggedFile>> {
    let mut scan_files =
        scan_files(version, snapshot, predicates).map_err(|error| version.folder.read_error(error))?;
    scan_files.sort_by(|a, b| (a.modification_time, &a.path).cmp(&(b.modification_time, &b.path)));
    let logged_file = |file: ScanFile| {
        let action = FileAction {
            path: file.path,
            size: file.size.cast_unsigned(),
            partition_values: file.partition_values,
            deletion_vector: file.dv_info,
        };
        version.logged_file(&action, FileChange::Inserts)
    };
    scan_files.into_iter().map(logged_file).collect()
}

fn scan_files(
    version: &ReadableVersion,
    snapshot: SnapshotRef,
    predicates: &[FilePredicate],
) -> KernelResult<Vec<ScanFile>> {
    let translate = |predicate| kernel_predicate(predicate, &version.partition_columns);
    let predicate = predicates.iter().filter_map(translate).reduce(Predicate::and);
    let scan =
        snapshot.scan_builder().with_predicate(predicate.map(Arc::new)).without_row_transforms().build()?;
    let mut files = Vec::new();
    for batch in scan.scan_metadata(version.folder.engine())? {
        files = batch?.visit_scan_files(files, Vec::push)?;
    }
    Ok(files)
}

fn kernel_predicate(
    predicate: &FilePredicate,
    partition_columns: &[DeltaPartitionColumn],
) -> Option<Predicate> {
    let translate = |side: &FilePredicate| kernel_predicate(side, partition_columns);
    let column = |name: &str| Expression::column([name]);
    Some(match predicate {
        FilePredicate::And(left, right) => Predicate::and(translate(left)?, translate(right)?),
        FilePredicate::Or(left, right) => Predicate::or(translate(left)?, translate(right)?),
        FilePredicate::IsNull(name) => {
            let partition_column = partition_columns.iter().find(|column| column.field.name() == name);
            // An empty partition value is a null, but the kernel takes it for an empty string or for no bytes.
            match partition_column.map(|column| &column.field.data_type) {
                Some(&DeltaType::STRING) => {
                    let is_empty =
                        Predicate::eq(column(name), Expression::literal(Scalar::String(String::new())));
                    Predicate::or(column(name).is_null(), is_empty)
                }
                Some(&DeltaType::BINARY) => return None,
                _ => column(name).is_null(),
            }
        }
        FilePredicate::IsNotNull(name) => column(name).is_not_null(),
        FilePredicate::Compare { column: name, comparison, value } => {
            let compare: fn(Expression, Expression) -> Predicate = match comparison {
                Comparison::Equal => Predicate::eq,
                Comparison::NotEqual => Predicate::ne,
                Comparison::Less => Predicate::lt,
                Comparison::LessOrEqual => Predicate::le,
                Comparison::Greater => Predicate::gt,
                Comparison::GreaterOrEqual => Predicate::ge,
            };
            compare(column(name), Expression::literal(kernel_scalar(value)?))
        }
    })
}

fn kernel_scalar(value: &ScalarValue) -> Option<Scalar> {
    Some(match value {
        ScalarValue::Boolean(value) => Scalar::Boolean((*value)?),
        ScalarValue::Int8(value) => Scalar::Byte((*value)?),
        ScalarValue::Int16(value) => Scalar::Short((*value)?),
        ScalarValue::Int32(value) => Scalar::Integer((*value)?),
        ScalarValue::Int64(value) => Scalar::Long((*value)?),
        ScalarValue::Decimal128(value, precision, scale) => {
            Scalar::decimal((*value)?, *precision, scale.cast_unsigned()).ok()?
        }
        ScalarValue::Utf8View(value) => Scalar::String(value.clone()?),
        ScalarValue::Date32(days) => Scalar::Date((*days)?),
        ScalarValue::TimestampMicrosecond(micros, Some(_)) => Scalar::Timestamp((*micros)?),
        ScalarValue::TimestampMicrosecond(micros, None) => Scalar::TimestampNtz((*micros)?),
        _ => return None,
    })
}
