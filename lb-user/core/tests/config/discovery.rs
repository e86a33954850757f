use lb_core::config::{CheckKind, RedisRole, Scheduler, Track, WhenDown};

use crate::{refusals::assert_lines_refused, service_with};

fn sentinel(role: &str) -> String {
    format!(
        "sentinel = {{ nodes = ['10.0.0.21', '127.0.0.1:5000'], master = 'm', role = '{role}' }}"
    )
}

#[test]
fn sentinel_implies_one_check_of_the_role_whatever_else_is_checked() {
    for (checks, count) in
        [("", 1), ("check = 'none'", 1), ("check = 'redis'", 1), ("check = 'ping'", 2)]
    {
        let service = service_with(&format!("{}\n{checks}", sentinel("primary")));
        let Some(CheckKind::Redis(redis)) = service.checks.last().map(|it| &it.kind) else {
            panic!("{checks}");
        };
        assert_eq!((service.checks.len(), redis.role), (count, Some(RedisRole::Primary)));
        assert_eq!(
            (service.scheduler, service.when_down, service.track),
            (Scheduler::Failover, WhenDown::Reject, Track::Always)
        );
    }
    let reads = service_with(&sentinel("replica"));
    assert_eq!((reads.scheduler, reads.when_down), (Scheduler::Maglev, WhenDown::Reject));
}

#[test]
fn what_contradicts_them_is_refused() {
    let (primary, replica) = (sentinel("primary"), sentinel("replica"));
    assert_lines_refused(&[
        (&format!("backends = '10.0.0.1'\n{primary}"), "cannot stand beside sentinel"),
        (&format!("scheduler = 'ring'\n{primary}"), "does not apply to a primary"),
        (&format!("scheduler = 'slots'\n{replica}"), "needs shards"),
        (&format!("check = {{ type = 'redis', role = 'replica' }}\n{primary}"), "another role"),
        (&format!("{primary}\nlisten = '192.0.2.1:6379/udp'"), "take TCP"),
        (&primary.replace("127.0.0.1:5000", "10.0.0.21:26379"), "would vote twice"),
        ("when_down = 'spread'\nscheduler = 'failover'", "which failover never does"),
        ("sticky = '1m'\nscheduler = 'failover'", "has no effect with failover"),
        ("backends = ['web.example', 'WEB.example']", "web.example is already listed"),
        ("backends = 'web..example'", "is not a valid host name"),
        ("backends = 'web.example:80'", "has a port"),
        ("backends = 'localhost'", "is a loopback address"),
        ("backends = 'web.example'\nscheduler = 'slots'", "may stand for several servers"),
    ]);
}
