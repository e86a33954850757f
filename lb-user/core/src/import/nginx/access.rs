//! The rules by which nginx turns clients away.

use crate::import::{draft::AccessRule, statement::Statement};

/// Files that come with nginx and hold no rule. A copied configuration often lacks them.
const STOCK_FILES: [&str; 9] = [
    "fastcgi.conf",
    "fastcgi_params",
    "koi-utf",
    "koi-win",
    "mime.types",
    "proxy_params",
    "scgi_params",
    "uwsgi_params",
    "win-utf",
];

/// The first among `statements` or in their blocks. One for a single path counts too, since paths
/// cannot be told apart.
pub fn first_rule<'a>(statements: impl IntoIterator<Item = &'a Statement>) -> Option<AccessRule> {
    statements.into_iter().find_map(|statement| match statement.words()[..] {
        ["include", path] if STOCK_FILES.contains(&path.rsplit('/').next()?) => None,
        ["include", _] => Some(AccessRule::Unread(statement.at.clone())),
        [_, "off"] | ["events" | "geo" | "map" | "types" | "upstream", ..] => None,
        ["deny" | "internal" | "js_access" | "ssl_verify_client", ..]
        | ["access_by_lua" | "access_by_lua_block" | "access_by_lua_file", ..]
        | ["auth_basic" | "auth_jwt" | "auth_request", ..]
        | ["return", "401" | "403" | "444", ..] => Some(AccessRule::Written(statement.at.clone())),
        _ => first_rule(statement.block.as_slice()),
    })
}
