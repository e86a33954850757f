//! Whatever etcd holds is read or refused. A member can put it in force, and a leader writes
//! only what members can read.
#![no_main]

use std::{sync::Arc, time::Duration};

use bytemuck::Zeroable;
use lb_core::{
    cluster::{BackendId, ClusterStatus, Entry, Inbox, Key, Leader, Ledger, Write},
    config,
    discovery::Answers,
    image,
    simulate::{Offline, World},
    state::{Blueprint, Scope, Surveyor},
};

const FILE: &str = "interface = 'lan0'
max_flows = 16
[service.db]
listen = '192.0.2.1:5432'
forward = 'full-nat'
scheduler = 'failover'
table_size = 7
backends = ['10.0.0.1', '10.0.0.2']
[service.web]
listen = '192.0.2.1:80'
forward = 'l2'
slow_start = '2s'
table_size = 7
backends = ['10.0.0.1', 'web.example']";

/// No fuzzer would guess a backend's ID, its shard, or that shard's roster.
fn with_names_filled_in(text: &str) -> String {
    let mut text = text.to_owned();
    for (name, service, host) in [('a', "db", 1), ('b', "db", 2), ('c', "web", 1)] {
        let id = BackendId::of(service, std::net::IpAddr::from([10, 0, 0, host]).into());
        text = text.replace(&format!("@{name}"), &serde_json::to_string(&id).unwrap());
        text = text.replace(&format!("#{name}"), &id.shard().to_string());
    }
    text
}

fn record(ledger: &mut Ledger, inbox: &mut Inbox, (key, value): Write) -> serde_json::Result<()> {
    let revision = ledger.revision + 1;
    let entry = Entry { key, value, created: revision, modified: revision };
    ledger.record(&entry).and(inbox.record(&entry))
}

// Each line is a key with its value, or alone to delete it. At any other, the member acts.
libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = config::parse(FILE).unwrap();
    let blueprint = Arc::new(Blueprint::new(file.clone(), None));
    let mut host = Offline::start(&blueprint, World::default(), Zeroable::zeroed());
    let (mut ledger, mut inbox, mut leader) =
        (Ledger::at(0), Inbox::default(), Leader::new("a", 1));

    for line in with_names_filled_in(text).lines().take(40).chain([""]) {
        let (key, value) = line.split_once(' ').map_or((line, None), |(k, v)| (k, Some(v.into())));
        if let Some(key) = Key::parse(key) {
            assert_eq!(Key::parse(&key.to_string()).as_ref(), Some(&key));
            let _refused = record(&mut ledger, &mut inbox, (key, value));
            continue;
        }
        host.world.now += 5;
        let now = host.world.moment();
        let answers =
            file.questions().filter_map(|it| Some((it.clone(), ledger.answer(it)?.clone())));
        let answers = Arc::new(Answers::from_iter(answers));
        let blueprint = Arc::new(Blueprint::new(file.resolved(&answers), Some(&host.balancer)));
        let resolved = host.balancer.reconfigure(&blueprint, false, now).unwrap();
        host.commit(host.stepped(&resolved.in_cluster(Some(&ledger), now), Scope::All));
        image::adopt(host.memory.bytes()).expect("the next controller can read it");

        ClusterStatus::new("fuzzed", &ledger, &inbox.dissent(&ledger)).to_string();
        let survey = Surveyor::default().survey(&host.balancer, &answers).clone();
        let time = Duration::from_millis(100 * host.world.now);
        for write in leader.decide(&ledger, &inbox, &survey, time).writes {
            record(&mut ledger, &mut inbox, write).unwrap();
        }
    }
});
