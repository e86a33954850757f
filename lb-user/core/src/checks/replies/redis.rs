//! Whether a Redis server's `INFO replication` is what a check asks for.

use std::time::Duration;

use crate::config::{RedisCheck, RedisRole};

/// The default of Redis's own `min-replicas-max-lag`. Without one, a replica that is cut off would
/// count until the primary gives it up, a minute later.
const DEFAULT_MAX_LAG: Duration = Duration::from_secs(10);

/// Why the server is unfit, if it is.
pub fn fault(check: &RedisCheck, info: &str) -> Option<String> {
    let fields = || info.lines().filter_map(|line| line.split_once(':'));
    let field = |name| fields().find(|&(key, _)| key == name).map(|(_, value)| value);
    let fault = match (check.role?, field("role")) {
        (RedisRole::Primary, Some("master")) => {
            let max_lag = check.max_lag.unwrap_or(DEFAULT_MAX_LAG);
            let replicas = fields().filter(|&(key, _)| key.starts_with("slave"));
            let found = replicas.filter(|(_, replica)| keeps_up(replica, max_lag)).count();
            let needed = check.min_replicas as usize;
            return (found < needed)
                .then(|| format!("replicas that keep up: {found}, but min_replicas is {needed}"));
        }
        (RedisRole::Replica, Some("slave")) if field("master_link_status") == Some("up") => {
            return None;
        }
        (RedisRole::Replica, Some("slave")) => "its link to the primary is down",
        (RedisRole::Primary, Some("slave")) => "it is a replica, not the primary",
        (RedisRole::Replica, Some("master")) => "it is a primary, not a replica",
        _ => "it is neither a primary nor a replica",
    };
    Some(fault.to_owned())
}

/// `replica` is like `ip=10.0.0.2,port=6379,state=online,offset=14,lag=0`.
fn keeps_up(replica: &str, max_lag: Duration) -> bool {
    let part = |name| replica.split(',').find_map(|part| part.strip_prefix(name));
    let lag = part("lag=").and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
    part("state=") == Some("online") && lag.is_some_and(|lag| lag <= max_lag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_replicas_that_are_online_and_recent_count() {
        let info = "# Replication\r\nrole:master\r\nconnected_slaves:4\r\n\
            slave0:ip=2001:db8::2,port=6379,state=online,offset=14,lag=1\r\n\
            slave1:ip=10.0.0.3,port=6379,state=online,offset=14,lag=5\r\n\
            slave2:ip=10.0.0.4,port=6379,state=online,offset=14,lag=11\r\n\
            slave3:ip=10.0.0.5,port=6379,state=wait_bgsave,offset=0,lag=0\r\n";
        for (max_lag, found) in [(Some(1), 1), (None, 2), (Some(60), 3)] {
            let (role, max_lag) = (Some(RedisRole::Primary), max_lag.map(Duration::from_secs));
            let check = |min_replicas| RedisCheck { role, min_replicas, max_lag, ..<_>::default() };
            assert_eq!(fault(&check(found), info), None);
            assert!(fault(&check(found + 1), info).unwrap().contains(&format!(": {found},")));
        }
    }
}
