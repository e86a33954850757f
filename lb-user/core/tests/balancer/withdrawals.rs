//! Which addresses keep their routes while services are down.

use lb_core::standing::routable;

use crate::{pools::backend, rig::Rig};

#[test]
fn a_route_goes_once_all_services_that_say_so_are_down() {
    let service = |number: u8, listen: &str, when_down: &str| {
        format!(
            "[service.s{number}]\nlisten = {listen}\nforward = 'l2'\nbackends = '{}'\n\
             when_down = '{when_down}'\n",
            backend(number)
        )
    };
    let file = [
        "[announce]\ntable = 100\n".to_owned(),
        service(1, "['192.0.2.1:80', '192.0.2.2:80']", "withdraw"),
        service(2, "'192.0.2.1:81'", "withdraw"),
        service(3, "['192.0.2.1:82', '192.0.2.3:82']", "reject"),
    ];
    let mut rig = Rig::new(&file.concat());
    for (changed, is_down, expected) in [
        (3, true, &[1, 2, 3][..]),
        (3, false, &[1, 2, 3]),
        (1, true, &[1, 3]),
        (2, true, &[3]),
        (1, false, &[1, 2, 3]),
    ] {
        rig.set_down(backend(changed), is_down);
        let expected = expected.iter().map(|host| [192, 0, 2, *host].into()).collect();
        assert_eq!(routable(&rig.balancer), expected);
    }
}
