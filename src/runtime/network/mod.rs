//! Messages between the processes of one job, whatever transport carries them. `cluster` has the real transport.
//!
//! | File | Its job |
//! |---|---|
//! | `message` | The ids of processes, the channels, and the bytes of a message |
//! | `inbox` | Queues the messages that a process has received |
//! | `endpoint` | Sends and receives: the one type that the rest of the runtime uses |
//! | `command` | The commands that the driver sends its workers |
//! | `placement` | Which process runs which partition |

pub(super) mod command;
pub mod endpoint;
pub mod inbox;
pub mod message;
pub(super) mod placement;
