//! The verifier takes every XDP program, with room to spare for kernels that count differently.

use anyhow::{Context, Result};
use aya::programs::{ProgramInfo, loaded_programs};
use xtask::lab::{INTERFACE, MinimalLab, Turnout};

/// Half of the verifier's limit.
const MOST_INSTRUCTIONS: u32 = 500_000;

/// The services and `--log debug` make all code reachable, so the verifier must follow it.
#[test]
fn the_controllers_programs_need_under_half_the_limit() -> Result<()> {
    let lab = MinimalLab::new()?;
    let mut turnout = Turnout::new(&lab.balancer);
    turnout.write(&format!(
        "interface = '{INTERFACE}'\n[service.web]\nlisten = '192.0.2.10:80'\n\
         forward = 'full-nat'\ncheck = 'none'\nbackends = ['10.2.0.11:8080']\n\
         scheduler = 'least-conn'\n[service.keyed]\nlisten = '192.0.2.10:53/udp'\n\
         forward = 'ipip'\ncheck = 'none'\nbackends = ['10.2.0.11']\nhash = {{ until = ':' }}\n"
    ))?;
    turnout.start_with("--log debug")?;

    // Other tests load programs of the same names, but with maps of their own.
    let maps = |program: &ProgramInfo| program.map_ids().ok().flatten().unwrap_or_default();
    let attached = lab.balancer.attached_program(INTERFACE)?.0.info()?;
    let own_maps = maps(&attached);
    let own = loaded_programs()
        .flatten()
        .filter(|program| program.program_type() == attached.program_type())
        .filter(|program| maps(program).iter().any(|map| own_maps.contains(map)));

    let mut names = Vec::new();
    for program in own {
        let name = program.name_as_str().context("a program has no name")?;
        assert_room_to_spare(name, &program)?;
        names.push(name.to_owned());
    }
    names.sort();
    assert_eq!(
        names,
        [
            "turnout",
            "turnout_log",
            "turnout_nat",
            "turnout_open",
            "turnout_rare",
            "turnout_steady",
            "turnout_steer"
        ]
    );
    Ok(())
}

fn assert_room_to_spare(what: &str, program: &ProgramInfo) -> Result<()> {
    let count = program.verified_instruction_count().context("the kernel gives no count")?;
    assert!(count < MOST_INSTRUCTIONS, "verifying {what} took {count} instructions");
    Ok(())
}
