fn main() {
    // Hooks, fork handlers and the helper thread all point into the library, so it must stay.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
