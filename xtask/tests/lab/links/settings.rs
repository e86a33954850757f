//! Settings that would lose traffic are set right and restored, or else reported.
//!
//! `client -- router -- balancer, web-1`

use anyhow::Result;
use aya::util::KernelVersion;
use xtask::lab::{Family, Lab, Node, Process, Subnet, Turnout, wait_until};

use super::{NO_CHECKS, carries_a_file, connects, is_on, wait_for_service};
use crate::support::{
    expect_refusal,
    farm::{WEB, service},
};

const GRO: &str = "generic-receive-offload";
const TX: &str = "tx-checksum-ip-generic";

/// With `full-nat`, which suffers from every wrong setting.
struct Site {
    lab: Lab,
    _nginx: Process,
}

impl Site {
    fn new() -> Result<Self> {
        let lab = Lab::new(1)?;
        Ok(Self { _nginx: lab.backends[0].start_nginx()?, lab })
    }

    /// `lan0` becomes a port of `br0`, and has no addresses.
    fn bridged() -> Result<Self> {
        let site = Self::new()?;
        let balancer = &site.lab.balancer;
        balancer.set_sysctl("ipv4/conf/all/arp_ignore", 1)?;
        balancer.run("ip address flush dev lan0")?;
        balancer.run("ip link add br0 up type bridge")?;
        balancer.run("ip link set lan0 master br0")?;
        Ok(site)
    }

    /// Adds `br0 -- outer -- inner`, a veth pair as the kernel makes it.
    fn add_pair(&self, inner_options: &str, outer_options: &str) -> Result<()> {
        let balancer = &self.lab.balancer;
        balancer.run(&format!(
            "ip link add inner address 02:00:00:00:00:02 {inner_options} type veth peer outer {outer_options}"
        ))?;
        balancer.run("ip link set outer up master br0")?;
        self.address("inner")
    }

    fn address(&self, device: &str) -> Result<()> {
        self.lab.balancer.run(&format!("ip link set {device} up"))?;
        self.lab.balancer.add_addresses(device, Subnet::NEAR.balancer())?;
        self.lab.balancer.set_default_routes(Subnet::NEAR.router())
    }

    fn config(&self, interfaces: &str) -> String {
        let web = service("web", &WEB.to_string(), "full-nat", &self.lab.backends, Family::V4);
        format!("interface = {interfaces}\n{web}{NO_CHECKS}")
    }

    fn start(&self, interfaces: &str) -> Result<Turnout> {
        Turnout::started(&self.lab.balancer, &self.config(interfaces))
    }

    fn works(&self) -> Result<()> {
        wait_for_service(&self.lab.client, WEB)?;
        carries_a_file(&self.lab.client, WEB)
    }
}

fn gro_and_tx(node: &Node, device: &str) -> Result<[bool; 2]> {
    Ok([is_on(node, device, GRO)?, is_on(node, device, TX)?])
}

fn warnings(turnout: &Turnout) -> Result<Vec<String>> {
    Ok(serde_json::from_value(turnout.status()?["interfaces"][0]["warnings"].take())?)
}

#[test]
fn a_peer_in_this_namespace_is_set_right_until_detach() -> Result<()> {
    let site = Site::bridged()?;
    let balancer = &site.lab.balancer;
    site.add_pair("", "")?;
    let before = balancer.run("ethtool --show-offload outer")?;
    let mut turnout = site.start("'inner'")?;
    assert_eq!(gro_and_tx(balancer, "outer")?, [true, false]);
    assert_eq!(warnings(&turnout)?, [""; 0]);
    site.works()?;

    turnout.kill();
    turnout.start()?;
    site.works()?;
    turnout.kill();
    turnout.run("detach")?;
    assert_eq!(balancer.run("ethtool --show-offload outer")?, before);
    assert_eq!(balancer.run("find /run -path '/run/turnout*'")?, "");
    Ok(())
}

#[test]
fn settings_are_made_again_when_they_or_their_device_are_lost() -> Result<()> {
    let site = Site::bridged()?;
    let balancer = &site.lab.balancer;
    site.add_pair("", "")?;
    let turnout = site.start("'inner'")?;
    balancer.run("ethtool --offload outer gro off")?;
    site.works()?;

    balancer.run("ip link delete inner")?;
    site.add_pair("", "")?;
    site.works()?;
    turnout.run("detach")?;
    assert_eq!(gro_and_tx(balancer, "outer")?, [false, true]);
    Ok(())
}

#[test]
fn an_interface_that_leaves_the_file_is_restored() -> Result<()> {
    let site = Site::new()?;
    let balancer = &site.lab.balancer;
    balancer.run("ip link add spare type veth peer other")?;
    let turnout = site.start("['lan0', 'spare']")?;
    assert_eq!(gro_and_tx(balancer, "other")?, [true, false]);
    turnout.reload(&site.config("'lan0'"))?;
    assert_eq!(gro_and_tx(balancer, "other")?, [false, true]);
    site.works()
}

#[test]
fn nothing_below_generic_mode_merges_segments() -> Result<()> {
    let site = Site::bridged()?;
    site.address("br0")?;
    let turnout = site.start("'br0'")?;
    assert!(!is_on(&site.lab.balancer, "lan0", GRO)?);
    site.works()?;
    turnout.run("detach")?;
    assert!(is_on(&site.lab.balancer, "lan0", GRO)?);
    Ok(())
}

/// A driver cannot redirect to a bridge.
#[test]
fn one_interface_without_native_mode_makes_all_generic() -> Result<()> {
    let lab = Lab::builder().far_backends(1).second_interface().build()?;
    let _nginx = lab.far_backends[0].start_nginx()?;
    lab.balancer.run("ip address flush dev lan1")?;
    lab.balancer.run("ip link add br0 up type bridge")?;
    lab.balancer.run("ip link set lan1 master br0")?;
    lab.balancer.add_addresses("br0", Subnet::FAR.balancer())?;
    let web = service("web", &WEB.to_string(), "full-nat", &lab.far_backends, Family::V4);
    let port = format!("interface = ['lan0', 'lan1']\n{web}");
    let refused = Turnout::new(&lab.balancer);
    refused.write(&port)?;
    let output = refused.try_run(&format!("run {}", refused.file()))?;
    assert!(output.stderr.contains("port of the bridge br0; name \"br0\""), "{output:?}");

    let turnout = Turnout::started(&lab.balancer, &port.replace("lan1", "br0"))?;
    assert_eq!(turnout.status()?["interfaces"][0]["xdp"], "generic");
    wait_for_service(&lab.client, WEB)?;
    carries_a_file(&lab.client, WEB)
}

#[test]
fn a_device_gets_the_queues_that_native_mode_needs() -> Result<()> {
    let site = Site::bridged()?;
    let balancer = &site.lab.balancer;
    site.add_pair("numrxqueues 4", "numtxqueues 2")?;
    balancer.run("ethtool --set-channels outer tx 2")?;
    let queues = || balancer.run("ethtool --show-channels inner");
    for changed_since in [false, true] {
        balancer.run("ethtool --set-channels inner rx 1")?;
        let mut expected = queues()?;
        let mut turnout = site.start("'inner'")?;
        turnout.kill();
        turnout.start()?;
        assert_eq!(turnout.status()?["interfaces"][0]["xdp"], "native");
        site.works()?;

        turnout.kill();
        if changed_since {
            balancer.run("ethtool --set-channels inner rx 3")?;
            expected = queues()?;
        }
        turnout.run("detach")?;
        assert_eq!(queues()?, expected);
    }
    Ok(())
}

#[test]
fn a_drivers_refusal_comes_in_its_own_words() -> Result<()> {
    const WORDS: &str = "veth: XDP expects number of rx queues not less than peer tx queues";
    let site = Site::bridged()?;
    let balancer = &site.lab.balancer;
    balancer.set_sysctl("ipv6/conf/default/addr_gen_mode", 1)?;
    site.add_pair("numrxqueues 1", "numtxqueues 2")?;
    balancer.run("ethtool --set-channels outer tx 2")?;
    wait_until("the links are up", || Ok(!balancer.run("ip link show up")?.contains("DOWN")))?;
    expect_refusal(balancer, &format!("xdp = 'native'\n{}", site.config("'inner'")), &[WORDS])?;
    assert_eq!(gro_and_tx(balancer, "outer")?, [false, true]);

    let turnout = site.start("'inner'")?;
    assert!(turnout.log().contains(WORDS), "{}", turnout.log());
    assert_eq!(turnout.status()?["interfaces"][0]["xdp"], "generic");
    site.works()
}

#[test]
fn a_peer_in_a_named_namespace_is_reported_with_its_remedy() -> Result<()> {
    let site = Site::new()?;
    let Lab { balancer, router, client, .. } = &site.lab;
    let resident = router.spawn("sleep 600")?;
    balancer.run(&format!("ip netns attach router {}", resident.id()))?;
    router.run("ethtool --offload balancer gro off tx on")?;
    let turnout = site.start("'lan0'")?;
    let remedy = "nsenter --net=/run/netns/router ethtool -K balancer gro on tx off";
    assert_eq!(warnings(&turnout)?, [format!("frames that XDP sends are lost; run `{remedy}`")]);
    assert!(turnout.log().contains(remedy) && turnout.run("status")?.contains(remedy));

    assert!(!connects(client, WEB)?);
    let errors = turnout.status()?["interfaces"][0]["driver_errors"].take();
    assert!(errors["lan0/rx_queue_0_xdp_tx_errors"].as_u64() > Some(0), "{errors}");

    balancer.run(remedy)?;
    assert_eq!(warnings(&turnout)?, [""; 0]);
    site.works()
}

#[test]
fn a_peer_out_of_sight_is_reported_unless_it_is_known_to_be_prepared() -> Result<()> {
    let site = Site::new()?;
    let turnout = site.start("'lan0'")?;
    let can_tell = KernelVersion::current()? >= KernelVersion::new(6, 3, 0);
    assert_eq!(warnings(&turnout)?.is_empty(), can_tell);

    site.lab.router.run("ethtool --offload balancer gro off")?;
    let warning = warnings(&turnout)?.concat();
    assert!(warning.contains("`ethtool -K balancer gro on tx off` in the namespace"), "{warning}");
    assert_eq!(warning.contains("unless"), !can_tell, "{warning}");
    Ok(())
}
