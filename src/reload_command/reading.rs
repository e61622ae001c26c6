//! Tells a switch of `..data`, which is a whole update, from changes after which more may follow.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::reload::{Contents, Fingerprint, fingerprint};

pub struct Reading {
    pub content: Fingerprint,
    /// Set if the files of exactly one volume are in the `..data` layout, and all of its keys have their links.
    generation: Option<PathBuf>,
    /// The files that are in no generation.
    others: Fingerprint,
}

impl Reading {
    /// This blocks.
    pub fn of(contents: &Contents) -> Self {
        let (content, mut generations, mut others) = (fingerprint(contents), BTreeSet::new(), Fingerprint::new());
        for (path, digest) in &content {
            match generation_of(path) {
                Some(generation) => drop(generations.insert(generation)),
                None => others.push((path.clone(), *digest)),
            }
        }
        let generation = generations.pop_first().filter(|first| generations.is_empty() && has_all_links(first));
        Self { content, generation, others }
    }

    pub fn is_switch_from(&self, earlier: &Self) -> bool {
        self.generation.is_some() && self.generation != earlier.generation && self.others == earlier.others
    }
}

fn generation_of(file: &Path) -> Option<PathBuf> {
    let is_generation =
        |folder: &&Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"..2"));
    file.canonicalize().ok()?.ancestors().find(is_generation).map(Into::into)
}

/// A new key gets its link just after the switch.
fn has_all_links(generation: &Path) -> bool {
    let is_linked = |key: fs::DirEntry| generation.with_file_name(key.file_name()).is_symlink();
    fs::read_dir(generation).is_ok_and(|mut keys| keys.all(|key| key.is_ok_and(is_linked)))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::reload::Files;

    fn switch(volume: &Path, generation: &str, keys: &[&str]) {
        fs::create_dir_all(volume.join(generation)).unwrap();
        keys.iter().for_each(|key| fs::write(volume.join(generation).join(key), generation).unwrap());
        symlink(generation, volume.join("..next")).unwrap();
        fs::rename(volume.join("..next"), volume.join("..data")).unwrap();
        drop(symlink("..data/a", volume.join("a")));
    }

    #[test]
    fn only_a_complete_switch_of_a_single_volume_needs_no_rest() {
        let top = tempfile::tempdir().unwrap();
        let (volume, own) = (top.path().join("volume"), top.path().join("own"));
        let read = || Reading::of(&Files::new([top.path()]).with_folders(|_| true).read().unwrap());
        switch(&volume, "..2001", &["a"]);
        fs::write(&own, "1").unwrap();
        let mut earlier = read();
        let mut is_switch = |change: &dyn Fn()| {
            change();
            let before = std::mem::replace(&mut earlier, read());
            earlier.is_switch_from(&before)
        };
        assert!(is_switch(&|| switch(&volume, "..2002", &["a"])));
        assert!(!is_switch(&|| fs::write(volume.join("a"), "written through the link").unwrap()));
        assert!(!is_switch(&|| switch(&volume, "..2003", &["a", "not-linked-yet"])));
        assert!(!is_switch(&|| {
            switch(&volume, "..2004", &["a"]);
            fs::write(&own, "2").unwrap();
        }));
        assert!(!is_switch(&|| switch(&top.path().join("second-volume"), "..2005", &["a"])));
    }
}
