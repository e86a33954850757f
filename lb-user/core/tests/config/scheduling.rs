use lb_common::key::KeyEnd;
use lb_core::config::{Hash, Scheduler, Track};

use crate::{refusals::assert_lines_refused, service_with};

const UDP: &str = "listen = '192.0.2.10:8125/udp'";

#[test]
fn what_does_not_hash_records_every_flow() {
    for scheduler in Scheduler::SPREADING {
        let service = service_with(&format!("scheduler = '{}'", scheduler.name().to_uppercase()));
        assert_eq!(
            (service.scheduler, service.track == Track::OnChange),
            (scheduler, scheduler.hashes())
        );
    }
    assert_eq!(service_with("sticky = '1m'").track, Track::Always);
    for off in ["'off'", "false", "'0s'"] {
        let service = service_with(&format!("sticky = {off}\nslow_start = {off}"));
        assert_eq!(
            (service.sticky, service.slow_start, service.track),
            (None, None, Track::OnChange)
        );
    }
}

#[test]
fn keys() {
    for (written, offset, end) in [
        ("{ until = ':' }", 0, KeyEnd::Until(b':')),
        ("{ offset = 4, until = ' ' }", 4, KeyEnd::Until(b' ')),
        ("{ until = 0 }", 0, KeyEnd::Until(0)),
        ("{ offset = 2, length = 256 }", 2, KeyEnd::Length(256)),
    ] {
        assert_eq!(
            service_with(&format!("hash = {written}\n{UDP}")).hash,
            Hash::Key { offset, end }
        );
    }
}

#[test]
fn slots_as_people_write_them() {
    for written in ["'0-9,11, 10 - 16383'", "['0-9', 10, '11-16383']", "'[0-5460],[5461-16383]'"] {
        let keys = format!(
            "scheduler = 'slots'\nbackends = {{ address = '10.0.0.1', slots = {written} }}"
        );
        assert_eq!(service_with(&keys).backends[0].slots.to_string(), "0-16383");
    }
}

#[test]
fn what_cannot_work_says_why() {
    let with_udp = |line| format!("{line}\n{UDP}");
    let slots = |a, b| {
        format!(
            "backends = [{{ address = '10.0.0.1', {a} }}, {{ address = '10.0.0.2', {b} }}]\nscheduler = 'slots'"
        )
    };
    assert_lines_refused(&[
        ("scheduler = 'leastconn'", "did you mean \"least-conn\"?"),
        ("hash = { until = ':' }", "needs UDP, but \"192.0.2.10:80\" is TCP"),
        ("hash = 'flow'\nscheduler = 'round-robin'", "round-robin does not hash"),
        (&with_udp("hash = { length = 257 }"), "from 1 to 256"),
        (&with_udp("hash = { length = 2, until = ':' }"), "needs one of length and until"),
        (&with_udp("hash = { until = '\\n' }"), "is not one byte"),
        (&with_udp("sticky = '1m'\nhash = { length = 2 }"), "by its key"),
        (&with_udp("track = 'always'\nhash = { length = 2 }"), "has no flows to record"),
        ("track = 'on-change'\nscheduler = 'random'", "does not apply to random"),
        ("track = 'on-change'\nsticky = '1m'", "does not apply to `sticky`"),
        ("sticky = true", "a duration"),
        ("min_up = 2", "would always be down"),
        (&format!("min_up = 2\n{}", slots("", "backup = true, slots = '0-16383'")), "at most 1"),
        ("backends = { address = '10.0.0.1', backup = true }", "has only backups"),
        ("backends = { address = '10.0.0.1', slots = '0-9' }", "add scheduler = \"slots\""),
        ("table_size = 65537\nscheduler = 'slots'", "Redis's 16384"),
        (&slots("slots = '0-99'", "slots = '200-16382'"), "no backend for slots 100-199, 16383"),
        (&slots("slots = '0-99'", "slots = '99-16383'"), "has slot 99, and so has 10.0.0.1"),
        (&slots("slots = '0-16384'", ""), "from 0 to 16383"),
        (&slots("slots = '9-0'", ""), "from 0 to 16383"),
        (&slots("weight = 2", ""), "has no effect with slots"),
        (&slots("", "backup = true, slots = '0-99'"), "are not those of a backend"),
    ]);
}
