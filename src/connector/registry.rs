//! The list of connectors, and the functions that turn a table's description into a source or a sink.

use std::sync::Arc;

#[cfg(feature = "delta")]
use super::delta;
use super::factory::ConnectorFactory;
#[cfg(feature = "iceberg")]
use super::iceberg;
#[cfg(feature = "kafka")]
use super::kafka;
use super::{
    InsertMode, ReloadSchedule, SinkConnector, SourceConnector, TableSpec, blackhole, datagen, filesystem,
    print,
};
use crate::{Error, Result, options};

/// Every connector. A new connector is one module and one line here.
const FACTORIES: &[ConnectorFactory] = &[
    filesystem::FACTORY,
    #[cfg(feature = "kafka")]
    kafka::FACTORY,
    #[cfg(feature = "kafka")]
    kafka::UPSERT_FACTORY,
    #[cfg(feature = "delta")]
    delta::FACTORY,
    datagen::FACTORY,
    #[cfg(feature = "postgres")]
    super::postgres::JDBC_FACTORY,
    #[cfg(feature = "postgres")]
    super::postgres::CDC_FACTORY,
    #[cfg(feature = "iceberg")]
    iceberg::FACTORY,
    print::FACTORY,
    blackhole::FACTORY,
];

/// The connectors that a build may lack, each with the Cargo feature that adds it.
const OPTIONAL_CONNECTORS: [(&str, &str); 6] = [
    ("kafka", "kafka"),
    ("upsert-kafka", "kafka"),
    ("delta", "delta"),
    ("iceberg", "iceberg"),
    ("jdbc", "postgres"),
    ("postgres-cdc", "postgres"),
];

/// Fails on an unknown connector, format or option. Touches no file and no server.
pub fn check_options(table: &TableSpec) -> Result<()> {
    checked_factory(table)?;
    Ok(())
}

/// Whether the table's connector can find its columns, if it declares none.
pub fn can_infer_schema(table: &TableSpec) -> bool {
    let is_its_factory = |factory: &&ConnectorFactory| table.options.get("connector") == Some(factory.name);
    table.options.get("path").is_some()
        || FACTORIES.iter().find(is_its_factory).is_some_and(|factory| factory.infer_schema.is_some())
}

/// Infers the columns of a table that declares none from its files. Returns the table with its `schema` and
/// `partitioned_by` filled in.
pub fn infer_schema(table: &TableSpec) -> Result<TableSpec> {
    #[cfg(feature = "delta")]
    let table = &delta::with_detected_connector(table)?;
    let factory = checked_factory(table)?;
    match factory.infer_schema {
        Some(infer_schema) => infer_schema(table),
        None => Err(unsupported_use(table, factory, "be read without declared columns")),
    }
}

/// Creates the source that reads `table`. No file or server is touched before [`SourceConnector::open`].
pub fn create_source(table: &TableSpec) -> Result<Arc<dyn SourceConnector>> {
    let factory = checked_factory(table)?;
    match factory.create_source {
        Some(create_source) => create_source(table),
        None => Err(unsupported_use(table, factory, "be read")),
    }
}

/// Creates the sink that writes `table`. No file or server is touched before [`SinkConnector::open`].
pub fn create_sink(table: &TableSpec, mode: InsertMode) -> Result<Arc<dyn SinkConnector>> {
    let factory = checked_factory(table)?;
    match factory.create_sink {
        Some(create_sink) => create_sink(table, mode),
        None => Err(unsupported_use(table, factory, "be written")),
    }
}

/// Finds the factory of the table's connector, and checks that the connector knows every option of the table.
fn checked_factory(table: &TableSpec) -> Result<&'static ConnectorFactory> {
    let name = match table.options.get("connector") {
        None if table.options.get("path").is_some() => filesystem::FACTORY.name,
        _ => table.options.required("connector")?,
    };
    let Some(factory) = FACTORIES.iter().find(|factory| factory.name == name) else {
        return Err(missing_connector(name));
    };
    let option_keys = (factory.option_keys)(table)?;
    let mut allowed: Vec<&str> = option_keys.iter().map(String::as_str).collect();
    allowed.extend(["connector", crate::format::NOT_NULL_OPTION]);
    if ReloadSchedule::has_full_cache(&table.options) {
        allowed.push(ReloadSchedule::CACHE_OPTION);
    }
    table.options.reject_unknown_keys(&allowed)?;
    Ok(factory)
}

/// The error for a connector that this build lacks, or that does not exist.
fn missing_connector(name: &str) -> Error {
    let Some((_, feature)) = OPTIONAL_CONNECTORS.iter().find(|(connector, _)| *connector == name) else {
        return options::unknown_name("connector", name, FACTORIES.iter().map(|factory| factory.name));
    };
    Error::invalid(format!(
        "the connector '{name}' needs the feature '{feature}', which this build of sakia lacks"
    ))
    .help(format!("build sakia with --features {feature}"))
    .near(name)
}

/// The error for a use of a table, such as `be read`, that its connector does not support.
fn unsupported_use(table: &TableSpec, factory: &ConnectorFactory, usage: &str) -> Error {
    Error::invalid(format!("{} is a {} table, which cannot {usage}", table.name, factory.name))
        .near(&table.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_connector_that_the_build_lacks_is_refused_with_its_feature() {
        let error = missing_connector("postgres-cdc").to_string();
        assert!(error.contains("--features postgres"), "{error}");
        assert!(missing_connector("datagem").to_string().contains("did you mean 'datagen'?"));
    }
}
