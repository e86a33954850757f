//! The JSON Schema for editors, under a real validator.

use std::{fs, process::Command};

use anyhow::Result;
use xtask::{cargo, host};

/// Prints for each further argument, which is TOML, its first fault or `valid`.
const VALIDATE: &str = "
import json, jsonschema, sys, tomllib
schema = json.load(open(sys.argv[1]))
jsonschema.Draft7Validator.check_schema(schema)
for text in sys.argv[2:]:
    faults = jsonschema.Draft7Validator(schema).iter_errors(tomllib.loads(text))
    print(next((fault.message for fault in faults), 'valid'))
";

fn faults(files: &[String]) -> Result<Vec<String>> {
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", VALIDATE]).arg(cargo::workspace().join("deploy/turnout.schema.json"));
    Ok(host::read(python.args(files))?.lines().map(String::from).collect())
}

#[test]
fn every_example_is_valid() -> Result<()> {
    let mut examples = Vec::new();
    for folder in ["", "docs", "deploy", "lb-user/tests/import"] {
        for entry in fs::read_dir(cargo::workspace().join(folder))? {
            let path = entry?.path();
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("toml") if !folder.is_empty() => examples.push(fs::read_to_string(path)?),
                Some("md") => {
                    let page = fs::read_to_string(path)?;
                    let blocks = page.split("```toml\n").skip(1);
                    examples
                        .extend(blocks.filter_map(|rest| Some(rest.split_once("```")?.0.into())));
                }
                _ => {}
            }
        }
    }
    let faults = faults(&examples)?;
    assert!(faults.len() == examples.len() && faults.len() > 20);
    faults.iter().zip(examples).for_each(|(fault, text)| assert_eq!(fault, "valid", "{text}"));
    Ok(())
}

#[test]
fn slips_are_found() -> Result<()> {
    let cases = [
        ("forward = 'L2'", true),
        ("forward = 'nat'", false),
        ("", false),
        ("forward = 'l2'\nschedular = 'ring'", false),
        ("forward = 'l2'\ndown_grace = 10", false),
        ("forward = 'l2'\nbackends = [{ address = '10.0.0.1', weight = -1 }]", false),
        ("forward = 'l2'\ncheck = { type = 'http', paht = '/' }", false),
    ];
    let files = cases.map(|(keys, _)| format!("[service.web]\nlisten = '192.0.2.1:80'\n{keys}"));
    let verdicts: Vec<_> = faults(&files)?.iter().map(|fault| fault == "valid").collect();
    assert_eq!(verdicts, cases.map(|(_, is_valid)| is_valid));
    Ok(())
}
