//! Soft-RoCE without a module, root or a NIC.

fn main() {}
