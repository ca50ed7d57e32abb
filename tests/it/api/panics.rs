//! A panic or an error in the user's own code is reported as a failure of the job, and not as a bug of the engine.

use std::error::Error as _;
use std::num::ParseIntError;
use std::sync::Arc;

use sakia::ErrorKind;
use sakia::arrow::datatypes::DataType;
use sakia::datafusion::logical_expr::{ScalarUDF, Volatility, create_udf};
use sakia::prelude::*;

use super::event_table;

const PANIC_MESSAGE: &str = "the user's panic";

#[track_caller]
fn assert_fails_with_the_panic(job: &Job) {
    let error = job.run().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Failed, "{error}");
    assert!(error.message().contains(PANIC_MESSAGE), "{error}");
}

fn panicking_function() -> ScalarUDF {
    let body = Arc::new(|_: &_| panic!("{PANIC_MESSAGE}"));
    create_udf("panics", vec![DataType::Int64], DataType::Int64, Volatility::Immutable, body)
}

#[test]
fn in_a_registered_function() {
    let job = Job::new();
    job.register_function(panicking_function());
    event_table(&job, &[("a", 1, 1)]).create_view("t");
    job.sql("SELECT panics(n) FROM t").unwrap().collect().unwrap();
    assert_fails_with_the_panic(&job);
}

#[test]
fn in_a_function_that_is_not_registered() {
    let job = Job::new();
    let call = panicking_function().call(vec![col("n")]);
    event_table(&job, &[("a", 1, 1)]).select([call]).unwrap().collect().unwrap();
    assert_fails_with_the_panic(&job);
}

#[test]
fn in_a_source() {
    let job = Job::new();
    job.supplier::<u8>(|| panic!("{PANIC_MESSAGE}")).consume(drop);
    assert_fails_with_the_panic(&job);
}

#[test]
fn in_a_sink() {
    let job = Job::new();
    job.iter([1]).consume(|_| panic!("{PANIC_MESSAGE}"));
    assert_fails_with_the_panic(&job);
}

#[test]
fn the_error_of_a_closure_is_the_source_of_the_jobs_error() {
    let job = Job::new();
    job.iter(["x".to_owned()]).try_map(|text| text.parse::<u8>()).consume(drop);
    let error = job.run().unwrap_err();
    assert!(error.source().is_some_and(|source| source.is::<ParseIntError>()), "{error:?}");
}

/// `.ci/api.py` ignores these auto traits, and a change of a private field can remove them.
#[test]
fn handles_can_cross_catch_unwind() {
    fn assert_unwind_safe<T: std::panic::UnwindSafe + std::panic::RefUnwindSafe>() {}

    assert_unwind_safe::<sakia::Job>();
    assert_unwind_safe::<sakia::Rows>();
    assert_unwind_safe::<sakia::Stream<u8>>();
    assert_unwind_safe::<sakia::KeyedStream<u8, u8>>();
    assert_unwind_safe::<sakia::Collected<u8>>();
}
