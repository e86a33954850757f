//! Balancer hosts on which a plain connection to the service address would fail.

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE, Subnet, Turnout};

use super::{HASTY, Matrix, start, wait_for_reason, wait_until_up};
use crate::support::farm::{Farm, WEB, web_service};

#[test]
fn it_holds_the_service_address_and_filters_by_reverse_path() -> Result<()> {
    let (lab, matrix) = (Lab::new(1)?, Matrix::all(SERVICE));
    lab.balancer.set_sysctl("ipv4/conf/all/rp_filter", 1)?;
    for family in Family::BOTH {
        lab.balancer.run(&format!("ip address add {} dev lan0", SERVICE.of(family)))?;
    }
    lab.backends[0].hold(SERVICE)?;
    let _servers = matrix.serve(&lab.backends[0])?;
    wait_until_up(&start(&lab.balancer, &matrix.thorough(&lab.backends, 10))?, 0)
}

#[test]
fn it_claims_the_service_address_and_translates_for_another() -> Result<()> {
    let claimed = Subnet::NEAR.host(80);
    let (lab, matrix) = (Lab::new(1)?, Matrix::all(claimed));
    lab.backends[0].hold(claimed)?;
    let _servers = matrix.serve(&lab.backends[0])?;
    let nat = "[service.nat]\nlisten = '10.0.0.2:80'\nforward = 'full-nat'\ncheck = 'none'\n\
               backends = '10.0.0.11'\n";
    let turnout = start(&lab.balancer, nat)?;
    turnout.reload(&format!("interface = 'lan0'\n{nat}{}", matrix.thorough(&lab.backends, 10)))?;
    wait_until_up(&turnout, 0)
}

#[test]
fn replies_come_back_by_another_interface() -> Result<()> {
    let lab = Lab::builder().far_backends(1).second_interface().build()?;
    let (far, matrix) = (&lab.far_backends[0], Matrix::all(SERVICE));
    lab.balancer.set_sysctl("ipv4/conf/all/rp_filter", 1)?;
    let [from_v4, from_v6] = Family::BOTH.map(|family| Subnet::FAR.prefix(family));
    far.run(&format!(
        "turnout backend --interface lan0 --address {} {} --from {from_v4} {from_v6}",
        SERVICE.v4, SERVICE.v6
    ))?;
    for family in Family::BOTH {
        let [router, near, own] =
            [Subnet::FAR.router(), Subnet::NEAR.balancer(), Subnet::FAR.balancer()]
                .map(|it| it.of(family));
        let ip = family.ip();
        far.run(&format!("{ip} rule add from {} table 7", SERVICE.of(family)))?;
        far.run(&format!("{ip} route add default via {router} table 7"))?;
        lab.router.run(&format!("ip route add {own} via {near}"))?;
    }
    let _servers = matrix.serve(far)?;
    let config =
        format!("interface = ['lan0', 'lan1']\n{}", matrix.thorough(&lab.far_backends, 10));
    wait_until_up(&Turnout::started(&lab.balancer, &config)?, 0)
}

#[test]
fn it_has_no_address_of_the_services_family() -> Result<()> {
    let mut farm = Farm::new(2)?;
    farm.balancer.run("ip -6 address flush dev lan0 scope global")?;
    let (web, web6) = (web_service(&farm.backends), SERVICE.port(Family::V6, 80));
    let check = format!("check = {{ type = 'tcp', {HASTY} }}");
    let listening = |on: &str| web.replace(&format!("'{WEB}'"), on) + &check;

    // Alone, that family's check goes to the backend's own address.
    let turnout = start(&farm.balancer, &listening(&format!("'{web6}'")))?;
    wait_until_up(&turnout, 1)?;
    drop(farm.servers.pop());
    wait_for_reason(&turnout, 1, "connection refused")?;

    // Beside the other family's, it is left out.
    let _nginx = farm.backends[1].start_nginx_at(&[WEB, web6])?;
    turnout
        .reload(&format!("interface = 'lan0'\n{}", listening(&format!("['{web6}', '{WEB}']"))))?;
    wait_until_up(&turnout, 1)
}
