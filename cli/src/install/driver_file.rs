//! Our entry in one of libibverbs's driver files.
//!
//! The first provider to register wins, files are read in directory order, and their lines are
//! loaded last first. So only a line after `driver rxe`, in the same file, is sure to win.

use std::path::{Path, PathBuf};

const OPENING: &str = "\n# Added by `ferroce install`; `ferroce uninstall` takes it out again.\n";
const CREATED: &str = "# created ";
const DRIVER: &str = "driver ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The library's path, short of `-rdmavNN.so`.
    pub stem: PathBuf,
    /// What `install` made, in that order, and `uninstall` must remove.
    pub created: Vec<PathBuf>,
}

pub fn names_c_provider(text: &str) -> bool {
    text.lines().any(|line| line.split_whitespace().take(2).eq(["driver", "rxe"]))
}

pub fn with_entry(text: &str, entry: &Entry) -> String {
    let line = |start: &str, path: &Path| format!("{start}{}\n", path.display());
    let created: String = entry.created.iter().map(|path| line(CREATED, path)).collect();
    [text, OPENING, &created, &line(DRIVER, &entry.stem)].concat()
}

/// The text as it would be had we never been there, and our entry.
pub fn without_entry(text: &str) -> Option<(String, Entry)> {
    let (before, mut rest) = text.split_once(OPENING)?;
    let mut created = Vec::new();
    let stem = loop {
        let line;
        (line, rest) = rest.split_once('\n').unwrap_or((rest, ""));
        match line.strip_prefix(CREATED) {
            Some(path) => created.push(path.into()),
            None => break line.strip_prefix(DRIVER)?.into(),
        }
    };
    let joins_lines = !rest.is_empty() && !before.is_empty() && !before.ends_with('\n');
    Some(([before, if joins_lines { "\n" } else { "" }, rest].concat(), Entry { stem, created }))
}

#[test]
fn an_entry_comes_out_without_a_trace() {
    let entry = Entry { stem: "/a/libferroce".into(), created: vec!["/a".into(), "/a/b".into()] };
    for text in ["", "driver rxe", "driver rxe\n", "# x\r\n\n driver\trxe \n\n"] {
        assert_eq!(names_c_provider(text), !text.is_empty());
        assert_eq!(without_entry(&with_entry(text, &entry)), Some((text.into(), entry.clone())));
    }
    let added_to = with_entry("driver rxe", &entry) + "driver siw\n";
    assert_eq!(without_entry(&added_to).unwrap().0, "driver rxe\ndriver siw\n");
}
