//! Reads the configuration from the real file system.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use lb_core::config::{self, Config, Files};

pub fn load(path: &Path) -> anyhow::Result<Config> {
    Ok(config::load(path, &FileSystem)?)
}

pub fn load_draft(path: &Path) -> anyhow::Result<Config> {
    Ok(config::load_draft(path, &FileSystem)?)
}

pub struct FileSystem;

impl Files for FileSystem {
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        File::open(path)?.take(max_bytes as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    fn expand(&self, directory: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
        let directory = directory
            .to_str()
            .ok_or_else(|| io::Error::other("the directory's name is not UTF-8"))?;
        let pattern = Path::new(&glob::Pattern::escape(directory)).join(pattern);
        // As in a shell, wildcards skip editors' hidden lock and swap files. The glob crate's own
        // option for that panics on a name that is not UTF-8.
        let is_skipped = |path: &PathBuf| path.is_dir() || is_hidden(path) && !is_hidden(&pattern);
        glob::glob(&pattern.to_string_lossy())
            .map_err(|error| io::Error::other(error.msg))?
            .filter(|found| !found.as_ref().is_ok_and(is_skipped))
            .map(|found| found.map_err(io::Error::other))
            .collect()
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        // A pipe has no such path, and a missing file is reported when it is read.
        fs::canonicalize(path).unwrap_or_else(|_| path.to_owned())
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

#[cfg(test)]
mod tests {
    use std::os::unix::{ffi::OsStrExt, fs::symlink};

    use super::*;

    fn service(number: u8) -> String {
        format!(
            "[service.s{number}]\nlisten = '192.0.2.{number}:80'\nforward = 'l2'\n\
             backends = '10.0.0.1'\n"
        )
    }

    #[test]
    fn globs_read_each_visible_file_once() {
        let directory = tempfile::Builder::new().prefix("odd[name]").tempdir().unwrap();
        let path = |name: &str| directory.path().join(name);
        fs::create_dir_all(path("conf.d/folder.toml")).unwrap();
        let include = "include = ['*.toml', 'conf.d/*.toml', 'conf.d/../conf.d/a.toml', 'no/*']";
        fs::write(path("main.toml"), format!("interface = 'eth0'\n{include}\n{}", service(1)))
            .unwrap();
        fs::write(path("conf.d/a.toml"), service(2)).unwrap();
        fs::write(path("conf.d/.hidden.toml"), service(3)).unwrap();
        fs::write(path("conf.d").join(std::ffi::OsStr::from_bytes(b"caf\xe9.txt")), "").unwrap();
        symlink("a.toml", path("conf.d/link.toml")).unwrap();

        let config = load(&path("main.toml")).unwrap();
        let names: Vec<_> = config.services.iter().map(|service| &service.name).collect();
        assert_eq!(names, ["s1", "s2"]);
    }

    #[test]
    fn unusable_files_are_explained() {
        let directory = tempfile::tempdir().unwrap();
        let bad_glob = directory.path().join("glob.toml");
        fs::write(&bad_glob, "interface = 'eth0'\ninclude = 'a[.toml'").unwrap();
        for (path, expected) in [
            (Path::new("/dev/zero"), "over the limit of 16 MiB"),
            (directory.path(), "name a file in that directory"),
            (&directory.path().join("absent.toml"), "create the file, or correct the path"),
            (&bad_glob, "glob.toml:2: include \"a[.toml\" cannot be expanded"),
        ] {
            let message = load(path).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
