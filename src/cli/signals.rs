//! Listens for SIGINT and SIGTERM.

use std::io;

use tokio::runtime::Builder;

use crate::{Error, Result};

/// A signal that asks the process to stop.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StopSignal {
    /// SIGINT, which Ctrl-C sends.
    Interrupt,
    /// SIGTERM.
    Terminate,
}

impl StopSignal {
    /// Exits with the status that shells report for a process which this signal killed: 128 plus its number.
    pub fn exit_process(self) -> ! {
        std::process::exit(match self {
            Self::Interrupt => 130,
            Self::Terminate => 143,
        })
    }
}

/// From the time that this returns, each signal calls `handler`, on a thread that does nothing else.
pub fn on_signal(handler: impl FnMut(StopSignal) + Send + 'static) -> Result<()> {
    spawn_listener(handler).map_err(|error| Error::failed(format!("cannot listen for signals: {error}")))
}

fn spawn_listener(handler: impl FnMut(StopSignal) + Send + 'static) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let listener = {
        let _in_runtime = runtime.enter();
        listen(handler)?
    };
    std::thread::Builder::new().name("sakia-signals".into()).spawn(move || runtime.block_on(listener))?;
    Ok(())
}

/// Registers for the signals at once, and returns the loop that passes them to `handler`.
#[cfg(unix)]
fn listen(mut handler: impl FnMut(StopSignal) + Send) -> io::Result<impl Future<Output = ()> + Send> {
    use tokio::signal::unix::{SignalKind, signal};
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    Ok(async move {
        loop {
            tokio::select! {
                Some(()) = interrupts.recv() => handler(StopSignal::Interrupt),
                Some(()) = terminations.recv() => handler(StopSignal::Terminate),
                else => break,
            }
        }
    })
}

/// Registers for Ctrl-C at once, and returns the loop that passes each one to `handler`.
#[cfg(not(unix))]
fn listen(mut handler: impl FnMut(StopSignal) + Send) -> io::Result<impl Future<Output = ()> + Send> {
    let mut interrupts = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        while interrupts.recv().await.is_some() {
            handler(StopSignal::Interrupt);
        }
    })
}
