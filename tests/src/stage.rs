//! Copies of the build in a place that `nobody` can read, which the checkout may not be.

#![expect(clippy::disallowed_types, reason = "the test bed forks only to exec")]

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::Mode;

const CACHE: &str = "/var/cache/ferroce-tests";
const PRIVATE_ABIS: [u32; 5] = [34, 57, 59, 64, 65];

/// The root of the source tree. Test hosts may be unable to see it.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is in a workspace")
}

/// The path of `ferroce`, `libferroce.so` or `libferroce-rdmavNN.so` as test hosts see it.
pub fn staged(name: &str) -> String {
    static STAGE: LazyLock<PathBuf> = LazyLock::new(stage);
    STAGE.join(name).display().to_string()
}

fn stage() -> PathBuf {
    let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let built = checkout().join(target).join("release");
    let mut hasher = DefaultHasher::new();
    built.hash(&mut hasher);
    let stage = cache_dir(&format!("build-{:016x}", hasher.finish()));
    let _lock = lock(&stage);
    for name in ["ferroce", "libferroce.so"] {
        let from = built.join(name);
        assert!(from.exists(), "{} is missing: run `cargo build --release`", from.display());
        replace(&from, &stage.join(name));
    }
    replace(&checkout().join("tests/suite/run.py"), &stage.join("suite.py"));
    for abi in PRIVATE_ABIS {
        let link = stage.join(format!("libferroce-rdmav{abi}.so"));
        if !link.is_symlink() {
            symlink("libferroce.so", link).expect("link the provider");
        }
    }
    stage
}

/// Renames a copy into place, as another test run may be executing the old file.
fn replace(from: &Path, to: &Path) {
    if fs::read(from).ok() == fs::read(to).ok() {
        return;
    }
    let fresh = to.with_extension("new");
    fs::copy(from, &fresh).expect("stage the build");
    rustix::fs::chmod(&fresh, Mode::from(0o755)).expect("make the copy readable");
    fs::rename(fresh, to).expect("stage the build");
}

/// A directory that outlives the test run.
pub(crate) fn cache_dir(name: &str) -> PathBuf {
    assert!(
        rustix::process::geteuid().is_root(),
        "the end-to-end tests need root, to make namespaces: `cargo xtask test` uses sudo"
    );
    rustix::process::umask(Mode::from(0o022));
    let dir = Path::new(CACHE).join(name);
    fs::create_dir_all(&dir).expect("create the cache directory");
    dir
}

/// Excludes other threads and test runs from `path` until the result is dropped.
pub(crate) fn lock(path: &Path) -> File {
    let file = File::create(path.with_added_extension("lock")).expect("create a lock file");
    file.lock().expect("take a file lock");
    file
}
