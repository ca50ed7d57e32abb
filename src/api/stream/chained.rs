//! A chain of joins among named streams within one window, by the names of their fields.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Field};
use serde_json::Value;

use super::{Element, Stream};
use crate::api::{Job, Window};
use crate::operator::typed::codec::{trace, unreadable, unwritable};
use crate::operator::typed::exact;
use crate::operator::typed::fold::Fold;
use crate::{Error, Result, options};

/// A first stream and its key, then any number of inner or left joins, then a selection of fields.
///
/// A field is `name`, `a.b.c` within nested values, or `stream:name`. Without a stream it is the first
/// that is not null, in the order of the joins. A null key matches nothing.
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
    links: Vec<Link>,
    producers: Vec<Producer>,
}

struct Link {
    stream: String,
    key: Vec<String>,
    keeps_unmatched: bool,
    /// The earlier stream that it is joined to, and the fields of that one's if they are not its own key.
    against: Option<(String, Option<Vec<String>>)>,
}

/// An element as the index of its stream and the values of the fields that the join reads.
type Tagged = (usize, Vec<Value>);

struct Producer {
    stream: String,
    /// `None` where the type does not tell its fields.
    fields: Option<Field>,
    tagged: Box<dyn FnOnce(usize, Vec<String>) -> Stream<Tagged> + Send>,
}

/// A stream's index, and a field's among those that are read of it.
type Place = (usize, usize);

#[derive(Default)]
struct Chain {
    /// For each stream, the fields that are read.
    fields: Vec<Vec<String>>,
    /// For each stream after the first: its key, the one that it must equal, and whether it is a left join.
    joins: Vec<(Vec<Place>, Vec<Place>, bool)>,
    selected: Vec<Vec<Place>>,
}

fn owned(names: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
    names.into_iter().map(|name| name.as_ref().to_owned()).collect()
}

impl Job {
    /// Starts a chained join with the name of its first stream, and the fields of that stream's key.
    pub fn chained_join(&self, stream: &str, key: impl IntoIterator<Item: AsRef<str>>) -> ChainedJoin {
        ChainedJoin { job: self.clone(), links: Vec::new(), producers: Vec::new() }.join(stream, key)
    }
}

impl ChainedJoin {
    /// Joins a stream by its `key`, which must equal the key of the stream before it.
    pub fn join(self, stream: &str, key: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.link(stream, owned(key), false)
    }

    /// As [`join`](Self::join), and keeps the rows that match nothing in this stream.
    pub fn left_join(self, stream: &str, key: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.link(stream, owned(key), true)
    }

    /// Has the last join compare with the key of this earlier stream.
    pub fn against(self, stream: &str) -> Self {
        self.compared(stream, None)
    }

    /// Has the last join compare with these fields of this earlier stream.
    pub fn against_fields(self, stream: &str, fields: impl IntoIterator<Item: AsRef<str>>) -> Self {
        self.compared(stream, Some(owned(fields)))
    }

    /// Adds a stream under the [name](Stream::name) of its last step, or of its [branch](crate::Split).
    /// Streams of one name are one input.
    pub fn input<T: Element>(self, stream: Stream<T>) -> Self {
        let Some(name) = stream.label.clone() else {
            let error = Error::invalid("an input of a chained join has no name");
            self.job.refuse(error.help("name its last step, or use input_as"));
            return self;
        };
        self.input_as(&name, stream)
    }

    /// Adds a stream under this name. Streams of one name are one input.
    pub fn input_as<T: Element>(mut self, name: &str, stream: Stream<T>) -> Self {
        let tagged = |index: usize, fields: Vec<String>| {
            stream.try_map(move |element| {
                Ok::<_, Error>((index, exact::fields_to_json(&element, &fields).map_err(unwritable::<T>)?))
            })
        };
        self.producers.push(Producer { stream: name.into(), fields: trace::<T>(), tagged: Box::new(tagged) });
        self
    }

    /// Joins the elements of each window, which is one for all the streams, and gives these fields of each
    /// row. They fill `O` by position: it may be a tuple, a struct or a `Vec<serde_json::Value>`.
    pub fn select<O: Element>(
        self,
        fields: impl IntoIterator<Item: AsRef<str>>,
        window: Window,
    ) -> Stream<O> {
        let chain = match self.resolve(&owned(fields)) {
            Ok(chain) => chain,
            Err(mistake) => {
                self.job.refuse(mistake.clone());
                return Stream::planned(&self.job, None, Err(mistake));
            }
        };
        let mut inputs = Vec::new();
        let mut roles = Vec::new();
        for Producer { stream, tagged, .. } in self.producers {
            let index = self.links.iter().position(|link| link.stream == stream).unwrap_or_default();
            inputs.push(tagged(index, chain.fields[index].clone()));
            roles.push(format!("stream {index} with [{}]", chain.fields[index].join(", ")));
        }
        let all = inputs.remove(0);
        self.job.defer(self.job.check_same(&all.job));
        let windows = all.union_all(inputs, roles).key_by(|_| ()).window(window).gather(
            "chained join",
            Fold::list(),
            Ok,
        );
        windows.expanded("join", move |row, window, take| {
            chain.rows(&window.value, |values| {
                take(row, exact::from_json_fields(values).map_err(unreadable::<O>)?)
            })
        })
    }
}

impl ChainedJoin {
    fn link(mut self, stream: &str, key: Vec<String>, keeps_unmatched: bool) -> Self {
        self.links.push(Link { stream: stream.into(), key, keeps_unmatched, against: None });
        self
    }

    fn compared(mut self, stream: &str, fields: Option<Vec<String>>) -> Self {
        if let Some(link) = self.links.last_mut() {
            link.against = Some((stream.into(), fields));
        }
        self
    }

    /// Among the first `introduced` streams.
    fn index_of(&self, stream: &str, introduced: usize) -> Result<usize> {
        match self.links.iter().position(|link| link.stream == stream) {
            Some(index) if index < introduced => Ok(index),
            Some(_) => Err(Error::invalid(format!("the stream '{stream}' is named before it is joined"))),
            None => Err(options::unknown_name("stream", stream, self.links.iter().map(|link| &*link.stream))),
        }
    }

    fn has_field(&self, stream: usize, path: &str) -> bool {
        let mut producers =
            self.producers.iter().filter(|producer| producer.stream == self.links[stream].stream);
        producers.any(|producer| producer.fields.as_ref().is_none_or(|whole| leads_somewhere(whole, path)))
    }

    /// Where a field may be, among these streams.
    fn places(&self, field: &str, streams: std::ops::Range<usize>, chain: &mut Chain) -> Result<Vec<Place>> {
        let (streams, path) = match field.split_once(':') {
            Some((stream, path)) => match self.index_of(stream, streams.end)? {
                index if streams.contains(&index) => (index..index + 1, path),
                _ => return Err(Error::invalid(format!("the key field '{field}' is of another stream"))),
            },
            None => (streams, field),
        };
        let place = |stream: usize| {
            let read = &mut chain.fields[stream];
            let at = read.iter().position(|known| known == path).unwrap_or(read.len());
            read.extend((at == read.len()).then(|| path.to_owned()));
            (stream, at)
        };
        let places: Vec<Place> =
            streams.clone().filter(|stream| self.has_field(*stream, path)).map(place).collect();
        if places.is_empty() {
            let names: Vec<&str> = self.links[streams].iter().map(|link| &*link.stream).collect();
            return Err(Error::invalid(format!("there is no field '{path}' in {}", names.join(" or "))));
        }
        Ok(places)
    }

    fn resolve(&self, selected: &[String]) -> Result<Chain> {
        let streams = self.links.len();
        let mut chain = Chain { fields: vec![Vec::new(); streams], ..Chain::default() };
        self.producers.iter().try_for_each(|producer| self.index_of(&producer.stream, streams).map(drop))?;
        for (index, Link { stream, key, keeps_unmatched, against }) in self.links.iter().enumerate() {
            if self.index_of(stream, streams)? < index {
                return Err(Error::invalid(format!("the stream '{stream}' is joined twice")));
            }
            if !self.producers.iter().any(|producer| producer.stream == *stream) {
                return Err(Error::invalid(format!("the chained join has no input named '{stream}'")));
            }
            let mut key_of = |stream: usize, fields: &[String]| {
                let places = fields.iter().map(|field| self.places(field, stream..stream + 1, &mut chain));
                places.collect::<Result<Vec<_>>>().map(|places| places.concat())
            };
            let own = key_of(index, key)?;
            let (earlier, fields) = match against {
                Some((earlier, fields)) => (self.index_of(earlier, index)?, fields.as_ref()),
                None if index == 0 => continue,
                None => (index - 1, None),
            };
            let theirs = key_of(earlier, fields.unwrap_or(&self.links[earlier].key))?;
            if own.len() != theirs.len() || own.is_empty() {
                let earlier = &self.links[earlier].stream;
                let why = format!(
                    "the key of '{stream}' has {} fields, and that of '{earlier}' has {}",
                    own.len(),
                    theirs.len()
                );
                return Err(Error::invalid(why));
            }
            chain.joins.push((own, theirs, *keeps_unmatched));
        }
        for field in selected {
            let places = self.places(field, 0..streams, &mut chain)?;
            chain.selected.push(places);
        }
        Ok(chain)
    }
}

/// Whether a value of this field can have something at `path`.
fn leads_somewhere(field: &Field, path: &str) -> bool {
    let (first, rest) = path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)));
    match field.data_type() {
        DataType::Struct(fields) => {
            fields.find(first).is_some_and(|(_, inner)| rest.is_none_or(|rest| leads_somewhere(inner, rest)))
        }
        DataType::Map(..) | DataType::Union(..) => true,
        _ => false,
    }
}

impl Chain {
    /// Hands on the selected values of each joined row of one window.
    fn rows(&self, elements: &[Tagged], mut take: impl FnMut(Vec<Value>) -> Result<()>) -> Result<()> {
        let of = |stream: usize| {
            elements.iter().filter(move |element| element.0 == stream).map(|element| &element.1[..])
        };
        // For each stream so far, the row's element of it.
        let mut rows: Vec<Vec<Option<&[Value]>>> = of(0).map(|element| vec![Some(element)]).collect();
        for (stream, (own, theirs, keeps_unmatched)) in (1..).zip(&self.joins) {
            let mut by_key: HashMap<Vec<Value>, Vec<_>> = HashMap::new();
            for element in of(stream) {
                if let Some(key) = key(own.iter().map(|place| element.get(place.1)))? {
                    by_key.entry(key).or_default().push(Some(element));
                }
            }
            let unmatched: &[_] = if *keeps_unmatched { &[None] } else { &[] };
            let mut joined = Vec::new();
            for row in rows {
                let key = key(theirs.iter().map(|place| value_at(&row, *place)))?;
                let partners = key.and_then(|key| by_key.get(&key)).map_or(unmatched, Vec::as_slice);
                joined.extend(partners.iter().map(|partner| [&row[..], &[*partner]].concat()));
            }
            rows = joined;
        }
        rows.iter().try_for_each(|row| {
            let first = |places: &Vec<Place>| {
                let mut values = places.iter().filter_map(|place| value_at(row, *place));
                let not_null = values.clone().find(|value| !exact::is_null_field(value));
                // If every stream's field is null, a `Some(None)` is preferred to a plain null.
                not_null.or_else(|| values.find(|value| !value.is_null())).cloned()
            };
            take(self.selected.iter().map(|places| first(places).unwrap_or_default()).collect())
        })
    }
}

fn value_at<'a>(row: &[Option<&'a [Value]>], (stream, field): Place) -> Option<&'a Value> {
    row[stream]?.get(field)
}

/// `None` if any part matches nothing, as a null does.
fn key<'a>(parts: impl Iterator<Item = Option<&'a Value>>) -> Result<Option<Vec<Value>>> {
    let part = |value: Option<&Value>| value.map_or(Ok(None), exact::join_key).map_err(unreadable::<Value>);
    Ok(parts.map(part).collect::<Result<Vec<_>>>()?.into_iter().collect())
}
