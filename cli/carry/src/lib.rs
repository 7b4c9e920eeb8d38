//! Puts the freshly built library inside the command, as `cargo install` installs only executables.
//!
//! A build script may run before the library is linked, so it could only build it a second time.
//! A macro runs afterwards.

#![forbid(unsafe_code)]

use std::hash::{DefaultHasher, Hasher};
use std::path::PathBuf;
use std::{env, fs};

use proc_macro::TokenStream;

/// Expands to the library's bytes and a hash of them: `(&[u8], u64)`.
#[proc_macro]
pub fn library(_: TokenStream) -> TokenStream {
    let links = env::args().any(|word| word.starts_with("--emit=") && word.contains("link"));
    let code = match newest_library() {
        // `cargo check` and `cargo doc` build no library, and no executable either.
        _ if !links => "(&[], 0)".into(),
        None => r#"compile_error!("libferroce.so is not among the built dependencies")"#.into(),
        Some(path) => {
            let mut hasher = DefaultHasher::new();
            hasher.write(&fs::read(&path).expect("the library is readable"));
            format!("(include_bytes!({path:?}), {})", hasher.finish())
        }
    };
    code.parse().expect("the expansion is valid Rust")
}

/// Stable Cargo does not say where a dependency's cdylib is. It builds each variant of a package in
/// `build/PACKAGE/HASH/out`, and a variant is rebuilt whenever its source is newer.
fn newest_library() -> Option<PathBuf> {
    let own = PathBuf::from(env::args().skip_while(|word| word != "--out-dir").nth(1)?);
    let variants = fs::read_dir(own.ancestors().nth(3)?.join("ferroce-provider")).ok()?;
    let directories =
        variants.flatten().filter_map(|variant| fs::read_dir(variant.path().join("out")).ok());
    let libraries = directories
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_str().is_some_and(|name| name.ends_with(".so")));
    let newest =
        libraries.max_by_key(|entry| entry.metadata().and_then(|file| file.modified()).ok());
    newest?.path().canonicalize().ok()
}
