//! Reads back the state that an earlier controller left in force.

use std::sync::Arc;

use lb_common::image::{Directory, Header, Image, LAYOUT_VERSION, MAGIC, Number};
use serde::de::DeserializeOwned;

use super::{Block, Manifest, service::ServiceManifest};
use crate::state::{Legacy, ServiceState, Unsettled};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AdoptError {
    #[error("they are not Turnout's")]
    Foreign,
    #[error("a later release wrote them (layout {0}, where this one has {LAYOUT_VERSION})")]
    Later(u64),
    #[error("they are damaged")]
    Damaged,
}

/// The header of an image whose layout this release knows.
pub fn header(bytes: &[u8]) -> Result<&Header, AdoptError> {
    match bytes.get(..size_of::<Header>()).and_then(|b| bytemuck::try_from_bytes::<Header>(b).ok())
    {
        Some(header) if header.magic != MAGIC => Err(AdoptError::Foreign),
        Some(header) if header.version == LAYOUT_VERSION => Ok(header),
        Some(header) if header.version > LAYOUT_VERSION => Err(AdoptError::Later(header.version)),
        _ => Err(AdoptError::Foreign),
    }
}

pub fn adopt(bytes: &[u8]) -> Result<Legacy, AdoptError> {
    read(bytes, header(bytes)?.root).ok_or(AdoptError::Damaged)
}

fn read(bytes: &[u8], root: u64) -> Option<Legacy> {
    let directory: &Directory = bytes.at(root)?;
    let end = directory.manifest.checked_add(directory.manifest_length)?;
    let Manifest { seed, next_lane, services } = parse(bytes, &(directory.manifest..end))?;
    let services = services.iter().map(|block| service(bytes, block)).collect::<Option<_>>()?;
    Some(Legacy { seed, next_lane, services })
}

fn parse<T: DeserializeOwned>(bytes: &[u8], block: &Block) -> Option<T> {
    serde_json::from_slice(bytes.get(block.start as usize..block.end as usize)?).ok()
}

fn service(bytes: &[u8], manifest: &Block) -> Option<ServiceState> {
    let ServiceManifest::<ServiceState> { mut state, table_size, clocks_length, lanes } =
        parse(bytes, manifest)?;
    let block = manifest.start.checked_sub(clocks_length)?;
    let member_count = state.members.len();
    let is_member = |number: &Number| number.index() < member_count;

    // Every lane holds the same table.
    let slots = lanes.first()?.slots.lane(table_size, &state)?;
    let table =
        (0..table_size).map(|slot| Some(slots.slot(&bytes, slot)?.current()).filter(is_member));
    state.table = table.collect::<Option<Vec<_>>>()?.into();

    for (lane, layout) in state.lanes.iter_mut().zip(lanes) {
        let stored = bytes.get(block.checked_add(layout.unsettled)? as usize..)?;
        let stored = stored.get(..layout.unsettled_count.checked_mul(size_of::<Unsettled>())?)?;
        lane.unsettled = Arc::from(bytemuck::try_cast_slice::<_, Unsettled>(stored).ok()?);
        if !lane.unsettled.iter().all(|slot| slot.slot < table_size && is_member(&slot.previous)) {
            return None;
        }
    }
    Some(state)
}
