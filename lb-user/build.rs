//! Compiles the BPF objects that the binary embeds.

#[path = "../lb-ebpf/compile.rs"]
mod compile;

use std::{env, fs, path::PathBuf};

fn main() -> anyhow::Result<()> {
    for input in ["../lb-ebpf", "../lb-common", "../Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let objects = ["balancer", "probe", "unwrap"];
    let built = compile::objects(&objects, &out.join("bpf"))?;
    for object in objects {
        fs::copy(built.join(object), out.join(object))?;
    }
    Ok(())
}
