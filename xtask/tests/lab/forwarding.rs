//! Real clients reach real servers.
//!
//! `client -- router -- balancer, web-1...`

use std::net::SocketAddr;

use anyhow::Result;
use xtask::lab::{Family, Lab, SERVICE, Subnet, Turnout, WEB_ROOT};

use crate::support::{
    Transfer,
    farm::{Farm, WEB, service, web_config},
    forget_path_mtus, learned_mtu,
};

/// A test for each way of forwarding: XDP mode, `forward`, the service's family, and that of the
/// backends' addresses.
macro_rules! paths {
    ($($name:ident: $xdp:literal $forward:literal $service:ident $backends:ident,)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            let (service, backends) = (Family::$service, Family::$backends);
            Path { xdp: $xdp, forward: $forward, service, backends }.carries_everything()
        }
    )*};
}

paths! {
    native_l2_v4_to_v4: "native" "l2" V4 V4,
    native_l2_v4_to_v6: "native" "l2" V4 V6,
    native_l2_v6_to_v4: "native" "l2" V6 V4,
    native_l2_v6_to_v6: "native" "l2" V6 V6,
    native_ipip_v4_in_v4: "native" "ipip" V4 V4,
    native_ipip_v4_in_v6: "native" "ipip" V4 V6,
    native_ipip_v6_in_v4: "native" "ipip" V6 V4,
    native_ipip_v6_in_v6: "native" "ipip" V6 V6,
    native_gue_v4_in_v4: "native" "gue" V4 V4,
    native_gue_v4_in_v6: "native" "gue" V4 V6,
    native_gue_v6_in_v4: "native" "gue" V6 V4,
    native_gue_v6_in_v6: "native" "gue" V6 V6,
    native_gre_v4_in_v4: "native" "gre" V4 V4,
    native_gre_v4_in_v6: "native" "gre" V4 V6,
    native_gre_v6_in_v4: "native" "gre" V6 V4,
    native_gre_v6_in_v6: "native" "gre" V6 V6,
    generic_l2_v4_to_v4: "generic" "l2" V4 V4,
    generic_l2_v4_to_v6: "generic" "l2" V4 V6,
    generic_l2_v6_to_v4: "generic" "l2" V6 V4,
    generic_l2_v6_to_v6: "generic" "l2" V6 V6,
    generic_ipip_v4_in_v4: "generic" "ipip" V4 V4,
    generic_ipip_v4_in_v6: "generic" "ipip" V4 V6,
    generic_ipip_v6_in_v4: "generic" "ipip" V6 V4,
    generic_ipip_v6_in_v6: "generic" "ipip" V6 V6,
    generic_gue_v4_in_v4: "generic" "gue" V4 V4,
    generic_gue_v4_in_v6: "generic" "gue" V4 V6,
    generic_gue_v6_in_v4: "generic" "gue" V6 V4,
    generic_gue_v6_in_v6: "generic" "gue" V6 V6,
    generic_gre_v4_in_v4: "generic" "gre" V4 V4,
    generic_gre_v4_in_v6: "generic" "gre" V4 V6,
    generic_gre_v6_in_v4: "generic" "gre" V6 V4,
    generic_gre_v6_in_v6: "generic" "gre" V6 V6,
}

struct Path {
    xdp: &'static str,
    forward: &'static str,
    service: Family,
    backends: Family,
}

impl Path {
    fn carries_everything(&self) -> Result<()> {
        let farm = Farm::serving(Lab::new(2)?, |node| node.start_nginx_on(&[80, 81]))?;
        let [web, dns, files] = [80, 53, 81].map(|port| SERVICE.port(self.service, port));
        let table = |name, listen: String, backends| {
            service(name, &listen, self.forward, backends, self.backends)
        };
        let config = format!(
            "interface = 'lan0'\nxdp = '{}'\n{}{}{}check = 'none'",
            self.xdp,
            table("web", web.to_string(), &farm.backends),
            table("files", files.to_string(), &farm.backends[..1]),
            table("dns", format!("{dns}/udp"), &farm.backends),
        );
        let turnout = Turnout::started(&farm.balancer, &config)?;
        assert_eq!(turnout.status()?["interfaces"][0]["xdp"], self.xdp);

        self.carries_http(&farm, &turnout, web)?;
        Self::carries_udp(&farm, &turnout, dns)?;
        self.carries_large_transfers(&farm, files)
    }

    fn carries_http(&self, farm: &Farm, turnout: &Turnout, web: SocketAddr) -> Result<()> {
        for (name, connections) in farm.client.spread(web, 40)? {
            // At least the SYN and the request.
            let packets = turnout.backend("web", &name)?["packets"].as_u64();
            assert!(packets >= Some(2 * connections as u64), "{name} counts {packets:?}");
        }
        assert_eq!(farm.answering(web)?, ["web-1", "web-2"]);
        let seen = farm.client.curl(&format!("http://{web}/client"))?;
        assert_eq!(seen, farm.client.address.of(self.service).to_string());
        Ok(())
    }

    fn carries_udp(farm: &Farm, turnout: &Turnout, dns: SocketAddr) -> Result<()> {
        let _servers = [farm.backends[0].serve_udp(dns)?, farm.backends[1].serve_udp(dns)?];
        let answers = (0..60).map(|_| farm.client.ask_udp(dns)).collect::<Result<Vec<_>>>()?;
        for name in ["web-1", "web-2"] {
            let answered = answers.iter().filter(|answer| *answer == name).count();
            assert!(answered > 0, "{name} got nothing");
            assert_eq!(turnout.backend("dns", name)?["packets"], answered);
        }
        Ok(())
    }

    /// A full-sized packet does not fit in a tunnel, so the client must be told to send less.
    fn carries_large_transfers(&self, farm: &Farm, web: SocketAddr) -> Result<()> {
        // Or the backend would tell it first.
        farm.backends[0].run("tc filter delete dev lan0 egress")?;
        Transfer { client: &farm.client, server: &farm.backends[0], web, bytes: 4 << 20 }
            .both_ways()?;

        let inside_ip = if self.backends == Family::V4 { 1480 } else { 1460 };
        let expected = match self.forward {
            "l2" => None,
            "gue" => Some(inside_ip - 8),
            "gre" => Some(inside_ip - 4),
            _ => Some(inside_ip),
        };
        assert_eq!(learned_mtu(&farm.client, web.ip())?, expected);
        Ok(())
    }
}

#[test]
fn connections_follow_the_weights() -> Result<()> {
    const CONNECTIONS: usize = 1600;
    let farm = Farm::new(4)?;
    let weights = [("web-1", 1), ("web-2", 2), ("web-3", 5), ("web-4", 0)];
    let config = weights.iter().fold(web_config(&farm.backends), |config, (name, weight)| {
        config.replace(&format!("\"{name}\""), &format!("\"{name}\", weight = {weight}"))
    });
    let turnout = Turnout::started(&farm.balancer, &config)?;

    let spread = farm.client.spread(WEB, CONNECTIONS)?;
    for (name, weight) in weights {
        let share = f64::from(weight) / 8.0;
        let slots = turnout.backend("web", name)?["slots"].as_f64().unwrap_or(f64::NAN);
        assert!((slots - share * 65537.0).abs() <= 1.0, "{name} has {slots} slots");

        let expected = share * CONNECTIONS as f64;
        let deviation = (expected * (1.0 - share)).sqrt();
        let got = spread.get(name).copied().unwrap_or_default() as f64;
        assert!((got - expected).abs() <= 6.0 * deviation, "{spread:?}");
    }
    Ok(())
}

#[test]
fn tunnels_cross_the_router() -> Result<()> {
    let farm = Farm::on(Lab::builder().far_backends(2).build()?)?;
    let mut config = String::from("interface = 'lan0'\n");
    for (name, family) in [("four", Family::V4), ("six", Family::V6)] {
        let listen = SERVICE.port(family, 80).to_string();
        config += &service(name, &listen, "ipip", &farm.far_backends, family);
    }
    let _turnout = Turnout::started(&farm.balancer, &config)?;
    for family in Family::BOTH {
        assert_eq!(farm.answering(SERVICE.port(family, 80))?, ["far-1", "far-2"]);
    }
    Ok(())
}

#[test]
fn backends_are_reached_through_a_second_interface() -> Result<()> {
    let farm = Farm::on(Lab::builder().far_backends(2).second_interface().build()?)?;
    for backend in &farm.far_backends {
        let (address, from) = (SERVICE.v6, Subnet::FAR.balancer().v6);
        backend
            .run(&format!("turnout backend --interface lan0 --address {address} --from {from}"))?;
    }
    let web_v6 = SERVICE.port(Family::V6, 80);
    let services = service("l2", &WEB.to_string(), "l2", &farm.far_backends, Family::V4)
        + &service("ipip", &web_v6.to_string(), "ipip", &farm.far_backends, Family::V6);

    for xdp in ["native", "generic"] {
        let config = format!("interface = ['lan0', 'lan1']\nxdp = '{xdp}'\n{services}");
        let turnout = Turnout::started(&farm.balancer, &config)?;
        assert_eq!(turnout.status()?["interfaces"][1]["name"], "lan1");
        assert_eq!(farm.answering(WEB)?, ["far-1", "far-2"]);
        assert_eq!(farm.answering(web_v6)?, ["far-1", "far-2"]);
        turnout.run("detach")?;
    }
    Ok(())
}

#[test]
fn the_balancers_own_traffic_passes() -> Result<()> {
    let farm = Farm::new(1)?;
    let _nginx = farm.balancer.start_nginx()?;
    let _turnout = Turnout::started(&farm.balancer, &web_config(&farm.backends))?;
    for family in Family::BOTH {
        assert_eq!(farm.answering(farm.balancer.address.port(family, 80))?, ["balancer"]);
    }
    Ok(())
}

#[test]
fn a_download_finds_its_way_through_a_narrow_hop() -> Result<()> {
    let (farm, file) = (Farm::new(3)?, vec![7; 1 << 20]);
    // The client does not know, so only the router's ICMP errors can tell a backend.
    farm.router.run("ip link set clients mtu 1280")?;
    for backend in &farm.backends {
        backend.write(format!("{WEB_ROOT}/files/big"), &file)?;
    }
    let turnout = Turnout::started(&farm.balancer, "interface = 'lan0'")?;
    let paths = ["l2", "ipip", "gue", "gre"].map(|forward| Family::BOTH.map(|it| (forward, it)));
    for (forward, family) in paths.concat() {
        let (web, client) = (SERVICE.port(family, 80), farm.client.address.of(family));
        let table = service("web", &web.to_string(), forward, &farm.backends, family);
        turnout.reload(&format!("interface = 'lan0'\n{table}"))?;
        let has_learned = || -> Result<bool> {
            let learned = farm.backends.iter().map(|backend| learned_mtu(backend, client));
            Ok(learned.collect::<Result<Vec<_>>>()?.contains(&Some(1280)))
        };
        farm.backends.iter().try_for_each(forget_path_mtus)?;
        assert!(!has_learned()?);
        for _ in 0..6 {
            farm.client.curl(&format!("--output /run/lab/down http://{web}/files/big"))?;
            assert!(farm.client.read("/run/lab/down")? == file);
        }
        assert!(has_learned()?, "{forward} to {web}");
    }
    Ok(())
}
