//! Any file, in any of the four dialects, is refused with a place or gives one that `check` takes.
#![no_main]

use std::{
    io,
    path::{Path, PathBuf},
};

use lb_core::{
    config::{self, Files},
    import::{Dialect, Host, import},
};

const MAIN: &str = "main.conf";

/// What follows a zero byte is every other file.
struct TwoFiles<'a>(&'a [u8]);

impl Files for TwoFiles<'_> {
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        let file = self.0.splitn(2, |byte| *byte == 0).nth((path != Path::new(MAIN)).into());
        Ok(file.ok_or(io::ErrorKind::NotFound)?.iter().copied().take(max_bytes).collect())
    }

    fn expand(&self, _: &Path, _: &str) -> io::Result<Vec<PathBuf>> {
        Ok(Vec::from_iter(self.0.contains(&0).then(|| "other.conf".into())))
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

/// The result, beside the files that it may name.
struct Beside<'a>(&'a str, &'a TwoFiles<'a>);

impl Files for Beside<'_> {
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        if path == Path::new("result.toml") {
            Ok(self.0.into())
        } else {
            self.1.read(path, max_bytes)
        }
    }

    fn expand(&self, _: &Path, _: &str) -> io::Result<Vec<PathBuf>> {
        panic!("the result includes files");
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let files = TwoFiles(bytes);
    for dialect in [Dialect::Nginx, Dialect::Haproxy, Dialect::Keepalived, Dialect::Ipvsadm] {
        match import(dialect, Path::new(MAIN), &files, &Host::default()) {
            Ok(imported) => {
                let result =
                    config::load(Path::new("result.toml"), &Beside(&imported.toml, &files));
                assert_eq!(result.expect(&imported.toml).services.len(), imported.services);
            }
            Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
        }
    }
});
