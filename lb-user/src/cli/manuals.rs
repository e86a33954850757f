//! Man pages and shell completions, made from the command line's own description.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

/// Where each shell looks, below `share`.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "turnout"),
    (Shell::Fish, "fish/vendor_completions.d", "turnout.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_turnout"),
];

pub fn write(command: Command, share: &Path) -> Result<()> {
    let write = || {
        for (shell, folder, name) in COMPLETIONS {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut command.clone(), "turnout", &mut script);
            fs::create_dir_all(share.join(folder))?;
            fs::write(share.join(folder).join(name), script)?;
        }
        fs::create_dir_all(share.join("man/man1"))?;
        clap_mangen::generate_to(command, share.join("man/man1"))
    };
    write().with_context(|| format!("cannot write below {}", share.display()))
}
