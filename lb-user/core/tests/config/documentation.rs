use std::{
    fs, io,
    path::{Path, PathBuf},
};

use lb_core::config::{Files, SharedFiles, load};

use crate::checks::CERTIFICATE;

/// An example, beside any certificate or secret that it names.
struct Example(String);

impl Files for Example {
    fn read(&self, path: &Path, _max_bytes: usize) -> io::Result<Vec<u8>> {
        Ok(match path.extension().and_then(|extension| extension.to_str()) {
            Some("toml") => self.0.as_str().into(),
            Some("pem") => CERTIFICATE.into(),
            _ => "a secret that is long enough".into(),
        })
    }

    fn expand(&self, _directory: &Path, _pattern: &str) -> io::Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

#[test]
fn every_toml_example_is_a_valid_configuration() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let pages = [root.join("docs"), root]
        .into_iter()
        .flat_map(|directory| fs::read_dir(directory).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"));

    let mut examples = 0;
    for page in pages {
        for rest in fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let (example, _) = rest.split_once("```").unwrap();
            if example.contains("\"registered\"") {
                SharedFiles::of_text(example).services().unwrap();
                continue;
            }
            // An example may show services alone.
            let has_interface = example.lines().any(|line| line.trim().starts_with("interface"));
            let head = if has_interface { "" } else { "interface = 'eth0'\n" };
            if let Err(error) =
                load(Path::new("turnout.toml"), &Example(format!("{head}{example}")))
            {
                panic!("{}: {error}\n{example}", page.display());
            }
            examples += 1;
        }
    }
    assert!(examples > 0);
}
