//! Lowers the policy windows `TUMBLE_BY` and `SLIDE_BY`, and the aggregates and ranks over their firings.
//!
//! A firing is one emission of a key's window. All its rows have one `window_id` and come in one micro-batch, so a step
//! that groups by that id needs no state.

mod aggregate;
mod firing;
mod window;
