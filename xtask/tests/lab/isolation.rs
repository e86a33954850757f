//! The lab itself: its network works without Turnout, and nothing leaks out of a node.

use std::path::Path;

use anyhow::Result;
use xtask::lab::{Family, INTERFACE, Lab, MinimalLab};

#[test]
fn the_client_reaches_every_backend_directly() -> Result<()> {
    let lab = Lab::builder().backends(2).far_backends(1).second_interface().build()?;
    for backend in lab.backends.iter().chain(&lab.far_backends) {
        let _nginx = backend.start_nginx()?;
        for family in Family::BOTH {
            let spread = lab.client.spread(backend.address.port(family, 80), 3)?;
            assert_eq!(spread, [(backend.name.clone(), 3)].into());

            let udp = backend.address.port(family, 53);
            let _server = backend.serve_udp(udp)?;
            assert_eq!(lab.client.ask_udp(udp)?, backend.name);
        }
    }
    Ok(())
}

#[test]
fn a_node_keeps_its_files_and_devices_to_itself() -> Result<()> {
    let MinimalLab { balancer, gateway } = MinimalLab::new()?;
    for file in ["/run/turnout/lab-isolation", "/var/lib/turnout/lab-isolation"] {
        balancer.write(file, "private")?;
        assert_eq!(balancer.run(&format!("cat {file}"))?, "private");
        assert!(gateway.read(file).is_err());
        assert!(!Path::new(file).exists());
    }
    assert!(!balancer.run("cat /proc/self/mounts")?.contains("/sys/fs/bpf"));
    assert_ne!(balancer.mac(INTERFACE)?, gateway.mac(INTERFACE)?);
    Ok(())
}

#[test]
fn a_process_outlives_the_thread_that_started_it_but_not_its_guard() -> Result<()> {
    let node = MinimalLab::new()?.balancer;
    let mut process = node.enter(|| node.spawn("sleep 60"))?;
    node.run("true")?;
    assert!(process.is_running()?);

    let entry = format!("/proc/{}", process.id());
    drop(process);
    assert!(!Path::new(&entry).exists());
    Ok(())
}
