//! End-to-end tests through the real libibverbs, one module a topic. See `docs/testing.md`.

mod agent;
mod command;
mod features;
mod hooks;
mod install;
mod kernel_device;
mod middleware;
mod network;
mod provider_cases;
mod rdma_cm;
mod rdma_cm_tools;
mod semantics;
mod stock_tools;
mod survival;
mod test_bed;
mod upstream_suite;
