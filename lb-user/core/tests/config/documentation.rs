use std::{fs, path::Path};

use lb_core::config::parse;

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
            // An example may show services alone.
            let has_interface = example.lines().any(|line| line.trim().starts_with("interface"));
            let head = if has_interface { "" } else { "interface = 'eth0'\n" };
            if let Err(error) = parse(&format!("{head}{example}")) {
                panic!("{}: {error}\n{example}", page.display());
            }
            examples += 1;
        }
    }
    assert!(examples > 0);
}
