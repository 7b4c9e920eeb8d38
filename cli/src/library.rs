//! Finds `libferroce.so`: beside the command, where a package put it, or inside the command.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, process};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{Access, MemfdFlags, StatVfsMountFlags};
use rustix::process::geteuid;

/// What libibverbs is told to load. It adds `-rdmavNN.so`.
pub const STEM: &str = "libferroce";
pub const FILE_NAME: &str = "libferroce.so";
pub const PRIVATE_ABIS: [u32; 5] = [34, 57, 59, 64, 65];

static CARRIED: (&[u8], u64) = carry::library!();

pub fn link_name(abi: u32) -> String {
    format!("{STEM}-rdmav{abi}.so")
}

pub fn is_ours(library: &Path) -> bool {
    let in_memory = format!("/memfd:{FILE_NAME} (deleted)");
    library.ends_with(FILE_NAME)
        || library.read_link().is_ok_and(|file| file == Path::new(&in_memory))
}

/// `PREFIX/lib/ferroce`, if the command is in `PREFIX/bin` and the library there.
pub fn packaged_directory() -> Option<PathBuf> {
    let directory = env::current_exe().ok()?.parent()?.parent()?.join("lib/ferroce");
    directory.join(FILE_NAME).exists().then_some(directory)
}

pub fn contents() -> &'static [u8] {
    CARRIED.0
}

/// A file that the dynamic loader will take, unpacked if need be.
pub fn to_preload() -> Result<PathBuf> {
    let beside = env::current_exe().ok().map(|command| command.with_file_name(FILE_NAME));
    let packaged = packaged_directory().map(|directory| directory.join(FILE_NAME));
    if let Some(file) = beside.into_iter().chain(packaged).find(|file| check_loadable(file).is_ok())
    {
        return Ok(file);
    }
    let mut refusals = String::new();
    for place in places_to_unpack() {
        match unpack(&place) {
            Ok(file) => return Ok(file),
            Err(error) => refusals += &format!("\n  {}: {error:#}", place.display()),
        }
    }
    bail!(
        "cannot unpack {FILE_NAME}; set XDG_CACHE_HOME to a writable directory that allows execution{refusals}"
    )
}

/// The last resort, good while this process lives and keeps the descriptor open.
pub fn in_memory(why: anyhow::Error) -> Result<PathBuf> {
    /// Clear of the low numbers, which shell scripts take as they please.
    const OUT_OF_THE_WAY: i32 = 200;
    let create = || -> io::Result<i32> {
        let mut file = File::from(rustix::fs::memfd_create(FILE_NAME, MemfdFlags::CLOEXEC)?);
        file.write_all(CARRIED.0)?;
        let inherited = rustix::io::fcntl_dupfd_cloexec(&file, OUT_OF_THE_WAY)?;
        rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty())?;
        Ok(inherited.into_raw_fd())
    };
    create().map(|fd| format!("/proc/{}/fd/{fd}", process::id()).into()).map_err(|_| why)
}

fn places_to_unpack() -> impl Iterator<Item = PathBuf> {
    let directory = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let is_mine =
        |path: &PathBuf| path.metadata().is_ok_and(|home| home.uid() == geteuid().as_raw());
    let cache = directory("XDG_CACHE_HOME")
        .or_else(|| Some(directory("HOME").filter(is_mine)?.join(".cache")));
    let shared = ["/tmp", "/var/tmp", "/dev/shm"].map(|path| Some(path.into()));
    let temporary =
        [directory("XDG_RUNTIME_DIR"), directory("TMPDIR")].into_iter().chain(shared).flatten();
    let own = format!("ferroce-{}", geteuid().as_raw());
    cache
        .map(|cache| cache.join("ferroce"))
        .into_iter()
        .chain(temporary.map(move |path| path.join(&own)))
}

fn unpack(place: &Path) -> Result<PathBuf> {
    let directory = place.join(format!("{:016x}", CARRIED.1));
    let file = directory.join(FILE_NAME);
    check_preloadable_name(&file)?;
    let existing = place.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(place);
    check_executable_mount(existing)?;
    for directory in [place, &directory] {
        DirBuilder::new().recursive(true).mode(0o755).create(directory)?;
        let found = directory.symlink_metadata()?;
        let private =
            found.is_dir() && found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0;
        ensure!(private, "another user could change it");
    }
    if !file.metadata().is_ok_and(|found| found.len() == CARRIED.0.len() as u64) {
        replace_file(&file, CARRIED.0, 0o755)?;
    }
    Ok(file)
}

/// Readers see the old file or the new one, never a part.
pub fn replace_file(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let draft = path.with_added_extension(format!("{:x}.new", fastrand::u64(..)));
    let write = || {
        let mut file = File::create_new(&draft)?;
        file.write_all(contents)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        fs::rename(&draft, path)
    };
    write()
        .inspect_err(|_| _ = fs::remove_file(&draft))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn is_carried(file: &Path) -> bool {
    fs::read(file).is_ok_and(|contents| contents == CARRIED.0)
}

fn check_loadable(file: &Path) -> Result<()> {
    check_preloadable_name(file)?;
    rustix::fs::access(file, Access::READ_OK)?;
    check_executable_mount(file)
}

fn check_preloadable_name(file: &Path) -> Result<()> {
    let special = file.as_os_str().as_bytes().iter().any(|byte| b" :$".contains(byte));
    ensure!(!special, "LD_PRELOAD cannot name a path with a space, a colon or a dollar sign");
    Ok(())
}

pub fn check_executable_mount(path: &Path) -> Result<()> {
    let flags = rustix::fs::statvfs(path)?.f_flag;
    ensure!(!flags.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    Ok(())
}

#[test]
fn there_is_a_link_for_each_abi_that_the_provider_serves() {
    let table = include_str!("../../provider/src/libibverbs/release.rs");
    let rows = table.split(", abi: ").skip(1);
    let mut served: Vec<u32> = rows.filter_map(|row| row.split(',').next()?.parse().ok()).collect();
    served.dedup();
    assert_eq!(served, PRIVATE_ABIS);
}
