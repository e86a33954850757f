//! The networks that the lab builds.

use anyhow::Result;

use super::{Addresses, Family, Node, Subnet, wait_until};

/// Every node's first interface, except the router's.
pub const INTERFACE: &str = "lan0";
/// The balancer's interface on the far subnet, if it has one.
pub const SECOND_INTERFACE: &str = "lan1";

const FIRST_BACKEND: u8 = 11;

/// ```text
///  client ---- router --+-- near --+-- balancer  lan0, 10.0.0.2
///  10.1.0.2             |          +-- web-1...  10.0.0.11...
///                       +-- far ---+-- balancer  lan1, 10.2.0.2 (optional)
///                                  +-- far-1...  10.2.0.11...
/// ```
///
/// `near` and `far` are bridges in the router, which is host 1 of each subnet and routes the
/// service subnets to the balancer. IPv6 follows the same plan: see [`Subnet`].
pub struct Lab {
    pub client: Node,
    pub router: Node,
    pub balancer: Node,
    pub backends: Vec<Node>,
    pub far_backends: Vec<Node>,
}

#[derive(Default)]
pub struct LabBuilder {
    backends: u8,
    far_backends: u8,
    second_interface: bool,
}

impl Lab {
    /// A lab with this many backends on the balancer's link.
    pub fn new(backends: u8) -> Result<Self> {
        Self::builder().backends(backends).build()
    }

    /// Adds a node to the balancer's link, as that host of its subnet.
    pub fn add_near(&self, name: &str, host: u8) -> Result<Node> {
        let near = Link { router: &self.router, bridge: "near", subnet: Subnet::NEAR };
        near.add_host(name, Subnet::NEAR.host(host))
    }

    /// Plugs a node in or out at its switch, which tells nobody else.
    pub fn set_plugged(&self, node: &Node, is_plugged: bool) -> Result<()> {
        let state = if is_plugged { "up" } else { "down" };
        self.router.run(&format!("ip link set {} {state}", node.name)).map(drop)
    }

    pub fn builder() -> LabBuilder {
        LabBuilder::default()
    }
}

impl LabBuilder {
    pub fn backends(self, backends: u8) -> Self {
        Self { backends, ..self }
    }

    pub fn far_backends(self, far_backends: u8) -> Self {
        Self { far_backends, ..self }
    }

    pub fn second_interface(self) -> Self {
        Self { second_interface: true, ..self }
    }

    pub fn build(self) -> Result<Lab> {
        let router = Node::new("router", Subnet::NEAR.router())?;
        router.set_sysctl("ipv4/ip_forward", 1)?;
        router.set_sysctl("ipv6/conf/all/forwarding", 1)?;
        let clients = Link::new(&router, "clients", Subnet::CLIENTS)?;
        let near = Link::new(&router, "near", Subnet::NEAR)?;
        let far = Link::new(&router, "far", Subnet::FAR)?;

        let client = clients.add_host("client", Subnet::CLIENTS.host(2))?;
        let balancer = near.add_host("balancer", Subnet::NEAR.balancer())?;
        near.route_to_balancer(Subnet::SERVICES)?;
        if self.second_interface {
            far.plug_in(&balancer, SECOND_INTERFACE, "balancer-far", Subnet::FAR.balancer())?;
            far.route_to_balancer(Subnet::SECOND_SERVICES)?;
        }
        let backends = near.add_backends("web", self.backends)?;
        let far_backends = far.add_backends("far", self.far_backends)?;
        Ok(Lab { client, router, balancer, backends, far_backends })
    }
}

/// `balancer (10.0.0.2) ---- gateway (10.0.0.1)`, each on its `lan0`. The balancer's default
/// routes lead to the gateway, which forwards nothing.
pub struct MinimalLab {
    pub balancer: Node,
    pub gateway: Node,
}

impl MinimalLab {
    pub fn new() -> Result<Self> {
        let balancer = Node::new("balancer", Subnet::NEAR.balancer())?;
        let gateway = Node::new("gateway", Subnet::NEAR.router())?;
        balancer.connect(INTERFACE, &gateway, INTERFACE)?;
        for node in [&balancer, &gateway] {
            bring_up(node, INTERFACE, node.address)?;
        }
        balancer.set_default_routes(gateway.address)?;
        Ok(Self { balancer, gateway })
    }
}

/// One of the router's bridges.
struct Link<'a> {
    router: &'a Node,
    bridge: &'a str,
    subnet: Subnet,
}

impl<'a> Link<'a> {
    fn new(router: &'a Node, bridge: &'a str, subnet: Subnet) -> Result<Self> {
        // Without an address of its own, a bridge changes it as ports come and go.
        let mac = format!("02:00:00:00:{:02x}:01", subnet.router().v4.octets()[1]);
        router
            .run(&format!("ip link add {bridge} up address {mac} type bridge mcast_snooping 0"))?;
        router.add_addresses(bridge, subnet.router())?;
        Ok(Self { router, bridge, subnet })
    }

    fn add_backends(&self, prefix: &str, count: u8) -> Result<Vec<Node>> {
        let add =
            |i| self.add_host(&format!("{prefix}-{}", i + 1), self.subnet.host(FIRST_BACKEND + i));
        (0..count).map(add).collect()
    }

    fn add_host(&self, name: &str, address: Addresses) -> Result<Node> {
        let node = Node::new(name, address)?;
        self.plug_in(&node, INTERFACE, name, address)?;
        node.set_default_routes(self.subnet.router())?;
        Ok(node)
    }

    fn plug_in(&self, node: &Node, device: &str, port: &str, address: Addresses) -> Result<()> {
        node.connect(device, self.router, port)?;
        self.router.run(&format!("ip link set {port} master {}", self.bridge))?;
        bring_up(node, device, address)?;
        wait_for_link(self.router, port)?;
        wait_for_link(self.router, self.bridge)
    }

    fn route_to_balancer(&self, services: Subnet) -> Result<()> {
        for family in Family::BOTH {
            let (prefix, balancer) = (services.prefix(family), self.subnet.balancer().of(family));
            self.router.run(&format!("ip route add {prefix} via {balancer}"))?;
        }
        Ok(())
    }
}

fn bring_up(node: &Node, device: &str, address: Addresses) -> Result<()> {
    node.add_addresses(device, address)?;
    wait_for_link(node, device)
}

impl Node {
    pub fn add_addresses(&self, device: &str, address: Addresses) -> Result<()> {
        for family in Family::BOTH {
            let (address, length) = (address.of(family), family.prefix_len());
            self.run(&format!("ip address add {address}/{length} dev {device}"))?;
        }
        Ok(())
    }

    pub fn set_default_routes(&self, gateway: Addresses) -> Result<()> {
        for family in Family::BOTH {
            self.run(&format!("ip route replace default via {}", gateway.of(family)))?;
        }
        Ok(())
    }
}

/// The kernel takes note of a carrier up to a second late. It then adds a link-local address.
fn wait_for_link(node: &Node, device: &str) -> Result<()> {
    let show = format!("ip -6 address show dev {device} scope link -tentative");
    wait_until(&format!("{device} is up on {}", node.name), || Ok(!node.run(&show)?.is_empty()))
}
