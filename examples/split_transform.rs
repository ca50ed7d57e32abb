//! Splits payments into two branches, and tracks each account's balance in checkpointed state.

use sakia::{Context, Fallible, Job, Operator};

/// Keeps the balance of each account, and emits it after each payment.
struct Balances;

impl Operator for Balances {
    type Key = String;
    type State = i64;
    type Output = String;
}

impl Balances {
    fn on_payment(&mut self, amount: i64, context: &mut Context<Self>) -> Fallible {
        *context.state() += amount;
        let balance = *context.state();
        let account = context.key().cloned().unwrap_or_default();
        context.emit(format!("{account} has {balance}"));
        Ok(())
    }
}

fn main() -> sakia::Result<()> {
    let payments = [("ann", 30), ("bo", 5_000), ("ann", -10), ("bo", 0), ("bo", -20)];
    let job = Job::new();
    let payments = job
        .iter(payments.map(|(account, amount)| (account.to_owned(), amount)))
        .split()
        .when("booked", |(_, amount)| *amount != 0)
        .when("large", |(_, amount): &(String, i64)| amount.abs() > 1_000);
    payments.with_stream("large").consume(|(account, amount)| println!("check {amount} for {account}"));
    payments
        .with_stream("booked")
        .key_by_with(|(account, _)| account.clone(), |(_, amount)| amount)
        .transform(|| Balances, Balances::on_payment)
        .name("balances")
        .log();
    job.run().map(drop)
}
