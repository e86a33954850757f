//! What checks say of a backend.

use std::{net::IpAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::itinerary::Via;
use crate::{config::Check, table::Portion};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Up,
    /// It passes, but asks for only this part of its share. None at all means "draining".
    Loaded(Portion),
    /// With the reason, as an operator reads it.
    Down(Arc<str>),
}

impl Health {
    pub fn is_up(&self) -> bool {
        !matches!(self, Self::Down(_))
    }

    /// How much of its share the backend should get.
    pub fn portion(&self) -> Portion {
        match self {
            Self::Up => Portion::WHOLE,
            Self::Loaded(portion) => *portion,
            Self::Down(_) => Portion::NONE,
        }
    }

    /// What two checks say together. Of two reasons for being down, this one stays.
    #[must_use]
    pub fn least(self, other: &Self) -> Self {
        let rank = |health: &Self| (health.is_up(), health.portion());
        if rank(other) < rank(&self) { other.clone() } else { self }
    }
}

/// One check of one address. Services that ask for the same probe share it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Probe {
    pub address: IpAddr,
    pub check: Check,
    /// Without it, the check goes to the backend's own address.
    pub via: Option<Via>,
}
