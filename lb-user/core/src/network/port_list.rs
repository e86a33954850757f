//! Lists of ports in the kernel's form: `80,8000-8100`.

use std::collections::BTreeSet;

pub type Ports = BTreeSet<u16>;

pub fn parse(text: &str) -> Option<Ports> {
    let mut ports = Ports::new();
    for item in text.trim().split_terminator(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        ports.extend(first.parse::<u16>().ok()?..=last.parse().ok()?);
    }
    Some(ports)
}

pub fn format(ports: &Ports) -> String {
    let ports = Vec::from_iter(ports.iter().copied());
    let runs = ports.chunk_by(|port, next| port + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_are_in_the_kernels_form() {
        let ports = Ports::from([80, 8000, 8001, 8002, 65534, 65535]);
        assert_eq!(format(&ports), "80,8000-8002,65534-65535");
        assert_eq!(parse("80,8000-8002,65534-65535\n"), Some(ports));
        assert_eq!(parse("\n"), Some(Ports::new()));
        assert_eq!(parse("80-"), None);
    }
}
