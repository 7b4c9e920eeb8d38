//! rdma-core's own 170 vendor-neutral tests on the built-in device.

use ferroce_tests::{Host, SuiteResult};

/// Parts of the names of tests that need a GPU, raw packet QPs, tag matching, an imported context
/// or huge pages.
const MAY_SKIP: [&str; 7] =
    ["DmaBuf", "_raw_qp", "test_flow", "test_rss", "test_tag_matching", "_import", "_huge_"];

#[test]
fn passes_on_the_built_in_device() {
    let suite = SuiteResult::command("--dev ferroce0 --gid 0");
    let result = SuiteResult::without_failures(&Host::new().ferroce(&suite).limit(600).run());
    let unexpected = |(name, _): &&(String, _)| !MAY_SKIP.iter().any(|part| name.contains(part));
    let skipped: Vec<_> = result.skipped.iter().filter(unexpected).collect();
    assert!(skipped.is_empty(), "skipped: {skipped:#?}");
    assert!(result.passed.len() >= 140, "only {} passed", result.passed.len());
    println!("{} passed, {} skipped", result.passed.len(), result.skipped.len());
}
