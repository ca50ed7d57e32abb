//! Decides whether the sink can honour the features of a table.

use std::sync::Arc;

use delta_kernel::actions::Protocol;
use delta_kernel::schema::{DataType as DeltaType, StructField};
use delta_kernel::table_configuration::TableConfiguration;
use delta_kernel::table_features::{Operation, TableFeature};
use delta_kernel::table_properties::TableProperties;
use delta_kernel::{KernelResult, Snapshot, SnapshotRef};

use crate::connector::InsertMode;
use crate::connector::delta::folder::{DeltaFolder, kernel_reason};
use crate::connector::delta::schema::find_nested_field;
use crate::{Error, Result};

/// The keys in a column's metadata that bind its writers, each with the feature that it belongs to.
const COLUMN_RULES: [(&str, &str); 3] = [
    ("delta.invariants", "invariants"),
    ("delta.generationExpression", "generatedColumns"),
    ("delta.identity.start", "identityColumns"),
];

/// Fails unless the sink can write the table as `snapshot` has it. Returns the snapshot on which to commit.
pub fn writable_snapshot(folder: &DeltaFolder, snapshot: &Snapshot, mode: InsertMode) -> Result<SnapshotRef> {
    check_rules(snapshot, mode).map_err(|error| error.with_prefix(format!("cannot write to {folder}")))?;
    without_unused_features(snapshot).map_err(|error| folder.error("write to", &kernel_reason(error)))
}

fn unsupported(feature: &str, what: &str) -> Result<()> {
    Err(Error::failed(format!("it has {what}, and the feature {feature} is not supported"))
        .help("write to another table, or remove that from this one"))
}

fn check_rules(snapshot: &Snapshot, mode: InsertMode) -> Result<()> {
    let schema = snapshot.schema();
    for (key, feature) in COLUMN_RULES {
        if let Some(field) = find_nested_field(&schema, &|field| field.metadata.contains_key(key)) {
            return unsupported(feature, &format!("a rule for the values of its column {}", field.name()));
        }
    }
    let keys = snapshot.metadata_configuration().keys();
    if let Some(name) = keys.filter_map(|key| key.strip_prefix("delta.constraints.")).min() {
        return unsupported("checkConstraints", &format!("the CHECK constraint {name}"));
    }
    // Engines such as Spark store CHAR(n) and VARCHAR(n) as strings, and expect writers to check the length.
    if let Some(field) =
        find_nested_field(&schema, &|field| field.metadata.contains_key("__CHAR_VARCHAR_TYPE_STRING"))
    {
        return unsupported(
            "CHAR and VARCHAR",
            &format!("a limit on the length of its column {}", field.name()),
        );
    }
    check_properties(snapshot.table_properties(), mode)
}

/// Fails if the sink cannot write a table with these properties.
pub fn check_properties(properties: &TableProperties, mode: InsertMode) -> Result<()> {
    let iceberg_features = [
        ("icebergCompatV1", properties.enable_iceberg_compat_v1),
        ("icebergCompatV2", properties.enable_iceberg_compat_v2),
        ("icebergCompatV3", properties.enable_iceberg_compat_v3),
    ];
    for (feature, is_enabled) in iceberg_features {
        if is_enabled == Some(true) {
            return unsupported(feature, "Iceberg metadata beside its log");
        }
    }
    if properties.set_transaction_retention_duration.is_some() {
        let message = "its property delta.setTransactionRetentionDuration expires the record of a job's commits, so \
                       a resume could write rows twice";
        return Err(Error::failed(message).help("unset the property"));
    }
    if mode == InsertMode::Overwrite && properties.append_only == Some(true) {
        return Err(
            Error::failed("its property delta.appendOnly forbids an overwrite").help("use INSERT INTO")
        );
    }
    Ok(())
}

/// The snapshot, as if its protocol lacked the features that ask nothing of this sink.
///
/// The kernel refuses a table whose protocol merely allows constraints or generated columns, as every table with an
/// older writer version above 2 does. [`check_rules`] has shown that there are none. The kernel also refuses to add and
/// remove files in one commit under a change feed, although an overwrite replaces whole files and so needs no change
/// files. Commits and log checkpoints do not take their protocol from the snapshot, so the table keeps its own.
fn without_unused_features(snapshot: &Snapshot) -> KernelResult<SnapshotRef> {
    use TableFeature::*;
    let configuration = snapshot.table_configuration();
    let mut protocol = configuration.protocol().clone();
    let writer_features = match protocol.writer_features() {
        Some(features) => Some(features.to_vec()),
        None if (3..=6).contains(&protocol.min_writer_version()) => {
            let legacy_features = [AppendOnly, ColumnMapping].into_iter();
            Some(legacy_features.filter(|feature| configuration.is_feature_supported(feature)).collect())
        }
        None => None,
    };
    if let Some(mut features) = writer_features {
        features.retain(|feature| {
            !matches!(feature, CheckConstraints | GeneratedColumns | IdentityColumns | ChangeDataFeed)
        });
        let reader_features = protocol.reader_features().map(<[_]>::to_vec);
        protocol = Protocol::try_new(protocol.min_reader_version(), 7, reader_features, Some(features))?;
    }
    let metadata = configuration.metadata().clone();
    let narrowed =
        TableConfiguration::try_new(metadata, protocol, snapshot.table_root().clone(), snapshot.version())?;
    narrowed.ensure_operation_supported(Operation::Write)?;
    Ok(Arc::new(Snapshot::new(snapshot.log_segment().clone(), narrowed)?))
}

/// Fails unless the log can hold the values of `field` as partition values.
pub fn check_partition_type(field: &StructField) -> Result<()> {
    if matches!(field.data_type, DeltaType::Primitive(_)) && field.data_type != DeltaType::BINARY {
        return Ok(());
    }
    let name = field.name();
    Err(Error::unsupported(format!("partitioning a Delta table by the binary or nested column {name}"))
        .near(name))
}
