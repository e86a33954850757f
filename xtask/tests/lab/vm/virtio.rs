//! The balancer on a real driver, with one queue that XDP must share with the stack.
//!
//! `client -- router ==virtio== balancer`, and `web-1` at the router

use anyhow::Result;
use aya::util::KernelVersion;
use xtask::lab::{Cable, INTERFACE, Lab, SERVICE, Subnet, Turnout};

use crate::support::{crossings, expect_refusal};

/// A lab in which `cable` has replaced the balancer's veth.
fn lab_on(cable: Cable) -> Result<Lab> {
    let lab = Lab::new(1)?;
    lab.balancer.run("ip link delete lan0")?;
    let [near_end, far_end] = cable.macs();
    lab.router.take_card(&far_end, "balancer")?;
    lab.router.run("ip link set balancer master near")?;
    lab.balancer.take_card(&near_end, INTERFACE)?;
    lab.balancer.add_addresses(INTERFACE, lab.balancer.address)?;
    lab.balancer.set_default_routes(Subnet::NEAR.router())?;
    lab.backends[0].hold(SERVICE)?;
    Ok(lab)
}

#[test]
fn every_way_of_forwarding_works_natively() -> Result<()> {
    let lab = lab_on(Cable::Plain)?;
    let _nginx = crossings::serve(&lab)?;
    let turnout = Turnout::started(&lab.balancer, &crossings::config(&lab, "auto", "l2"))?;
    for forward in ["l2", "ipip", "gue", "gre", "full-nat"] {
        turnout.write(&crossings::config(&lab, "auto", forward))?;
        turnout.run("reload --force")?;
        assert_eq!(turnout.status()?["interfaces"][0]["xdp"], "native");
        crossings::transfer(&lab, 200_000)?;
    }
    Ok(())
}

#[test]
fn jumbo_frames_are_forwarded_in_the_mode_that_the_driver_allows() -> Result<()> {
    let lab = lab_on(Cable::Jumbo)?;
    for device in ["client", "clients", "balancer", "web-1", "near"] {
        lab.router.run(&format!("ip link set {device} mtu 9000"))?;
    }
    for node in [&lab.client, &lab.balancer, &lab.backends[0]] {
        node.run("ip link set lan0 mtu 9000")?;
    }
    let _nginx = crossings::serve(&lab)?;

    // That release gave the driver frames of several buffers.
    let is_native = KernelVersion::current()? >= KernelVersion::new(6, 3, 0);
    if !is_native {
        let config = crossings::config(&lab, "native", "l2");
        expect_refusal(&lab.balancer, &config, &["lan0", "MTU too large to enable XDP"])?;
    }
    let turnout = Turnout::started(&lab.balancer, &crossings::config(&lab, "auto", "l2"))?;
    let mut counted = [0; 2];
    for forward in ["l2", "gue"] {
        turnout.write(&crossings::config(&lab, "auto", forward))?;
        turnout.run("reload --force")?;
        let mode = if is_native { "native" } else { "generic" };
        assert_eq!(turnout.status()?["interfaces"][0]["xdp"], mode);
        crossings::transfer(&lab, 500_000)?;

        let backend = turnout.backend("s0", "web-1")?;
        let now = ["bytes", "packets"].map(|key| backend[key].as_u64().unwrap_or(0));
        let [bytes, packets] = std::mem::replace(&mut counted, now);
        assert!(now[0] - bytes > 1500 * (now[1] - packets), "the frames were small: {backend}");
    }
    Ok(())
}
