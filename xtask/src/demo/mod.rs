//! `cargo xtask demo`. It needs no clean-up code: a lab ends with its process, on Ctrl-C too.

mod cluster;

use anyhow::{Result, ensure};
use xtask::{
    lab::{Family, INTERFACE, Lab, Node, SERVICE, Spread, Turnout},
    root,
};

const CONNECTIONS: usize = 600;
const BAR_WIDTH: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Show three balancers with etcd and BGP, of which one dies
    #[arg(long)]
    cluster: bool,
}

pub fn run(args: &Args) -> Result<()> {
    root::restart_ready_for_lab()?;
    if args.cluster { cluster::run() } else { one_balancer() }
}

fn one_balancer() -> Result<()> {
    step("Building a network out of namespaces");
    println!("  client --- router --+-- balancer");
    println!("                      +-- web-1, web-2, web-3 (nginx)");
    let lab = Lab::new(3)?;
    let mut servers: Vec<_> = lab.backends.iter().map(Node::start_nginx).collect::<Result<_>>()?;

    step("Preparing each backend");
    for backend in &lab.backends {
        show(
            backend,
            &format!("turnout backend --interface {INTERFACE} --address {}", SERVICE.v4),
        )?;
    }

    step("Starting the balancer, with weights 1, 2 and 3");
    let file = config(&lab, [1, 2, 3]);
    print_indented(&file);
    let turnout = Turnout::started(&lab.balancer, &file)?;
    show_spread(&lab)?;

    step("Killing nginx on web-3");
    drop(servers.pop());
    turnout.wait_for_state("web", "web-3", "down")?;
    show(&lab.balancer, "turnout status")?;
    ensure!(!show_spread(&lab)?.contains_key("web-3"), "web-3 still gets connections");

    step("Editing the file: web-1 now has weight 8");
    let file = config(&lab, [8, 2, 3]);
    print_indented(&file);
    turnout.write(&file)?;
    show(&lab.balancer, "turnout reload")?;
    show_spread(&lab)?;

    step("Cleaning up");
    show(&lab.balancer, "turnout detach")
}

fn config(lab: &Lab, weights: [u16; 3]) -> String {
    let backend = |(Node { name, address, .. }, weight): (&Node, u16)| {
        format!("  {{ name = \"{name}\", address = \"{}\", weight = {weight} }},\n", address.v4)
    };
    let backends: String = lab.backends.iter().zip(weights).map(backend).collect();
    format!(
        r#"interface = "{INTERFACE}"

[service.web]
listen = "{listen}"
forward = "l2"
check = {{ type = "http", interval = "250ms" }}
backends = [
{backends}]
"#,
        listen = SERVICE.port(Family::V4, 80)
    )
}

fn step(title: &str) {
    println!("\n== {title}\n");
}

fn print_indented(text: &str) {
    for line in text.lines() {
        println!("    {line}");
    }
}

fn show(node: &Node, command: &str) -> Result<()> {
    println!("  {}$ {command}", node.name);
    print_indented(&node.run(command)?);
    Ok(())
}

fn show_spread(lab: &Lab) -> Result<Spread> {
    println!("\n  {CONNECTIONS} connections from curl to http://{}/ were answered by:", SERVICE.v4);
    let spread = lab.client.spread(SERVICE.port(Family::V4, 80), CONNECTIONS)?;
    print_spread(lab, &spread);
    Ok(spread)
}

fn print_spread(lab: &Lab, spread: &Spread) {
    let all: usize = spread.values().sum();
    for Node { name, .. } in &lab.backends {
        let count = spread.get(name).copied().unwrap_or_default();
        let percent = 100.0 * count as f64 / all as f64;
        let bar = "#".repeat(count * BAR_WIDTH / all);
        println!("    {name} {count:4} {percent:3.0}%  {bar}");
    }
}
