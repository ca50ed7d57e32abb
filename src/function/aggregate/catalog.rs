//! The list of built-in aggregates with their properties, and how to tell them from a user's.
//!
//! A new aggregate is one line of [`FLINK_AGGREGATES`], and an [`AggregateKind`] with its accumulator. Names are part
//! of plan fingerprints, so an existing name must not change.

use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::logical_expr::AggregateUDF;

use super::distinct_array::distinct_array_agg;
use super::properties::{AggregateProperties, Extreme, Retraction};
use super::udaf::{AggregateKind, FlinkAggregate};
use super::variance::Dispersion;
use crate::{Error, Result};

const PLAIN: AggregateProperties = AggregateProperties::PLAIN;
const ADDITIVE: AggregateProperties = AggregateProperties { retraction: Retraction::Subtraction, ..PLAIN };
const ORDER_SENSITIVE: AggregateProperties = AggregateProperties { is_order_sensitive: true, ..PLAIN };
const CONCATENATING: AggregateProperties = AggregateProperties { state_may_grow: true, ..ORDER_SENSITIVE };
const COMPARING: AggregateProperties = AggregateProperties { compares_arguments: true, ..PLAIN };

/// An aggregate that sakia implements itself.
struct AggregateDefinition {
    name: &'static str,
    kind: AggregateKind,
    properties: AggregateProperties,
}

const fn define(
    name: &'static str,
    kind: AggregateKind,
    properties: AggregateProperties,
) -> AggregateDefinition {
    AggregateDefinition { name, kind, properties }
}

const fn define_dispersion(name: &'static str, dispersion: Dispersion) -> AggregateDefinition {
    let properties = AggregateProperties { retraction: Retraction::SubtractionOfExactNumbers, ..PLAIN };
    define(name, AggregateKind::Dispersion(dispersion), properties)
}

const FLINK_AGGREGATES: &[AggregateDefinition] = &[
    define("count", AggregateKind::Count, ADDITIVE),
    define("sum", AggregateKind::Sum, ADDITIVE),
    define("avg", AggregateKind::Avg, ADDITIVE),
    // `MEAN` could subtract as `AVG` does, but its checkpoints hold the state of a recomputed aggregate.
    define("mean", AggregateKind::Avg, PLAIN),
    define_dispersion("var_pop", Dispersion::VarPop),
    define_dispersion("var_samp", Dispersion::VarSamp),
    define_dispersion("variance", Dispersion::VarSamp),
    define_dispersion("var", Dispersion::VarSamp),
    define_dispersion("stddev_pop", Dispersion::StddevPop),
    define_dispersion("stddev_samp", Dispersion::StddevSamp),
    define_dispersion("stddev", Dispersion::StddevSamp),
    define("first_value", AggregateKind::FirstValue, ORDER_SENSITIVE),
    define("last_value", AggregateKind::LastValue, ORDER_SENSITIVE),
    define("listagg", AggregateKind::ListAgg, CONCATENATING),
    define("collect", AggregateKind::Collect, COMPARING),
    define("percentile", AggregateKind::Percentile, PLAIN),
];

/// The properties of the aggregates that DataFusion implements. Those not listed are [`PLAIN`].
const DATAFUSION_PROPERTIES: &[(&str, AggregateProperties)] = &[
    ("min", AggregateProperties { extreme: Some(Extreme::Min), ..PLAIN }),
    ("max", AggregateProperties { extreme: Some(Extreme::Max), ..PLAIN }),
    ("nth_value", ORDER_SENSITIVE),
    ("array_agg", ORDER_SENSITIVE),
    ("string_agg", CONCATENATING),
    ("median", COMPARING),
    ("percentile_cont", COMPARING),
];

/// Every aggregate that a query can call: Flink's, and DataFusion's wherever Flink has none of that name.
pub fn aggregate_functions() -> Vec<Arc<AggregateUDF>> {
    let mut functions = Vec::new();
    for definition in FLINK_AGGREGATES {
        functions.push(Arc::new(FlinkAggregate::new(definition.name, definition.kind).into()));
    }
    let datafusion_functions = SessionStateDefaults::default_aggregate_functions().into_iter();
    functions.extend(datafusion_functions.filter(|function| find_definition(function.name()).is_none()));
    functions
}

/// Looks up an aggregate that the planner itself calls.
pub fn built_in_aggregate(name: &str) -> Result<Arc<AggregateUDF>> {
    let found = aggregate_functions().into_iter().find(|function| function.name() == name);
    found.ok_or_else(|| Error::internal(format!("the aggregate {name} is missing")))
}

/// The name of a built-in aggregate, or `None` for a user's, which may have the same name as a built-in one.
pub fn built_in_name(function: &AggregateUDF) -> Option<&str> {
    // Planning also makes calls of DataFusion's own `COUNT` and of our `ARRAY_AGG(DISTINCT …)`, which no query
    // finds by name.
    static BUILT_IN: LazyLock<Vec<Arc<AggregateUDF>>> = LazyLock::new(|| {
        aggregate_functions().into_iter().chain([count_udaf(), distinct_array_agg()]).collect()
    });

    let is_built_in = BUILT_IN.iter().any(|known| known.name() == function.name() && **known == *function);
    if is_built_in { Some(function.name()) } else { None }
}

/// The properties that a built-in aggregate declares, or safe assumptions about a user's.
pub fn aggregate_properties(function: &AggregateUDF) -> AggregateProperties {
    let declared = declared_properties(function.name());
    if built_in_name(function).is_some() {
        return declared;
    }
    // A user's aggregate that has the name of an order-sensitive one counts as order-sensitive too. That is never
    // wrong, and its checkpoints hold no slices.
    AggregateProperties {
        is_order_sensitive: declared.is_order_sensitive,
        ..AggregateProperties::USER_DEFINED
    }
}

fn declared_properties(name: &str) -> AggregateProperties {
    if let Some(definition) = find_definition(name) {
        return definition.properties;
    }
    let listed = DATAFUSION_PROPERTIES.iter().find(|(listed_name, _)| *listed_name == name);
    listed.map_or(PLAIN, |(_, properties)| *properties)
}

fn find_definition(name: &str) -> Option<&'static AggregateDefinition> {
    FLINK_AGGREGATES.iter().find(|definition| definition.name == name)
}

#[cfg(test)]
mod tests {
    use datafusion::functions_aggregate::first_last::first_value_udaf;
    use datafusion::functions_aggregate::sum::sum_udaf;

    use super::*;

    #[test]
    fn every_declared_property_belongs_to_a_built_in_aggregate() {
        for (name, properties) in DATAFUSION_PROPERTIES {
            assert_eq!(aggregate_properties(&built_in_aggregate(name).unwrap()), *properties, "{name}");
        }
    }

    #[test]
    fn a_users_aggregate_takes_only_order_sensitivity_from_its_name() {
        assert_eq!(aggregate_properties(&sum_udaf()), AggregateProperties::USER_DEFINED);
        let properties = aggregate_properties(&first_value_udaf());
        assert!(properties.is_user_defined && properties.is_order_sensitive);
    }
}
