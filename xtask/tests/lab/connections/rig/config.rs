//! The configuration file, as a value that tests change.

use std::{collections::BTreeMap, fmt, thread, time::Duration};

use xtask::lab::{Family, INTERFACE, SERVICE, Subnet};

use super::{HEALTH_PORT, PORT, SERVICE_NAME};

/// Short enough to wait for, and long enough that a busy machine silences no crowd for it.
const SHORT_IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// Values are TOML.
type Keys = BTreeMap<&'static str, String>;

#[derive(Clone)]
pub struct Config {
    top_level: Keys,
    service: Keys,
    /// `None` for a backend that is not in the file.
    weights: Vec<Option<u16>>,
    backend_keys: BTreeMap<u8, String>,
    backend_family: Family,
    other_services: String,
}

pub fn name(backend: u8) -> String {
    format!("web-{backend}")
}

/// For when no controller runs, so that there is nobody to ask.
pub fn outwait_short_idle_timeout() {
    thread::sleep(SHORT_IDLE_TIMEOUT.mul_f32(1.1));
}

impl Config {
    /// TCP and UDP in both families. No clock runs out unless a test shortens it.
    pub fn new(backends: u8) -> Self {
        let weights = vec![Some(1); backends.into()];
        Self {
            top_level: Keys::new(),
            service: Keys::new(),
            weights,
            backend_keys: BTreeMap::new(),
            backend_family: Family::V4,
            other_services: "".into(),
        }
        .top_level("interface", format!("'{INTERFACE}'"))
        .top_level("max_flows", 65_536)
        .listen(&Family::BOTH)
        .set("forward", "'l2'")
        .rise(1)
        .set("table_size", 509)
        .set("idle_timeout", "'1h'")
        .set("down_grace", "'1h'")
    }

    pub fn listen(self, families: &[Family]) -> Self {
        let addresses = families.iter().map(|&family| SERVICE.port(family, PORT));
        let listens = Vec::from_iter(addresses.map(|it| format!("'{it}/tcp', '{it}/udp'")));
        self.set("listen", format!("[{}]", listens.join(", ")))
    }

    pub fn backend_family(self, backend_family: Family) -> Self {
        Self { backend_family, ..self }
    }

    /// How many passed checks bring a backend back.
    pub fn rise(self, rise: u16) -> Self {
        self.check(Duration::from_millis(50), rise)
    }

    pub fn check(self, interval: Duration, rise: u16) -> Self {
        // A closed port fails at once, while a busy machine does not.
        let timing = format!("interval = '{interval:?}', timeout = '20s', rise = {rise}, fall = 1");
        self.set("check", format!("{{ type = 'tcp', port = {HEALTH_PORT}, {timing} }}"))
    }

    pub fn short_idle_timeout(self) -> Self {
        self.set("idle_timeout", format!("'{SHORT_IDLE_TIMEOUT:?}'"))
    }

    pub fn top_level(mut self, key: &'static str, value: impl ToString) -> Self {
        self.top_level.insert(key, value.to_string());
        self
    }

    pub fn set(mut self, key: &'static str, value: impl ToString) -> Self {
        self.service.insert(key, value.to_string());
        self
    }

    pub fn unset(mut self, key: &str) -> Self {
        self.service.remove(key);
        self
    }

    /// Further keys in a backend's table, in place of any before.
    pub fn backend_keys(mut self, backend: u8, keys: impl ToString) -> Self {
        self.backend_keys.insert(backend, keys.to_string());
        self
    }

    /// Adds the backend if it is missing.
    pub fn weigh(mut self, backend: u8, weight: u16) -> Self {
        self.weights[usize::from(backend - 1)] = Some(weight);
        self
    }

    pub fn without(mut self, backend: u8) -> Self {
        self.weights[usize::from(backend - 1)] = None;
        self
    }

    pub fn lists(&self, backend: u8) -> bool {
        self.weights[usize::from(backend - 1)].is_some()
    }

    /// Adds the services `other-0`, `other-1`... on `web-1` and `web-2`, in place of any before.
    pub fn other_services(mut self, count: u16, table_size: u32) -> Self {
        let backends = [self.entry(1, 1), self.entry(2, 1)].join(", ");
        let service = |n| {
            let listen = SERVICE.port(Family::V4, 10_000 + n);
            format!(
                "[service.other-{n}]\nlisten = '{listen}'\nforward = 'l2'\ncheck = 'none'\n\
                 table_size = {table_size}\nbackends = [{backends}]\n"
            )
        };
        self.other_services = (0..count).map(service).collect();
        self
    }

    /// The services alone, as a cluster takes them.
    pub fn services(&self) -> String {
        Self { top_level: Keys::new(), ..self.clone() }.to_string()
    }

    /// How many there are, in the file or not.
    pub fn backends(&self) -> u8 {
        self.weights.len() as u8
    }

    fn entry(&self, backend: u8, weight: u16) -> String {
        let (name, address) =
            (name(backend), Subnet::NEAR.host(10 + backend).of(self.backend_family));
        let more =
            self.backend_keys.get(&backend).map(|keys| format!(", {keys}")).unwrap_or_default();
        format!("{{ name = '{name}', address = '{address}', weight = {weight}{more} }}")
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let lines = |keys: &Keys| -> String {
            keys.iter().map(|(key, value)| format!("{key} = {value}\n")).collect()
        };
        let backends: Vec<_> = (1..)
            .zip(&self.weights)
            .filter_map(|(n, weight)| Some(self.entry(n, (*weight)?)))
            .collect();
        writeln!(f, "{}[service.{SERVICE_NAME}]", lines(&self.top_level))?;
        writeln!(f, "{}backends = [{}]", lines(&self.service), backends.join(", "))?;
        f.write_str(&self.other_services)
    }
}
