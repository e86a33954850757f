//! Each command, at a quarter of each stated limit and at the limit, and the refusal past it.

use anyhow::{Result, ensure};
use xtask::lab::{MinimalLab, Node, Turnout};

use super::{command, milliseconds, row, shape::Shape, usage::Usage};
use crate::timed;

const LARGEST_TABLE: &str = "check = 'none'\ntable_size = 1048573";

const WITHIN: [(&str, Shape); 13] = [
    ("1 service of 10", Shape::of(1, 10)),
    ("1,000 services of 50", Shape::of(1000, 50)),
    ("  in every mode and scheduler", Shape { is_mixed: true, ..Shape::of(1000, 50) }),
    ("1,024 services of 15", Shape::of(1024, 15)),
    ("4,096 services of 15", Shape::of(4096, 15)),
    ("4,096 listens", Shape { listens: 1024, ..Shape::of(4, 10) }),
    ("16,384 listens", Shape { listens: 4096, ..Shape::of(4, 10) }),
    ("16 services of 1,024", Shape::of(16, 1024)),
    ("16 services of 4,095", Shape::of(16, 4095)),
    ("75,000,000 slots", Shape { keys: LARGEST_TABLE, ..Shape::of(71, 10) }),
    ("300,000,000 slots", Shape { keys: LARGEST_TABLE, ..Shape::of(286, 10) }),
    ("4 MiB of file", Shape { padding: 4000, ..Shape::of(10, 100) }),
    ("16 MiB of file", Shape { padding: 4000, ..Shape::of(10, 410) }),
];

const PAST: [(&str, Shape); 7] = [
    ("4,097 services", Shape::of(4097, 15)),
    ("16,388 listens", Shape { listens: 4097, ..Shape::of(4, 10) }),
    ("4,097 backends in a service", Shape::of(1, 4097)),
    ("65,536 backends", Shape::of(16, 4096)),
    ("400,000 backends", Shape::of(100, 4000)),
    ("301,000,000 slots", Shape { keys: LARGEST_TABLE, ..Shape::of(287, 10) }),
    ("17 MiB of file", Shape { padding: 4000, ..Shape::of(10, 440) }),
];

pub fn run() -> Result<()> {
    let commands =
        ["check", "run", "status", "explain", "plan", "reload", "drain", "adopt", "detach"];
    row("ms, and then MiB", commands.into_iter().chain(["own", "peak", "maps"]));
    for (label, shape) in WITHIN {
        row(label, measure(shape)?);
    }
    println!("refused by `check` in, ms");
    let lab = MinimalLab::new()?;
    let turnout = Turnout::new(&lab.balancer);
    for (label, shape) in PAST {
        turnout.write(&shape.file(0))?;
        let refusal = timed(3, |_| {
            let refusal = turnout.try_run(&format!("check {}", turnout.file()))?.stderr;
            ensure!(
                refusal.contains("over the limit"),
                "{label}: no limit is named in {refusal:?}"
            );
            Ok(())
        });
        row(label, [milliseconds(refusal?)]);
    }
    offline(&lab.balancer)
}

fn offline(node: &Node) -> Result<()> {
    println!("offline commands, ms");
    for services in [250, 1000] {
        node.write("/run/lab/nginx.conf", Shape::of(services, 50).for_nginx())?;
        let time = command(node, 3, "import nginx /run/lab/nginx.conf")?;
        row(&format!("import, {services} services of 50"), [milliseconds(time)]);
    }
    for backends in [10, 1000, 4000] {
        let time = command(node, 3, &format!("simulate --backends {backends}"))?;
        row(&format!("simulate, {backends} backends"), [milliseconds(time)]);
    }
    Ok(())
}

/// The reload changes one weight, and the drain every service. Memory is taken between the two,
/// and `maps` leaves out the flow tables.
fn measure(shape: Shape) -> Result<Vec<String>> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let mut turnout = Turnout::new(balancer);
    let files = [0, 1].map(|edition| shape.file(edition));
    turnout.write(&files[0])?;
    let mut times = vec![
        command(balancer, 3, &format!("check {}", turnout.file()))?,
        timed(1, |_| turnout.start())?,
        command(balancer, 3, "status")?,
        command(balancer, 3, &format!("explain 100.64.0.1:9 {}", Shape::first_listen()))?,
    ];
    turnout.write(&files[1])?;
    times.push(command(balancer, 3, "plan")?);
    times.push(timed(3, |round| turnout.reload(&files[(round + 1) % 2]))?);
    let memory = Usage::of(&turnout)?.memory()?;
    times.push(command(balancer, 1, &format!("drain {}", Shape::common_backend()))?);
    turnout.kill();
    times.push(timed(1, |_| turnout.start())?);
    times.push(command(balancer, 1, "detach")?);
    let sizes = [memory.own, memory.peak, memory.other_maps].map(|size| format!("{size:.0}"));
    Ok(times.into_iter().map(milliseconds).chain(sizes).collect())
}
