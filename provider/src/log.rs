//! `FERROCE_LOG`: a `tracing` filter that turns on messages to standard error.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

const VARIABLE: &str = "FERROCE_LOG";

/// Installs the subscriber if the variable is set. The library has its own copy of `tracing`, so a
/// Rust program's subscriber is not affected.
pub fn start() {
    let Some(text) = std::env::var_os(VARIABLE) else { return };
    let text: String = text.to_string_lossy().split_whitespace().collect();
    if text.is_empty() {
        return;
    }
    let filter = text.parse().unwrap_or_else(|error| {
        print(&format!("{VARIABLE}={text:?}: {error}; showing warnings"));
        Targets::new().with_default(Level::WARN)
    });
    let subscriber =
        tracing_subscriber::fmt().with_max_level(Level::TRACE).with_writer(|| Stderr).finish();
    // Only a second call could fail, and the first has then done the job.
    let _ = tracing::subscriber::set_global_default(subscriber.with(filter));
}

/// Prints a line whatever the filter, for the few things that a user must hear of.
pub fn print(message: &str) {
    let _ = Stderr.write_all(format!("ferroce: {message}\n").as_bytes());
}

/// Standard error without a lock, which a forked child could inherit held.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stderr(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
