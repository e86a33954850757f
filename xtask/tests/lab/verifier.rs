//! The verifier takes every XDP program, with room to spare for kernels that count differently.

use anyhow::{Context, Result};
use aya::{
    EbpfLoader, VerifierLogLevel,
    programs::{ProgramInfo, Xdp, loaded_programs},
};
use xtask::lab::{INTERFACE, MinimalLab, Turnout};

/// Half of the verifier's limit.
const MOST_INSTRUCTIONS: u32 = 500_000;

/// `--log debug` makes the logging code reachable, so the verifier must follow it too.
#[test]
fn the_controllers_programs_need_under_half_the_limit() -> Result<()> {
    let lab = MinimalLab::new()?;
    let mut turnout = Turnout::new(&lab.balancer);
    turnout.write(&format!(
        "interface = '{INTERFACE}'\n[service.web]\nlisten = '192.0.2.10:80'\n\
         forward = 'full-nat'\ncheck = 'none'\nbackends = ['10.2.0.11:8080']\n"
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
    assert_eq!(names, ["turnout", "turnout_nat", "turnout_open", "turnout_rare"]);
    Ok(())
}

/// The controller loads these only for an image over 256 MiB, too slow to fill under emulation.
#[test]
fn the_paged_programs_need_under_half_the_limit() -> Result<()> {
    const LOG_OFF: u8 = 0;
    const LOG_DEBUG: u8 = 4;
    let binary = MinimalLab::new()?.balancer.read("/run/lab/bin/turnout")?;
    let object = embedded_object(&binary, "turnout_paged")?;
    for level in [LOG_OFF, LOG_DEBUG] {
        let mut loaded = EbpfLoader::new()
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("AYA_LOG_LEVEL", &level, true)
            .load(&object)?;
        for name in
            ["turnout_paged", "turnout_paged_rare", "turnout_paged_nat", "turnout_paged_open"]
        {
            let what = format!("{name} at log level {level}");
            let program: &mut Xdp = loaded.program_mut(name).context(name)?.try_into()?;
            program.load().with_context(|| format!("the kernel refused {what}"))?;
            assert_room_to_spare(&what, &program.info()?)?;
        }
    }
    Ok(())
}

fn assert_room_to_spare(what: &str, program: &ProgramInfo) -> Result<()> {
    let count = program.verified_instruction_count().context("the kernel gives no count")?;
    assert!(count < MOST_INSTRUCTIONS, "verifying {what} took {count} instructions");
    Ok(())
}

/// The BPF object that has `program`, and whatever follows it. Unlike a file in the build's
/// folders, it is sure to be the one that `binary` loads.
fn embedded_object(binary: &[u8], program: &str) -> Result<Vec<u8>> {
    memchr::memmem::find_iter(binary, b"\x7fELF")
        .skip(1)
        .map(|start| binary[start..].to_vec())
        .find(|bytes| {
            aya_obj::Object::parse(bytes).is_ok_and(|object| object.programs.contains_key(program))
        })
        .with_context(|| format!("the binary holds no object with {program}"))
}
