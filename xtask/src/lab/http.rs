//! Real HTTP in the lab: nginx serves, and curl asks.

use std::{
    collections::BTreeMap,
    net::{Ipv4Addr, SocketAddr, TcpStream},
};

use anyhow::{Result, ensure};

use super::{Node, Process, wait_until};

/// A node's nginx serves and stores `/files/NAME` below this folder.
pub const WEB_ROOT: &str = "/run/lab/www";
const CONFIG: &str = "/run/lab/nginx/nginx.conf";

/// How many answers came from each backend, by name.
pub type Spread = BTreeMap<String, usize>;

impl Node {
    /// Starts nginx on port 80 of every address.
    ///
    /// | Path | Answer |
    /// |---|---|
    /// | `/` | The node's name |
    /// | `/client` | The client's address |
    /// | `/files/NAME` | GET and PUT below [`WEB_ROOT`] |
    pub fn start_nginx(&self) -> Result<Process> {
        self.write(CONFIG, include_str!("nginx.conf").replace("@NAME@", &self.name))?;
        let mut nginx = self.spawn(&format!("nginx -e stderr -c {CONFIG}"))?;
        wait_until("nginx listens", || {
            ensure!(nginx.is_running()?, "nginx ended: {}", nginx.log());
            self.enter(|| Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, 80)).is_ok()))
        })?;
        Ok(nginx)
    }

    /// Runs curl, which must succeed, and returns the trimmed body.
    pub fn curl(&self, args: &str) -> Result<String> {
        let options = "--disable --silent --show-error --fail --fail-early --max-time 20";
        Ok(self.run(&format!("curl {options} {args}"))?.trim().to_owned())
    }

    /// Opens this many connections, one after another. All must be answered.
    pub fn spread(&self, service: SocketAddr, connections: usize) -> Result<Spread> {
        let names =
            self.curl(&format!("--header Connection:close http://{service}/?[1-{connections}]"))?;
        let mut spread = Spread::new();
        for name in names.lines() {
            *spread.entry(name.into()).or_default() += 1;
        }
        Ok(spread)
    }
}
