//! The control socket. A command connects, sends one [`Request`] as JSON, and closes its side;
//! the controller answers with one `Result` whose error is a sentence.

pub mod client;
pub mod server;

use std::{net::IpAddr, path::PathBuf};

use lb_core::{
    flows::FlowFilter,
    state::{Condition, Drains, Selection},
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Request {
    Status,
    Reload {
        force: bool,
    },
    /// For the running file, unless another is given.
    Plan {
        file: Option<PathBuf>,
    },
    Flows(FlowFilter),
    /// Answered, like [`Request::Progress`], with a [`BackendProgress`] for each backend.
    Drain {
        selection: Selection,
        drained: bool,
    },
    Progress(Drains),
    Detach,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BackendProgress {
    pub service: String,
    pub backend: String,
    pub address: IpAddr,
    pub state: Condition,
    pub packets: u64,
    /// Whether the service has any backend left that takes new flows.
    pub service_takes_new: bool,
}
