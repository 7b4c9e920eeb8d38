//! `install` and `uninstall`: makes libibverbs choose ferroce for the kernel's rxe devices.

mod driver_file;

use std::fs::{self, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use driver_file::{Entry, names_c_provider, with_entry, without_entry};
use rustix::fs::Access;

use crate::library;

/// Apart from any package's directory, so that neither removes the other's files.
const DEFAULT_LIBRARY_DIR: &str = "/usr/local/lib/ferroce-rxe";

pub fn install(config_dir: &Path, library_dir: Option<&Path>) -> Result<()> {
    let config_dir = &path::absolute(config_dir)?;
    let packaged = library::packaged_directory().filter(|_| library_dir.is_none());
    let directory = path::absolute(
        library_dir.or(packaged.as_deref()).unwrap_or(Path::new(DEFAULT_LIBRARY_DIR)),
    )?;
    let stem = directory.join(library::STEM);
    ensure!(
        stem.to_str().is_some_and(|stem| !stem.contains(char::is_whitespace)),
        "a driver file cannot name {directory:?}; give --library-dir a path without spaces"
    );
    let is_complete = packaged.is_some()
        || library_names().all(|name| library::is_carried(&directory.join(name)));
    if is_complete && chosen_library(config_dir)?.is_some_and(|chosen| chosen == stem) {
        println!("ferroce is installed already; nothing changed");
        return Ok(());
    }
    check_writable(config_dir)?;
    if !is_complete {
        let existing = check_writable(&directory)?;
        library::check_executable_mount(existing).with_context(|| {
            format!("{} will not do; choose another --library-dir", directory.display())
        })?;
    }

    remove_entries(config_dir)?;
    let mut entry = Entry { stem, created: Vec::new() };
    let copied =
        if packaged.is_some() { Ok(()) } else { copy_library(&directory, &mut entry.created) };
    copied
        .and_then(|()| add_entry(config_dir, &mut entry))
        .inspect_err(|_| _ = remove_created(&entry))
}

pub fn uninstall(config_dir: &Path) -> Result<()> {
    if remove_entries(config_dir)? == 0 {
        println!("ferroce is not installed in {}; nothing changed", config_dir.display());
    }
    Ok(())
}

/// The library that our entry names, if no driver file can put the C provider ahead of it.
pub fn chosen_library(config_dir: &Path) -> Result<Option<PathBuf>> {
    let mut chosen = None;
    for (_, text) in driver_files(config_dir)? {
        match without_entry(&text) {
            Some((_, entry)) => chosen = Some(entry.stem),
            None if names_c_provider(&text) => return Ok(None),
            None => {}
        }
    }
    Ok(chosen)
}

fn library_names() -> impl Iterator<Item = String> {
    [library::FILE_NAME.into()].into_iter().chain(library::PRIVATE_ABIS.map(library::link_name))
}

fn driver_files(config_dir: &Path) -> Result<Vec<(PathBuf, String)>> {
    let entries = match fs::read_dir(config_dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot list {}", config_dir.display()))?,
    };
    let mut files = Vec::new();
    for path in entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file()) {
        let text =
            fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
        // Through any link, which must stay one.
        files.push((path.canonicalize()?, text));
    }
    files.sort();
    files.dedup();
    Ok(files)
}

/// Returns the nearest directory that exists.
fn check_writable(directory: &Path) -> Result<&Path> {
    let existing = directory.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(directory);
    rustix::fs::access(existing, Access::WRITE_OK)
        .with_context(|| format!("run this as root: cannot write to {}", existing.display()))?;
    Ok(existing)
}

fn note_created(path: &Path, created: &mut Vec<PathBuf>) {
    println!("created {}", path.display());
    created.push(path.into());
}

fn create_directory(directory: &Path, created: &mut Vec<PathBuf>) -> Result<()> {
    let missing: Vec<_> = directory.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    for directory in missing.into_iter().rev() {
        fs::create_dir(directory)
            .with_context(|| format!("cannot create {}", directory.display()))?;
        note_created(directory, created);
        fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    }
    Ok(())
}

fn copy_library(directory: &Path, created: &mut Vec<PathBuf>) -> Result<()> {
    create_directory(directory, created)?;
    for path in
        library_names().map(|name| directory.join(name)).filter(|path| !library::is_carried(path))
    {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} is in the way; remove it, or choose another --library-dir",
            path.display()
        );
        if path.ends_with(library::FILE_NAME) {
            library::replace_file(&path, library::contents(), 0o755)?;
        } else {
            symlink(library::FILE_NAME, &path)?;
        }
        note_created(&path, created);
    }
    Ok(())
}

fn add_entry(config_dir: &Path, entry: &mut Entry) -> Result<()> {
    create_directory(config_dir, &mut entry.created)?;
    let mut files = driver_files(config_dir)?;
    let own = config_dir.join("ferroce.driver");
    if files.iter().any(|(_, text)| names_c_provider(text)) {
        files.retain(|(_, text)| names_c_provider(text));
    } else if let Ok(text) = fs::read_to_string(&own) {
        files = vec![(own.canonicalize()?, text)];
    } else {
        library::replace_file(&own, b"", 0o644)?;
        note_created(&own, &mut entry.created);
        files = vec![(own, String::new())];
    }
    for (path, text) in files {
        rewrite(&path, &with_entry(&text, entry))?;
        println!("added `driver {}` to {}", entry.stem.display(), path.display());
    }
    Ok(())
}

fn remove_entries(config_dir: &Path) -> Result<usize> {
    let mut entries = Vec::new();
    for (path, text) in driver_files(config_dir)? {
        let Some((original, entry)) = without_entry(&text) else { continue };
        check_writable(config_dir)?;
        rewrite(&path, &original)?;
        println!("removed `driver {}` from {}", entry.stem.display(), path.display());
        entries.push(entry);
    }
    entries.iter().try_for_each(remove_created)?;
    Ok(entries.len())
}

/// Leaves a directory or a driver file into which someone else has since put something.
fn remove_created(entry: &Entry) -> Result<()> {
    for path in entry.created.iter().rev() {
        let Ok(found) = path.symlink_metadata() else { continue };
        let is_library = library_names().any(|name| path.ends_with(name));
        let removed = match found.is_dir() {
            true if path.read_dir()?.next().is_none() => fs::remove_dir(path),
            false if is_library || found.len() == 0 => fs::remove_file(path),
            _ => continue,
        };
        removed.with_context(|| format!("cannot remove {}", path.display()))?;
        println!("removed {}", path.display());
    }
    Ok(())
}

fn rewrite(path: &Path, text: &str) -> Result<()> {
    let before = path.metadata()?;
    library::replace_file(path, text.as_bytes(), before.mode())?;
    Ok(std::os::unix::fs::chown(path, Some(before.uid()), Some(before.gid()))?)
}
