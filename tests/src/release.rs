//! Other releases of rdma-core than the distribution's, from conda-forge.

use crate::stage::{cache_dir, lock};
use crate::{Command, run_outside};

/// One release, installed in a directory of its own.
pub struct Release {
    prefix: String,
}

impl Release {
    /// Installs release `number` on first use.
    pub fn install(number: u32) -> Self {
        let cache = cache_dir("rdma-core");
        let prefix = cache.join(number.to_string());
        let _lock = lock(&cache);
        if !prefix.join("lib/libibverbs.so.1").exists() {
            run_outside(
                std::process::Command::new("micromamba")
                    .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
                    .arg(&prefix)
                    .arg(format!("rdma-core={number}"))
                    .env("MAMBA_ROOT_PREFIX", cache.join("micromamba")),
            );
        }
        Self { prefix: prefix.display().to_string() }
    }

    /// The directory that holds its `bin`, `etc` and `lib`.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }
}

impl Command {
    /// Makes the command load the libibverbs and librdmacm of `release`.
    pub fn with_release(self, release: &Release) -> Self {
        self.env("LD_LIBRARY_PATH", &format!("{}/lib", release.prefix))
    }
}
