//! Files that appear whole or not at all.

use std::fs::File;
use std::path::Path;

use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Readable by its owner alone, as CANN's are, and never put in another file's place.
    Dump,
    /// Made from dumps, so an earlier one may be replaced.
    Derived,
}

/// Fills a hidden file beside `path` and renames it. Any failure removes it.
pub fn write_whole(path: &Path, kind: Kind, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".gedump-").suffix(".tmp");
    let mut options = File::options();
    options.write(true).create_new(true);
    #[cfg(unix)]
    if kind == Kind::Dump {
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    // `make_in` keeps the system's error number, which `tempfile_in` hides.
    let mut file = builder.make_in(path.parent().unwrap_or(Path::new(".")), |name| options.open(name))?;
    fill(file.as_file_mut())?;
    let renamed = match kind {
        Kind::Dump => file.persist_noclobber(path),
        Kind::Derived => file.persist(path),
    };
    renamed.map_err(|failure| failure.error)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::error::Error;

    #[test]
    fn a_failed_or_refused_write_leaves_only_what_was_there() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("dump");
        write_whole(&path, Kind::Dump, |file| Ok(file.write_all(b"first")?)).unwrap();
        assert!(write_whole(&path, Kind::Dump, |file| Ok(file.write_all(b"second")?)).is_err());
        assert!(write_whole(&path, Kind::Derived, |_| Err(Error::Interrupted)).is_err());
        assert_eq!(std::fs::read(&path).unwrap(), b"first");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
