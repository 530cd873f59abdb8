//! Keeps compiled kernels on disk, so that one PE of one job compiles them and all others load them.

use std::fs::{DirBuilder, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::Path;

/// The bytes stored in `folder` under `key`, or else those that `make` returns, which are then stored.
///
/// The cache only saves time, so a folder that cannot be written is no error. An entry ends with a checksum, which
/// exposes one that a killed job or a full disk left unfinished.
pub(super) fn get_or_make<E>(
    folder: Option<&Path>,
    key: impl Hash,
    make: impl FnOnce() -> Result<Vec<u8>, E>,
) -> Result<Vec<u8>, E> {
    let Some(Ok(mut entry)) = folder.map(|folder| open(folder, hash(key))) else { return make() };
    // Without locks, as on some network file systems, several PEs compile and write the same bytes.
    _ = entry.lock();
    let mut stored = Vec::new();
    if entry.read_to_end(&mut stored).is_ok()
        && let Some((bytes, checksum)) = stored.split_last_chunk()
        && hash(bytes).to_le_bytes() == *checksum
    {
        return Ok(bytes.to_vec());
    }
    let bytes = make()?;
    let stored = [&bytes[..], &hash(&bytes[..]).to_le_bytes()].concat();
    _ = entry.write_all_at(&stored, 0).and_then(|()| entry.set_len(stored.len() as u64));
    Ok(bytes)
}

fn open(folder: &Path, key: u64) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    File::options().read(true).write(true).create(true).truncate(false).open(folder.join(format!("{key:016x}")))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get(folder: &Path, key: &str, made: &str) -> String {
        String::from_utf8(get_or_make(Some(folder), key, || Ok::<_, ()>(made.into())).unwrap()).unwrap()
    }

    #[test]
    fn an_entry_is_made_once_per_key_even_by_racing_threads() {
        let folder = tempfile::tempdir().unwrap();
        let folder = &folder.path().join("new/folder");
        let got = std::thread::scope(|s| ["a", "b", "c"].map(|m| s.spawn(|| get(folder, "key", m))).map(|t| t.join()));
        let got = got.map(Result::unwrap);
        assert!(got.iter().all(|text| *text == got[0]), "{got:?}");
        assert_eq!(get(folder, "other key", "d"), "d");
    }

    #[test]
    fn a_damaged_entry_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        get(folder.path(), "key", "the first, longer text");
        open(folder.path(), hash("key")).unwrap().set_len(20).unwrap();
        assert_eq!(get(folder.path(), "key", "second"), "second");
        assert_eq!(get(folder.path(), "key", "third"), "second");
    }

    #[test]
    fn a_folder_that_cannot_be_written_only_costs_time() {
        assert_eq!(get(Path::new("/dev/null/cache"), "key", "made"), "made");
    }
}
