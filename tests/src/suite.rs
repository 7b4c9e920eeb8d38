//! rdma-core's own vendor-neutral tests, run by `tests/suite/run.py`.

use crate::{Output, staged};

/// The outcome of a run of the suite.
pub struct SuiteResult {
    pub passed: Vec<String>,
    /// Name and reason.
    pub skipped: Vec<(String, String)>,
}

impl SuiteResult {
    /// The words that run the suite. `arguments` are described in `run.py`.
    pub fn command(arguments: &str) -> String {
        format!("/usr/bin/python3 {} {arguments}", staged("suite.py"))
    }

    /// Reads the output of a run, in which no test may have failed.
    #[track_caller]
    pub fn without_failures(output: &Output) -> Self {
        let with_outcome = |wanted| {
            output.stdout.lines().filter_map(move |line| {
                let (name, rest) = line.split_once('\t')?;
                let (outcome, reason) = rest.split_once('\t')?;
                (outcome == wanted).then(|| (name.to_owned(), reason.to_owned()))
            })
        };
        let failed: Vec<_> = with_outcome("fail").collect();
        assert!(failed.is_empty(), "failed: {failed:#?}\n{}", output.stderr);
        assert!(output.status == Some(0), "the suite did not run:\n{output}");
        let passed = with_outcome("pass").map(|(name, _)| name).collect();
        Self { passed, skipped: with_outcome("skip").collect() }
    }
}
