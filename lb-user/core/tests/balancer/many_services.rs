//! What keeps many services from holding each other up.

use std::sync::Arc;

use lb_core::{
    config::{self, Protocol},
    simulate::{HZ, World},
    state::{Balancer, Blueprint, Legacy, Scope, Selection},
};

#[test]
fn deadlines_that_fall_together_are_met_in_turns_but_a_command_is_not() {
    let service = |nth| {
        format!(
            "[service.s{nth}]\nlisten = '192.0.2.{nth}:80'\nforward = 'l2'\nscheduler = 'modulo'\n\
             table_size = 1048573\ndrain_timeout = '1s'\n\
             backends = ['10.0.0.1', {{ address = '10.0.0.2', weight = 999 }}]\n"
        )
    };
    let file = format!("interface = 'eth0'\n{}", String::from_iter((1..=10).map(service)));
    let blueprint = Arc::new(Blueprint::new(config::parse(&file).unwrap(), None));
    let mut world = World::default();
    world.now = 1;
    let now = world.moment();
    let started = Legacy::default().configure(&blueprint, false, now).unwrap();
    let started = started.step(&world, now, Scope::All);
    let members = |balancer: &Balancer| -> Vec<_> {
        balancer.services().iter().map(|it| it.members().next().unwrap().1.clone()).collect()
    };

    let selection = Selection { backends: vec!["10.0.0.1".into()], service: None };
    let drained = started.with_drained(&started.select(&selection, false).unwrap(), true, now);
    let mut balancer = drained.step(&world, now, Scope::Deadlines);
    assert!(members(&balancer).iter().all(|member| !member.takes_new()));

    world.now += 2 * u64::from(HZ.0);
    for cut in [8, 10] {
        balancer = balancer.step(&world, world.moment(), Scope::Deadlines);
        assert_eq!(members(&balancer).iter().filter(|it| it.is_cut(Protocol::Tcp)).count(), cut);
    }
}
