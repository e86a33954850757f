//! The keys that only a `redis` check has.

use std::time::Duration;

use crate::config::{
    RedisCheck, RedisRole, Result, limits, password,
    syntax::{Table, Value},
};

pub(crate) fn read(table: Table, port: u16) -> Result<RedisCheck> {
    let role = table.get("role").map(read_role).transpose()?;
    let min_replicas = table.get_or("min_replicas", 0, |value| match role {
        Some(RedisRole::Primary) => value.integer(0..=u16::MAX.into()),
        _ => Err(value.error("applies only to a primary; write role = \"primary\", or remove it")),
    })?;
    let max_lag = table.get("max_lag").map(|value| match min_replicas {
        0 => Err(value
            .error("says which of a primary's replicas count; add min_replicas = 1, or remove it")),
        // Redis reports whole seconds.
        _ => value.duration(Duration::from_secs(1)..=*limits::CHECK_TIME.end()),
    });
    Ok(RedisCheck {
        port,
        role,
        min_replicas,
        max_lag: max_lag.transpose()?,
        password_file: table.get("password_file").map(password::read_path).transpose()?,
    })
}

pub(crate) fn read_role(value: Value) -> Result<RedisRole> {
    use RedisRole::{Primary, Replica};
    let roles =
        [("primary", Primary), ("replica", Replica), ("master", Primary), ("slave", Replica)];
    value.keyword(&roles)
}
