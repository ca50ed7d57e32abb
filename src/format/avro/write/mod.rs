//! Writing Avro. [`conform`] gives a table's columns the types of a schema, and [`records`] has `arrow-avro` encode
//! them, for [`files`] and for [`messages`].

mod conform;
pub mod files;
pub mod messages;
pub mod records;
