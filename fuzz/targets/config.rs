//! What holds for every file.

use std::{
    io,
    path::{Path, PathBuf},
};

use lb_core::config::{self, Files};

const PATH: &str = "fuzzed.toml";

struct OneFile<'a>(&'a [u8]);

impl Files for OneFile<'_> {
    fn read(&self, path: &Path, _: usize) -> io::Result<Vec<u8>> {
        (path == Path::new(PATH)).then(|| self.0.to_vec()).ok_or(io::ErrorKind::NotFound.into())
    }

    fn expand(&self, _: &Path, _: &str) -> io::Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

/// A refusal is one line with a place and a remedy. What is taken reads back as it is printed.
pub fn check(file: &[u8]) {
    match config::load(Path::new(PATH), &OneFile(file)) {
        Ok(config) => {
            for listen in config.services.iter().flat_map(|service| &service.listens) {
                let again = config::parse(&format!(
                    "interface = 'lan0'\n[service.again]\nlisten = '{}'\nforward = 'l2'\n\
                     backends = '10.9.8.7'\ncheck = 'none'",
                    listen.value
                ));
                assert_eq!(again.unwrap().services[0].listens[0].value, listen.value);
            }
        }
        Err(error) => {
            let message = error.to_string();
            assert!(message.starts_with(PATH) && message.contains("; "), "{message}");
            assert!(!message.contains(char::is_control), "{message:?}");
        }
    }
}
