//! A chained join that is described at run time, over files of JSON lines.
//!
//! `json_join FOLDER JOIN` reads each stream from `FOLDER/<stream>.jsonl`, and prints each row as a JSON
//! array. `JOIN` looks like this:
//!
//! ```text
//! {"from": "users", "key": "userId", "select": ["name", "price"],
//!  "joins": [{"type": "left", "stream": "orders", "key": "userId", "prior": "users"}]}
//! ```

use sakia::{Fallible, Job, Window};
use serde::Deserialize;
use serde_json::Value;

/// The argument `JOIN`: the first stream and its key, the joins, and the fields to print.
#[derive(Deserialize)]
struct ChainDescription {
    from: String,
    key: String,
    joins: Vec<JoinDescription>,
    select: Vec<String>,
}

/// Joins `stream` where its field `key` equals the key of the stream `prior`.
#[derive(Deserialize)]
struct JoinDescription {
    r#type: InnerOrLeft,
    stream: String,
    key: String,
    prior: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum InnerOrLeft {
    Inner,
    Left,
}

fn main() -> Fallible {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, description] = &arguments[..] else { return Err("usage: json_join FOLDER JOIN".into()) };
    let ChainDescription { from, key, joins, select } = serde_json::from_str(description)?;

    let job = Job::new();
    let read =
        |stream: &str| job.lines(format!("{folder}/{stream}.jsonl")).try_map(|line| line.parse::<Value>());
    let mut chain = job.chained_join(&from, [key]).input_as(&from, read(&from));
    for JoinDescription { r#type, stream, key, prior } in joins {
        chain = match r#type {
            InnerOrLeft::Inner => chain.join(&stream, [key]),
            InnerOrLeft::Left => chain.left_join(&stream, [key]),
        };
        chain = chain.against(&prior).input_as(&stream, read(&stream));
    }
    chain
        .select::<Value>(select, Window::tumbling_count(u64::from(u32::MAX)))
        .consume(|row| println!("{row}"));
    job.run()?;
    Ok(())
}
