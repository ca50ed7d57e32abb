//! Windows over time: which ones a row is in, and holding rows until those close.

mod buffer;
mod close;
mod delay;
mod label;
mod layout;
mod open_sessions;
mod overflow;
mod session;
mod shape;
#[cfg(all(test, feature = "sql"))]
mod tests;
mod zone;

pub use close::{Close, Closing};
pub use delay::WatermarkDelay;
pub use label::{Bounds, Label, Labelling, Pick, WithBounds};
pub use layout::{Layout, Side};
pub use session::{SessionRows, SessionSpec, Sessions};
pub use shape::{Bound, Domain, WindowKind, Windows};
