//! Joins four streams in one window, with a different key for each join.

use sakia::{Job, Window};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Order {
    user: u32,
    item: u32,
}

#[derive(Clone, Serialize, Deserialize)]
struct User {
    id: u32,
    address: Address,
}

#[derive(Clone, Serialize, Deserialize)]
struct Address {
    city: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Item {
    id: u32,
    name: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct City {
    name: String,
    country: String,
}

fn main() -> sakia::Result<()> {
    let orders = [(1, 10), (2, 11), (2, 10)].map(|(user, item)| Order { user, item });
    let users =
        [(1, "Oslo"), (2, "Lima")].map(|(id, city)| User { id, address: Address { city: city.into() } });
    let items = [(10, "lamp"), (11, "desk")].map(|(id, name)| Item { id, name: name.into() });
    let cities = [City { name: "Oslo".into(), country: "Norway".into() }];

    let job = Job::new();
    job.chained_join("orders", ["user"])
        .join("users", ["id"])
        .join("items", ["id"])
        .against_fields("orders", ["item"])
        .left_join("cities", ["name"])
        .against_fields("users", ["address.city"])
        .input(job.iter(orders).name("orders"))
        .input(job.iter(users).name("users"))
        .input(job.iter(items).name("items"))
        .input(job.iter(cities).name("cities"))
        .select::<(u32, String, String, Option<String>)>(
            ["user", "items:name", "address.city", "country"],
            Window::tumbling_count(1000),
        )
        .log();
    job.run().map(drop)
}
