//! What the fuzz targets share. `run.sh` runs them.

use std::time::Duration;

/// Cuts the input into messages: each is a control byte, a length in two bytes, and the bytes.
pub fn messages(mut input: &[u8], longest: usize) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[control, low, high], rest) = input.split_first_chunk()?;
        let length = usize::from(u16::from_le_bytes([low, high])) % (longest + 1);
        let message;
        (message, input) = rest.split_at(length.min(rest.len()));
        Some((control, message))
    })
}

/// Runs the agent on a thread, so that its code guides the fuzzer and its panics count.
pub fn start_agent() {
    let interfaces = std::fs::read_to_string("/proc/net/dev").unwrap();
    let is_alone = interfaces.lines().skip(2).all(|line| line.trim_start().starts_with("lo:"));
    assert!(is_alone, "this target needs a network namespace of its own: use fuzz/run.sh");
    assert!(device::agent::status().unwrap().is_none(), "an agent runs here already");
    std::thread::spawn(|| panic!("the agent ended: {:?}", device::agent::serve()));
    while device::agent::status().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(1));
    }
}
