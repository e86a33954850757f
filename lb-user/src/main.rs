#[allow(dead_code)]
mod config_file;
#[allow(dead_code)]
mod probes;

fn main() {}
