//! The control socket. A command connects, sends one [`Request`] as JSON, and closes its side;
//! the controller answers with one `Result` whose error is a sentence.

pub mod client;

use std::{net::IpAddr, path::PathBuf};

use lb_core::{
    config::Drains,
    doctor::Patient,
    explain::Question,
    flows::FlowFilter,
    standing::StandingStatus,
    state::{Condition, Selection},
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
    /// Drains or enables this balancer, or only looks. Answered with an [`OwnProgress`].
    Standing {
        drained: Option<bool>,
    },
    Explain(Question),
    Patients,
    Legend,
    CaptureSite,
    /// The capture lasts as long as the connection, on which the controller then sends spaces.
    Capture {
        program: PathBuf,
    },
    /// Answered with the `[cluster]` table in force, if there is one.
    Cluster,
    Detach,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BackendProgress {
    pub service: String,
    pub backend: String,
    pub address: IpAddr,
    pub state: Condition,
    pub packets: u64,
    /// Rises for as long as a peer forwards to it.
    pub peer_reports: u64,
    /// Whether the service has any backend left that takes new flows.
    pub service_takes_new: bool,
    /// Whether another member of the cluster may still be sending to it.
    pub is_busy_elsewhere: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OwnProgress {
    #[serde(flatten)]
    pub standing: StandingStatus,
    /// Those that it has forwarded.
    pub packets: u64,
}

/// What a controller has in force. In a cluster, its file names no backend.
#[derive(Serialize, Deserialize)]
pub struct Running {
    pub file: PathBuf,
    pub patients: Vec<Patient>,
}
