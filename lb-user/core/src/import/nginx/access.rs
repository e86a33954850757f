//! The rules by which nginx turns clients away.

use crate::{config::Location, import::statement::Statement};

/// The first among `statements` or in their blocks. One for a single path counts too, since paths
/// cannot be told apart.
pub fn first_rule<'a>(statements: impl IntoIterator<Item = &'a Statement>) -> Option<Location> {
    statements.into_iter().find_map(|statement| match statement.words()[..] {
        [_, "off"] => None,
        ["deny" | "internal" | "js_access" | "ssl_verify_client", ..]
        | ["auth_basic" | "auth_jwt" | "auth_request", ..]
        | ["return", "401" | "403" | "444", ..] => Some(statement.at.clone()),
        _ => first_rule(statement.block.as_slice()),
    })
}
