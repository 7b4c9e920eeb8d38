//! Finds the program to run, and tells whether the dynamic loader will let us into it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use rustix::fs::Access;
use rustix::process::{getgid, getuid};

/// As the shell does.
pub fn find(name: &OsStr) -> io::Result<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return Path::new(name).metadata().map(|_| name.into());
    }
    let path = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let candidates =
        env::split_paths(&path).map(|directory| Path::new(".").join(directory).join(name));
    let mut files = candidates.filter(|file| file.is_file()).peekable();
    let first = files.peek().cloned();
    let runnable = files.find(|file| rustix::fs::access(file, Access::EXEC_OK).is_ok());
    runnable.or(first).ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "it is not in PATH"))
}

/// Why `LD_PRELOAD` will have no effect on `program`, and the cure.
pub fn ignores_preload(program: &Path) -> Option<&'static str> {
    let file = program.metadata().ok().filter(|file| file.is_file())?;
    let changes_user = file.mode() & libc::S_ISUID != 0 && file.uid() != getuid().as_raw();
    let changes_group = file.mode() & libc::S_ISGID != 0 && file.gid() != getgid().as_raw();
    if changes_user || changes_group {
        return Some(
            "it is setuid or setgid, so it ignores LD_PRELOAD; put `ferroce run` after it, or run a plain copy",
        );
    }
    if !getuid().is_root()
        && rustix::fs::getxattr(program, "security.capability", &mut [0; 64]).is_ok()
    {
        return Some("it has file capabilities, so it ignores LD_PRELOAD; run a plain copy");
    }
    is_static(&File::open(program).ok()?)?
        .then_some("it is statically linked; link it dynamically to libc and libibverbs")
}

/// `None` for anything but a 64-bit ELF file.
fn is_static(file: &File) -> Option<bool> {
    use std::mem::offset_of;

    use libc::Elf64_Ehdr as Header;

    fn read<const N: usize>(file: &File, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
    read(file, 0).filter(|magic| magic == b"\x7fELF\x02")?;
    let table = u64::from_ne_bytes(read(file, offset_of!(Header, e_phoff) as u64)?);
    let count = u16::from_ne_bytes(read(file, offset_of!(Header, e_phnum) as u64)?);
    let kinds = (0..u64::from(count))
        .map(|index| read(file, table.checked_add(index * size_of::<libc::Elf64_Phdr>() as u64)?));
    let kinds: Vec<_> = kinds.collect::<Option<_>>()?;
    Some(!kinds.contains(&libc::PT_INTERP.to_ne_bytes()))
}
