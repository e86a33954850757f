#[allow(dead_code)]
mod config_file;

fn main() {}
