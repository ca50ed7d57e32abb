//! The builder of a chained join: several named streams, joined one after another within a window, by field names.

use std::ops::Range;

use arrow::datatypes::{DataType, Field};

use super::chained_plan::{ChainedCondition, ChainedJoinPlan, FieldPosition, TaggedElement};
use super::handle::Stream;
use crate::api::{Job, Window};
use crate::operator::typed::element::{Element, deserialize_error, serialize_error};
use crate::operator::typed::exact;
use crate::operator::typed::fields::trace_field;
use crate::operator::typed::fold::Fold;
use crate::{Error, Result, options};

/// A join of several streams within a window. It has a first stream and its key, then any number of inner or left
/// joins, and then a selection of fields.
///
/// A field is written as `name`, as `a.b.c` inside nested values, or as `stream:name`. A field without a stream
/// takes the first value that is not null, in the order of the joins. A null key matches nothing.
///
/// ```
/// use sakia::{Job, Window};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Clone, Serialize, Deserialize)]
/// struct User { id: u32, name: String }
/// #[derive(Clone, Serialize, Deserialize)]
/// struct Order { user: u32, price: u32 }
///
/// let job = Job::new();
/// let rows = job
///     .chained_join("users", ["id"])
///     .left_join("orders", ["user"])
///     .input(job.iter([User { id: 1, name: "Ann".into() }, User { id: 2, name: "Bo".into() }]).name("users"))
///     .input(job.iter([Order { user: 1, price: 30 }]).name("orders"))
///     .select::<(String, Option<u32>)>(["name", "orders:price"], Window::tumbling_count(1000))
///     .collect();
/// job.run()?;
/// assert_eq!(rows.take(), [("Ann".into(), Some(30)), ("Bo".into(), None)]);
/// # Ok::<(), sakia::Error>(())
/// ```
#[must_use = "a chained join does nothing until it selects"]
pub struct ChainedJoin {
    job: Job,
    /// One for each named stream, in the order of the joins. A stream's position here is its index.
    clauses: Vec<ChainedClause>,
    inputs: Vec<ChainedInput>,
}

/// One named stream of the chain, and how it is joined to the streams before it.
struct ChainedClause {
    stream: String,
    /// The paths of the fields of the stream's key.
    key: Vec<String>,
    is_left_join: bool,
    /// The earlier stream that the key is compared with. The default is the previous one.
    against_stream: Option<String>,
    /// The fields of that stream that the key is compared with. The default is that stream's own key.
    against_fields: Option<Vec<String>>,
}

/// Given the index of its stream and the paths of the fields to read, converts an input to tagged elements.
type TagFn = Box<dyn FnOnce(usize, Vec<String>) -> Stream<TaggedElement> + Send>;

/// A stream of elements that was added under a name. Several inputs may have the same name.
struct ChainedInput {
    stream: String,
    /// The Arrow field of the element type. `None` if it cannot be derived, in which case any field may exist.
    element_field: Option<Field>,
    tag: TagFn,
}

fn to_strings(names: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect()
}

impl Job {
    /// Starts a chained join, given the name of its first stream and the fields of that stream's key.
    pub fn chained_join(&self, stream: &str, key: impl IntoIterator<Item: AsRef<str>>) -> ChainedJoin {
        ChainedJoin { job: self.clone(), clauses: Vec::new(), inputs: Vec::new() }.join(stream, key)
    }
}

impl ChainedJoin {
    /// Adds an inner join with a stream, whose `key` must equal the key of the previous stream.
    pub fn join(self, stream: &str, key: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.add_clause(stream, to_strings(key), false)
    }

    /// Like [`join`](Self::join), but keeps the rows that have no match in this stream.
    pub fn left_join(self, stream: &str, key: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.add_clause(stream, to_strings(key), true)
    }

    /// Makes the last join compare its key with the key of this earlier stream.
    pub fn against(self, stream: &str) -> Self {
        self.compare_last_with(stream, None)
    }

    /// Makes the last join compare its key with these fields of this earlier stream.
    pub fn against_fields(self, stream: &str, fields: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.compare_last_with(stream, Some(to_strings(fields)))
    }

    /// Supplies a stream under the [name](Stream::name) of its last step, or of its [branch](crate::Split).
    /// Streams with the same name are merged.
    pub fn input<T: Element>(self, stream: Stream<T>) -> Self {
        let Some(name) = stream.label.clone() else {
            let error = Error::invalid("an input of a chained join has no name");
            self.job.record_error(error.help("name its last step, or use input_as"));
            return self;
        };
        self.input_as(&name, stream)
    }

    /// Supplies a stream under this name. Streams with the same name are merged.
    pub fn input_as<T: Element>(mut self, name: &str, stream: Stream<T>) -> Self {
        let tag = |stream_index: usize, paths: Vec<String>| {
            stream.try_map(move |element| {
                let fields = exact::fields_to_json(&element, &paths).map_err(serialize_error::<T>)?;
                Ok::<_, Error>((stream_index, fields))
            })
        };
        self.inputs.push(ChainedInput {
            stream: name.into(),
            element_field: trace_field::<T>(),
            tag: Box::new(tag),
        });
        self
    }

    /// Joins the elements in each window, and emits these fields of each joined row. All the streams share one
    /// window. The fields fill `O` by position, so it can be a tuple, a struct or a `Vec<serde_json::Value>`.
    pub fn select<O: Element>(
        self,
        fields: impl IntoIterator<Item: AsRef<str>>,
        window: Window,
    ) -> Stream<O> {
        let plan = match self.resolve(&to_strings(fields)) {
            Ok(plan) => plan,
            Err(error) => {
                self.job.record_error(error.clone());
                return Stream::planned(&self.job, None, Err(error));
            }
        };
        let mut tagged_inputs = Vec::new();
        let mut input_roles = Vec::new();
        for ChainedInput { stream, tag, .. } in self.inputs {
            let index = self.clauses.iter().position(|clause| clause.stream == stream).unwrap_or_default();
            let paths = &plan.read_paths[index];
            tagged_inputs.push(tag(index, paths.clone()));
            input_roles.push(format!("stream {index} with [{}]", paths.join(", ")));
        }
        let first = tagged_inputs.remove(0);
        if let Err(error) = self.job.check_same(&first.job) {
            self.job.record_error(error);
        }
        let all_elements = first.union_all(tagged_inputs, input_roles).key_by(|_| ());
        let windows = all_elements.window(window).fold_windows("chained join", Fold::list(), Ok);
        windows.extend_last_step("join", move |row, window, collect| {
            plan.join_window(&window.value, |fields| {
                collect(row, exact::from_json_fields(fields).map_err(deserialize_error::<O>)?)
            })
        })
    }
}

impl ChainedJoin {
    fn add_clause(mut self, stream: &str, key: Vec<String>, is_left_join: bool) -> Self {
        let stream = stream.into();
        self.clauses.push(ChainedClause {
            stream,
            key,
            is_left_join,
            against_stream: None,
            against_fields: None,
        });
        self
    }

    fn compare_last_with(mut self, stream: &str, fields: Option<Vec<String>>) -> Self {
        if let Some(clause) = self.clauses.last_mut() {
            clause.against_stream = Some(stream.into());
            clause.against_fields = fields;
        }
        self
    }

    /// Checks the names of streams and fields, and resolves them to indices.
    fn resolve(&self, selected: &[String]) -> Result<ChainedJoinPlan> {
        let stream_count = self.clauses.len();
        let mut plan = ChainedJoinPlan::new(stream_count);
        for input in &self.inputs {
            self.stream_index(&input.stream, stream_count)?;
        }
        for index in 0..stream_count {
            self.resolve_clause(index, &mut plan)?;
        }
        for field in selected {
            let candidates = self.resolve_field(field, 0..stream_count, &mut plan)?;
            plan.selected.push(candidates);
        }
        Ok(plan)
    }

    /// Checks the clause at `index`, and adds its condition to `plan` unless it is the first.
    fn resolve_clause(&self, index: usize, plan: &mut ChainedJoinPlan) -> Result<()> {
        let clause = &self.clauses[index];
        let stream = &clause.stream;
        if self.stream_index(stream, self.clauses.len())? < index {
            return Err(Error::invalid(format!("the stream '{stream}' is joined twice")));
        }
        if !self.inputs.iter().any(|input| input.stream == *stream) {
            return Err(Error::invalid(format!("the chained join has no input named '{stream}'")));
        }
        let right_key = self.resolve_key(index, &clause.key, plan)?;
        let earlier_index = match &clause.against_stream {
            Some(earlier) => self.stream_index(earlier, index)?,
            None if index == 0 => return Ok(()),
            None => index - 1,
        };
        let earlier = &self.clauses[earlier_index];
        let left_fields = clause.against_fields.as_ref().unwrap_or(&earlier.key);
        let left_key = self.resolve_key(earlier_index, left_fields, plan)?;
        if right_key.len() != left_key.len() || right_key.is_empty() {
            return Err(Error::invalid(format!(
                "the key of '{stream}' has {} fields, and that of '{}' has {}",
                right_key.len(),
                earlier.stream,
                left_key.len()
            )));
        }
        plan.joins.push(ChainedCondition { left_key, right_key, is_left_join: clause.is_left_join });
        Ok(())
    }

    /// Resolves the fields of a key, which must all belong to one stream.
    fn resolve_key(
        &self,
        stream: usize,
        fields: &[String],
        plan: &mut ChainedJoinPlan,
    ) -> Result<Vec<FieldPosition>> {
        let mut positions = Vec::new();
        for field in fields {
            positions.extend(self.resolve_field(field, stream..stream + 1, plan)?);
        }
        Ok(positions)
    }

    /// The positions that `field` may have in these streams. Each is added to the fields that `plan` reads.
    fn resolve_field(
        &self,
        field: &str,
        mut streams: Range<usize>,
        plan: &mut ChainedJoinPlan,
    ) -> Result<Vec<FieldPosition>> {
        let mut path = field;
        if let Some((stream, rest)) = field.split_once(':') {
            let index = self.stream_index(stream, streams.end)?;
            if !streams.contains(&index) {
                return Err(Error::invalid(format!("the key field '{field}' is of another stream")));
            }
            streams = index..index + 1;
            path = rest;
        }
        let mut positions = Vec::new();
        for stream in streams.clone() {
            if self.may_have_field(stream, path) {
                positions.push(plan.read_field(stream, path));
            }
        }
        if positions.is_empty() {
            let names: Vec<&str> =
                self.clauses[streams].iter().map(|clause| clause.stream.as_str()).collect();
            return Err(Error::invalid(format!("there is no field '{path}' in {}", names.join(" or "))));
        }
        Ok(positions)
    }

    /// The index of the stream with this name, which must be among the first `visible` streams.
    fn stream_index(&self, name: &str, visible: usize) -> Result<usize> {
        match self.clauses.iter().position(|clause| clause.stream == name) {
            Some(index) if index < visible => Ok(index),
            Some(_) => Err(Error::invalid(format!("the stream '{name}' is named before it is joined"))),
            None => {
                let known_names = self.clauses.iter().map(|clause| clause.stream.as_str());
                Err(options::unknown_name("stream", name, known_names))
            }
        }
    }

    /// Whether the elements of any input of this stream can have a field at `path`.
    fn may_have_field(&self, stream: usize, path: &str) -> bool {
        let name = &self.clauses[stream].stream;
        let mut inputs = self.inputs.iter().filter(|input| input.stream == *name);
        inputs.any(|input| input.element_field.as_ref().is_none_or(|element| may_contain_path(element, path)))
    }
}

/// Whether a value of `field` can have something at the dotted `path`.
fn may_contain_path(field: &Field, path: &str) -> bool {
    match field.data_type() {
        DataType::Struct(children) => match path.split_once('.') {
            Some((first, rest)) => {
                children.find(first).is_some_and(|(_, child)| may_contain_path(child, rest))
            }
            None => children.find(path).is_some(),
        },
        DataType::Map(..) | DataType::Union(..) => true,
        _ => false,
    }
}
