//! Remarks to whoever ran the command. `eprintln!` would panic on a full disk.

use std::{
    fmt::Display,
    io::{self, Write},
};

/// On standard error. If that fails, there is nobody left to tell.
pub fn remark(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}
