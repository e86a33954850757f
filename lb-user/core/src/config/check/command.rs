//! A command to run, for a check or for `notify`.

use std::sync::Arc;

use crate::config::{
    CommandCheck, Result, limits,
    syntax::{Table, Value},
};

const EXAMPLE: &str = r#"["PROGRAM", "ARGUMENT", ...]"#;

/// The program, then its arguments.
pub(crate) fn read(list: Value) -> Result<Arc<[String]>> {
    let remedy = format!("write {EXAMPLE}");
    let read = |item: Value| match item.exact_text("each argument in quotes")? {
        text if text.contains('\0') => Err(item.error("has a NUL character; remove it")),
        text => Ok(text.to_owned()),
    };
    let mut words = list.nonempty_items(&remedy)?.map(read).collect::<Result<Vec<_>>>()?;
    let (program, limit) = (&words[0], limits::COMMAND_BYTES);
    if program.trim().is_empty() {
        return Err(list.error(format!("names no program; {remedy}")));
    }
    if list.as_str().is_some() && program.contains(char::is_whitespace) {
        return Err(list.error(format!("is not split at spaces, as no shell runs it; {remedy}")));
    }
    if words.iter().map(|word| word.len() + 1).sum::<usize>() > limit {
        return Err(list.error(format!("is over the limit of {} KiB; shorten it", limit >> 10)));
    }
    // A bare name is looked up in PATH.
    if program.contains('/') {
        words[0] = list.directory().join(program).to_string_lossy().into_owned();
    }
    Ok(words.into())
}

/// A command may well need no port, so the lack of one is an error only if it asks for it.
pub(crate) fn read_check(table: Table, port: Result<u16>) -> Result<CommandCheck> {
    let arguments = read(table.require("command", "the check", EXAMPLE)?)?;
    let needs_port = table.get("port").is_some()
        || arguments.iter().any(|argument| argument.contains(CommandCheck::PORT));
    Ok(CommandCheck { port: if needs_port { Some(port?) } else { port.ok() }, arguments })
}
