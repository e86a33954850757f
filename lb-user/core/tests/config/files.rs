use std::{
    io,
    path::{Path, PathBuf},
};

use lb_core::config::{self, Config, ConfigError, Files, Seed, limits};

use crate::{assert_refused, file_with};

struct Memory<'a>(Vec<(&'a str, &'a [u8])>);

impl Files for Memory<'_> {
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        let found = self.0.iter().find(|(name, _)| Path::new(name) == path);
        let (_, bytes) = found.ok_or(io::ErrorKind::NotFound)?;
        Ok(bytes[..bytes.len().min(max_bytes)].to_vec())
    }

    /// Knows only a final `*`.
    fn expand(&self, directory: &Path, pattern: &str) -> io::Result<Vec<PathBuf>> {
        let start = directory.join(pattern.trim_end_matches('*'));
        let paths = self.0.iter().map(|(name, _)| PathBuf::from(name));
        Ok(paths.filter(|path| path.starts_with(&start)).collect())
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

pub fn load(main: impl AsRef<[u8]>, others: &[(&str, &[u8])]) -> Result<Config, ConfigError> {
    let files = Memory([&[("etc/main", main.as_ref())], others].concat());
    config::load(Path::new("etc/main"), &files)
}

const API: &[u8] = b"[service.api]\nlisten = '192.0.2.9:80'\nforward = 'l2'\nbackends = '10.0.0.1'";
const INCLUDE_ALL: &str = "interface = 'eth0'\ninclude = '*'\n";

fn seed(content: &[u8]) -> Result<Config, ConfigError> {
    load(format!("{INCLUDE_ALL}hash_seed_file = 'seed'"), &[("etc/seed", content)])
}

#[test]
fn each_included_file_is_read_once() {
    let main = format!("include = ['*', 'd/api', 'nothing/*']\n{}", file_with(""));
    let config = load(main, &[("etc/d/api", API)]).unwrap();
    let services = config.services.iter();
    let places: Vec<_> =
        services.map(|it| format!("{} {}", it.name, it.listens[0].location)).collect();
    assert_eq!(places, ["api etc/d/api:2", "web etc/main:5"]);
}

#[test]
fn includes_are_refused_with_their_place() {
    let missing = load("interface = 'eth0'\ninclude = 'api'", &[]);
    assert_refused(missing, "etc/main:2", "cannot be read: etc/api");
    let twice = load(INCLUDE_ALL, &[("etc/a", API), ("etc/b", API)]);
    assert_refused(twice, "etc/b:1", "already defined at etc/a:1");
    let nested = load(INCLUDE_ALL, &[("etc/a", b"\ninclude = 'b'")]);
    assert_refused(nested, "etc/a:2", "move it to the main file");
    let half = vec![b'#'; limits::CONFIG_BYTES / 2];
    let large = load(INCLUDE_ALL, &[("etc/a", &half), ("etc/b", &half)]);
    assert_refused(large, "etc/b", "limit of 16 MiB");
}

#[test]
fn files_are_read_as_editors_save_them() {
    let text = file_with("# café");
    let expected = config::parse(&text).unwrap();
    for bytes in [
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        text.chars().map(|latin1| latin1 as u8).collect(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let config = load(bytes, &[]).unwrap();
        assert_eq!(config, expected);
        assert_eq!(config.services[0].listens[0].location.line, 4);
    }
    assert_refused(load(b"[service.'caf\xe9']", &[]), "etc/main:1", "save the file as UTF-8");
}

#[test]
fn a_seed_survives_editors() {
    for content in ["one\ntwo", " one\ntwo\n", "\u{feff}one\r\ntwo\r\n"] {
        assert_eq!(seed(content.as_bytes()).unwrap().seed, Seed::from_secret(b"one\ntwo"));
    }
    assert_eq!(seed(b"\x80\0\xff\n").unwrap().seed, Seed::from_secret(b"\x80\0\xff"));
}

#[test]
fn unusable_seeds_are_refused() {
    assert_refused(seed(b"\xef\xbb\xbf \r\n"), "etc/main:3", "is an empty file");
    assert_refused(seed(&[b'x'; limits::SEED_BYTES + 1]), "etc/main:3", "limit of 64 KiB");
    let missing = load("interface = 'a'\nhash_seed_file = '/seed'", &[]);
    assert_refused(missing, "etc/main:2", "cannot be read: /seed");
}
