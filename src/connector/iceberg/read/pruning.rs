//! Skips the manifests and data files whose partition values or column bounds rule out the filters of a scan.

use datafusion::common::ScalarValue;
use iceberg::spec::{
    DataFile, Datum, FieldSummary, Literal, ManifestFile, NestedFieldRef, PartitionField, PartitionSpec,
    PrimitiveLiteral, PrimitiveType, Struct, Transform,
};

use crate::connector::iceberg::schema::is_avro_name;
use crate::connector::iceberg::transform::apply_transform;
use crate::connector::iceberg::values::{literal_of, widened};
use crate::connector::lakehouse::read::{Comparison, FilePredicate};

/// A condition on the fields of a row or of a partition. Every row that passes the scan's filters meets it.
enum PruningCondition {
    All(Vec<Self>),
    Any(Vec<Self>),
    Test(TestedField, ValueTest),
}

/// A condition on one value.
#[derive(Clone)]
enum ValueTest {
    IsNull,
    IsNotNull,
    Compare(Comparison, PrimitiveLiteral),
}

/// A field whose values are tested, with its type in the table as it is now.
struct TestedField {
    /// The id of a column, or the index of a partition field in its spec.
    key: i32,
    primitive: PrimitiveType,
}

/// What is known about the values of one field in some rows. A missing bound is unknown.
struct ValueRange {
    lower: Option<PrimitiveLiteral>,
    upper: Option<PrimitiveLiteral>,
    may_have_null: bool,
    may_have_value: bool,
}

impl ValueRange {
    const UNKNOWN: Self = Self { lower: None, upper: None, may_have_null: true, may_have_value: true };

    fn may_pass(&self, test: &ValueTest) -> bool {
        let (comparison, value) = match test {
            ValueTest::IsNull => return self.may_have_null,
            ValueTest::IsNotNull => return self.may_have_value,
            ValueTest::Compare(comparison, value) => (comparison, value),
        };
        let lower_is = |holds: fn(&PrimitiveLiteral, &PrimitiveLiteral) -> bool| {
            self.lower.as_ref().is_none_or(|lower| holds(lower, value))
        };
        let upper_is = |holds: fn(&PrimitiveLiteral, &PrimitiveLiteral) -> bool| {
            self.upper.as_ref().is_none_or(|upper| holds(upper, value))
        };
        self.may_have_value
            && match comparison {
                Comparison::Equal => lower_is(PartialOrd::le) && upper_is(PartialOrd::ge),
                Comparison::NotEqual => lower_is(PartialEq::ne) || upper_is(PartialEq::ne),
                Comparison::Less => lower_is(PartialOrd::lt),
                Comparison::LessOrEqual => lower_is(PartialOrd::le),
                Comparison::Greater => upper_is(PartialOrd::gt),
                Comparison::GreaterOrEqual => upper_is(PartialOrd::ge),
            }
    }
}

impl TestedField {
    /// A stored value in the form in which it compares with those of a [`ValueTest`]. `None` if it is a date from before
    /// its column became a timestamp.
    fn comparable(&self, literal: &PrimitiveLiteral) -> Option<PrimitiveLiteral> {
        let is_promoted_integer =
            self.primitive == PrimitiveType::Long && matches!(literal, PrimitiveLiteral::Int(_));
        (self.primitive.compatible(literal) || is_promoted_integer).then(|| widened(literal.clone()))
    }

    fn range_in_column(&self, file: &DataFile) -> ValueRange {
        let null_count = file.null_value_counts().get(&self.key);
        let bound = |datum: Option<&Datum>| self.comparable(datum?.literal());
        ValueRange {
            lower: bound(file.lower_bounds().get(&self.key)),
            upper: bound(file.upper_bounds().get(&self.key)),
            may_have_null: null_count != Some(&0),
            may_have_value: null_count != Some(&file.record_count()),
        }
    }

    fn range_in_partition(&self, partition: &Struct) -> ValueRange {
        let Some(literal) = partition.fields().get(self.key as usize) else { return ValueRange::UNKNOWN };
        let value = literal.as_ref().and_then(Literal::as_primitive_literal);
        let value = value.and_then(|value| self.comparable(&value));
        ValueRange {
            lower: value.clone(),
            upper: value,
            may_have_null: literal.is_none(),
            may_have_value: literal.is_some(),
        }
    }

    fn range_in_manifest(&self, summaries: &[FieldSummary]) -> ValueRange {
        let Some(summary) = summaries.get(self.key as usize) else { return ValueRange::UNKNOWN };
        let bound = |bytes: &[u8]| {
            self.comparable(Datum::try_from_bytes(bytes, self.primitive.clone()).ok()?.literal())
        };
        ValueRange {
            lower: summary.lower_bound.as_ref().and_then(|bytes| bound(bytes)),
            upper: summary.upper_bound.as_ref().and_then(|bytes| bound(bytes)),
            may_have_null: summary.contains_null,
            may_have_value: true,
        }
    }
}

impl PruningCondition {
    fn may_hold(&self, range_of: &impl Fn(&TestedField) -> ValueRange) -> bool {
        match self {
            Self::All(conditions) => conditions.iter().all(|condition| condition.may_hold(range_of)),
            Self::Any(conditions) => conditions.iter().any(|condition| condition.may_hold(range_of)),
            Self::Test(field, test) => range_of(field).may_pass(test),
        }
    }
}

/// Decides which manifests and files of one partition spec a scan must read.
pub struct FilePruner {
    on_columns: PruningCondition,
    on_partition: PruningCondition,
}

/// One predicate on one column.
struct ColumnTest<'a> {
    column: &'a NestedFieldRef,
    test: ValueTest,
    /// The value of a comparison, in the column's type.
    value: Option<&'a ScalarValue>,
}

impl FilePruner {
    /// The `predicates` name some of the `columns`.
    pub fn new(predicates: &[FilePredicate], columns: &[NestedFieldRef], spec: &PartitionSpec) -> Self {
        let on_column = |test: ColumnTest| {
            let primitive = test.column.field_type.as_primitive_type()?.clone();
            Some(PruningCondition::Test(TestedField { key: test.column.id, primitive }, test.test))
        };
        let on_partition = |test: ColumnTest| {
            let fields = spec.fields().iter().enumerate();
            let tests = fields.filter_map(|(index, field)| project_test(&test, index, field));
            Some(PruningCondition::All(tests.collect()))
        };
        let translate_all = |translate_test: &dyn Fn(ColumnTest) -> Option<PruningCondition>| {
            let conditions =
                predicates.iter().filter_map(|predicate| translate(predicate, columns, translate_test));
            PruningCondition::All(conditions.collect())
        };
        Self { on_columns: translate_all(&on_column), on_partition: translate_all(&on_partition) }
    }

    pub fn keeps_manifest(&self, manifest: &ManifestFile) -> bool {
        let summaries = manifest.partitions.as_deref().unwrap_or_default();
        self.on_partition.may_hold(&|field| field.range_in_manifest(summaries))
    }

    pub fn keeps_data_file(&self, file: &DataFile) -> bool {
        self.on_partition.may_hold(&|field| field.range_in_partition(file.partition()))
            && self.on_columns.may_hold(&|field| field.range_in_column(file))
    }
}

/// The condition that follows from `predicate`. `None` if none does.
fn translate(
    predicate: &FilePredicate,
    columns: &[NestedFieldRef],
    translate_test: &dyn Fn(ColumnTest) -> Option<PruningCondition>,
) -> Option<PruningCondition> {
    let side = |side: &FilePredicate| translate(side, columns, translate_test);
    let (name, test, value) = match predicate {
        FilePredicate::And(left, right) => {
            return Some(PruningCondition::All(side(left).into_iter().chain(side(right)).collect()));
        }
        FilePredicate::Or(left, right) => {
            return Some(PruningCondition::Any(vec![side(left)?, side(right)?]));
        }
        FilePredicate::IsNull(name) => (name, ValueTest::IsNull, None),
        FilePredicate::IsNotNull(name) => (name, ValueTest::IsNotNull, None),
        FilePredicate::Compare { column, comparison, value } => {
            (column, ValueTest::Compare(*comparison, comparable_value(value)?), Some(value))
        }
    };
    let column = columns.iter().find(|column| column.name == *name)?;
    translate_test(ColumnTest { column, test, value })
}

fn comparable_value(value: &ScalarValue) -> Option<PrimitiveLiteral> {
    literal_of(value)?.as_primitive_literal().map(widened)
}

/// The test that the partition field at `index` passes whenever a row passes `test`. `None` if there is none.
fn project_test(test: &ColumnTest, index: usize, field: &PartitionField) -> Option<PruningCondition> {
    let transform = field.transform;
    let keeps_nothing = matches!(transform, Transform::Void | Transform::Unknown);
    if field.source_id != test.column.id || keeps_nothing || !is_avro_name(&field.name) {
        return None;
    }
    let projected = match (&test.test, test.value) {
        (ValueTest::Compare(comparison, _), Some(value)) if transform != Transform::Identity => {
            project_comparison(transform, *comparison, value)?
        }
        (unchanged, _) => unchanged.clone(),
    };
    let primitive = transform.result_type(&test.column.field_type).ok()?.as_primitive_type()?.clone();
    Some(PruningCondition::Test(TestedField { key: index as i32, primitive }, projected))
}

fn project_comparison(
    transform: Transform,
    comparison: Comparison,
    value: &ScalarValue,
) -> Option<ValueTest> {
    let transformed = apply_transform(transform, &value.to_array().ok()?).ok()?;
    let transformed = comparable_value(&ScalarValue::try_from_array(&transformed, 0).ok()?)?;
    let keeps_order = match (transform, &transformed) {
        (Transform::Bucket(_), _) => false,
        // A truncated integer wraps around at the lower end of its range.
        (Transform::Truncate(_), value) => !matches!(value, PrimitiveLiteral::Long(_)),
        // Early versions of Iceberg's Java library put times before 1970 into the next partition.
        (_, PrimitiveLiteral::Long(..0)) => return None,
        _ => true,
    };
    let comparison = match comparison {
        Comparison::Equal => Comparison::Equal,
        Comparison::Less | Comparison::LessOrEqual if keeps_order => Comparison::LessOrEqual,
        Comparison::Greater | Comparison::GreaterOrEqual if keeps_order => Comparison::GreaterOrEqual,
        _ => return None,
    };
    Some(ValueTest::Compare(comparison, transformed))
}
