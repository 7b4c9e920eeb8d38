//! End-to-end tests through the real libibverbs, one module a topic. See `docs/testing.md`.

mod test_bed;
