//! End-to-end tests through the real libibverbs, one module a topic. See `docs/testing.md`.

mod command;
mod hooks;
mod install;
mod kernel_device;
mod middleware;
mod provider_cases;
mod stock_tools;
mod test_bed;
mod upstream_suite;
