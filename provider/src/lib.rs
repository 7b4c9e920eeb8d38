//! The libibverbs provider.

mod hooks;

fn register() {}
