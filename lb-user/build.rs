//! Compiles the BPF objects that the binary embeds.

#[path = "../lb-ebpf/compile.rs"]
mod compile;

use std::{env, fs, path::PathBuf};

fn main() -> anyhow::Result<()> {
    for input in ["../lb-ebpf", "../lb-common", "../Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let objects = ["balancer", "capture", "probe", "unwrap"];
    let target_dir = env::var_os("TURNOUT_BPF_DIR").map_or_else(|| out.join("bpf"), PathBuf::from);
    let built = compile::objects(&objects, &target_dir)?;
    for object in objects {
        fs::copy(built.join(object), out.join(object))?;
    }
    Ok(())
}
