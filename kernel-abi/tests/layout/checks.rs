//! Puts facts about Rust types to the C compiler, as static assertions.

use std::fmt::Display;
use std::io::Write;
use std::process::{Command, Stdio};

const HEADERS: &str = "
#include <infiniband/verbs.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <rdma/rdma_user_rxe.h>
";

#[derive(Default)]
pub struct Checks(String);

impl Checks {
    pub fn assert(&mut self, condition: String) {
        self.0 += &format!("_Static_assert({condition}, \"{condition}\");\n");
    }

    pub fn equal(&mut self, expression: &str, value: impl Display) {
        self.assert(format!("{expression} == {value}u"));
    }

    /// The fields lie as far from the first as their namesakes under `prefix` in a C structure.
    pub fn run_of_fields(&mut self, c_struct: &str, prefix: &str, fields: &[(&str, usize)]) {
        let place = |field| format!("offsetof(struct {c_struct}, {prefix}{field})");
        for (field, offset) in fields {
            self.equal(&format!("{} - {}", place(field), place(&fields[0].0)), offset);
        }
    }

    pub fn run(self) {
        let mut compiler = Command::new("cc")
            .args(["-fsyntax-only", "-x", "c", "-"])
            .stdin(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the layout test needs a C compiler");
        compiler
            .stdin
            .take()
            .unwrap()
            .write_all((HEADERS.to_owned() + &self.0).as_bytes())
            .unwrap();
        let output = compiler.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

/// `Rust == c_struct { field, field = "its C name" }` compares the sizes with the given operator,
/// and each field's offset.
macro_rules! layouts {
    ($($rust:ident $size:tt $c:ident { $($($field:ident).+ $(= $c_field:literal)?),+ })+) => {{
        let mut checks = checks::Checks::default();
        $(
            let c_struct = stringify!($c);
            checks.assert(format!("{} {} sizeof(struct {c_struct})", size_of::<$rust>(), stringify!($size)));
            $(
                let c_field = [$($c_field,)? stringify!($($field).+)][0];
                checks.equal(&format!("offsetof(struct {c_struct}, {c_field})"), std::mem::offset_of!($rust, $($field).+));
            )+
        )+
        checks
    }};
}
pub(crate) use layouts;

macro_rules! offsets {
    ($rust:ident: $($field:ident)+) => {
        &[$((stringify!($field), std::mem::offset_of!($rust, $field))),+]
    };
}
pub(crate) use offsets;
