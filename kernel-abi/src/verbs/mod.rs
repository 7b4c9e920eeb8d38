//! The vocabulary of verbs, with the values and layouts of `<infiniband/verbs.h>`.

mod attr;
mod enums;
mod flags;

pub use attr::*;
pub use enums::*;
pub use flags::*;
