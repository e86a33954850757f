//! Writes a [`Balancer`] into the image that packets read, and reads it back for adoption.

mod adopt;
mod backend;
mod pieces;
mod schedule;
mod server_ids;
mod service;
mod slots;
mod space;
mod way;
mod way_back;

use std::{ops::Range, sync::Arc};

pub use adopt::{AdoptError, adopt, header};
use lb_common::{
    hash::FlowHash,
    image::{
        BLOCK_ALIGN, Directory, Header, LAYOUT_VERSION, Lane, MAGIC, NEAR, NatDirectory, PAGE,
    },
    nat::WAYS,
    schedule::{Board, Scheduler},
};
use pieces::{Piece, Pieces};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use service::ServiceBlock;
use space::{Reach, Space};
pub use way::{Passage, Terrain};

use crate::{
    config::{self, Seed},
    directory::{links::LinkTables, put, slice_mut},
    flows::Sizes,
    network::way_back::WayBack,
    state::{Balancer, Recording, Service},
    table::slot_hash,
    time::Hz,
};

/// Bytes of the image, by offset.
type Block = Range<u64>;

/// What adoption starts from.
#[derive(Serialize, Deserialize)]
struct Manifest {
    seed: Seed,
    next_lane: u32,
    /// Where each service's own manifest is.
    services: Vec<Block>,
}

/// The image has no room for a change.
#[derive(Debug)]
pub struct Full;

/// Knows which blocks of one image are in use.
pub struct Writer {
    space: Space,
    hz: Hz,
    /// By the service's address in memory, which the entry keeps alive.
    services: FxHashMap<usize, Placed>,
    pieces: Pieces,
    way_back: Option<(Arc<WayBack>, Block, NatDirectory)>,
    directory: Option<Block>,
}

#[derive(Clone)]
struct Placed {
    _service: Arc<Service>,
    blocks: [Block; 2],
    manifest: Block,
    lanes: Vec<Lane>,
    pieces: Vec<Piece>,
    /// Written by the last call to `stage`.
    is_new: bool,
}

/// A change that lies ready where no packet looks.
#[must_use]
pub struct Staged {
    /// Storing this in the header puts the change in force.
    pub root: u64,
    pub retired: Retired,
}

/// Blocks that packets may go on reading for a moment after a switch.
pub struct Retired(Vec<Block>);

impl Retired {
    pub fn size(&self) -> u64 {
        self.0.iter().map(|block| block.end - block.start).sum()
    }
}

/// Whether an image of this size is not wasteful, and has room to change any one service even if
/// no lanes shared anything.
pub fn suits(size: u64, balancer: &Balancer) -> bool {
    let (all, largest) = need(balancer);
    (all + largest..=4 * with_room(all)).contains(&size)
}

/// In all, and for the largest service.
fn need(balancer: &Balancer) -> (u64, u64) {
    let rest = balancer.blueprint.index.size() + way_back::size(&balancer.way_back);
    let services = balancer.services.iter().map(|service| service::estimate(service));
    services.fold((rest, 0), |(all, largest), one| (all + one, largest.max(one)))
}

/// A size for an image that holds `balancer`, with room for slots to start moving without the
/// wait for a larger one.
pub fn size_for(balancer: &Balancer) -> u64 {
    with_room(need(balancer).0)
}

fn with_room(used: u64) -> u64 {
    const MIB: u64 = 1 << 20;
    let size = (used + used / 2 + (16 * used).min(32 * MIB)).next_multiple_of(MIB);
    if size <= PAGE { size.next_power_of_two() } else { (NEAR + size).next_multiple_of(PAGE) }
}

impl Writer {
    /// Starts an image in zeroed `bytes`.
    pub fn format(bytes: &mut [u8], flow_hash: FlowHash, sizes: Sizes, hz: Hz) -> Self {
        let header = Header {
            magic: MAGIC,
            version: LAYOUT_VERSION,
            root: 0,
            frozen_until: [0; 2],
            bucket_mask: sizes.buckets - 1,
            set_mask: sizes.nat.records / WAYS - 1,
            index_mask: sizes.nat.index_buckets() - 1,
            hz: hz.0,
            flow_hash,
        };
        put(bytes, 0, &[header]);
        let space = Space::new(size_of::<Header>() as u64..bytes.len() as u64);
        let (services, pieces) = Default::default();
        Self { space, hz, services, pieces, way_back: None, directory: None }
    }

    /// Writes the services that changed since the last call, and a new directory. The caller
    /// must then put it in force. On an error, nothing has changed.
    pub fn stage(&mut self, bytes: &mut [u8], balancer: &Balancer) -> Result<Staged, Full> {
        let (mut space, mut pieces) = (self.space.clone(), self.pieces.clone());
        let placed = (balancer.services.iter())
            .map(|service| match self.services.get(&Arc::as_ptr(service).addr()) {
                Some(placed) => Ok(Placed { is_new: false, ..placed.clone() }),
                None => ServiceBlock::new(service, self.hz).write(bytes, &mut space, &mut pieces),
            })
            .collect::<Result<Vec<_>, _>>()?;
        let (way_back, nat) = match &self.way_back {
            Some((placed, block, nat)) if Arc::ptr_eq(placed, &balancer.way_back) => {
                (block.clone(), *nat)
            }
            _ => way_back::write(bytes, &mut space, &balancer.way_back)?,
        };
        let directory = write_directory(bytes, &mut space, balancer, &placed, nat)?;

        let old_pieces =
            pieces.retire_all_but(placed.iter().flat_map(|it| it.pieces.iter().copied()));
        (self.space, self.pieces) = (space, pieces);
        let keys = balancer.services.iter().map(|service| Arc::as_ptr(service).addr());
        let mut old = std::mem::replace(&mut self.services, keys.zip(placed).collect());
        old.retain(|key, _| !self.services.contains_key(key));
        let root = directory.start;
        let old_way_back =
            self.way_back.replace((balancer.way_back.clone(), way_back.clone(), nat));
        let old_way_back =
            old_way_back.map(|(_, block, _)| block).filter(|block| *block != way_back);
        let retired = old
            .into_values()
            .flat_map(|placed| placed.blocks)
            .chain(old_way_back)
            .chain(old_pieces);
        Ok(Staged {
            root,
            retired: Retired(retired.chain(self.directory.replace(directory)).collect()),
        })
    }

    /// Call between [`Writer::stage`] and the switch, and with `all` after each sweep.
    pub fn rebuild_ladders(&self, bytes: &[u8], board: &impl Board, all: bool) {
        let placed = self.services.values().filter(|placed| all || placed.is_new);
        for lane in placed.flat_map(|placed| &placed.lanes).filter(|lane| lane.schedules()) {
            Scheduler::of(&bytes, lane, board).and_then(|scheduler| scheduler.rebuild_ladder());
        }
    }

    /// Call once every packet that was under way at the switch has finished.
    pub fn release(&mut self, retired: Retired) {
        for block in retired.0 {
            self.space.free(block);
        }
    }
}

fn write_directory(
    bytes: &mut [u8],
    space: &mut Space,
    balancer: &Balancer,
    services: &[Placed],
    nat: NatDirectory,
) -> Result<Block, Full> {
    let seed = balancer.config().seed;
    let manifest = json(&Manifest {
        seed,
        next_lane: balancer.next_lane,
        services: services.iter().map(|placed| placed.manifest.clone()).collect(),
    });
    let index = &balancer.blueprint.index;
    let links = LinkTables::new(&balancer.presence);
    const { assert!(size_of::<Directory>() as u64 <= BLOCK_ALIGN) };
    let head = BLOCK_ALIGN + links.size();
    let block = space.take(head + index.size() + manifest.len() as u64, Reach::Near)?;

    let lane = |service: usize, protocol| {
        let mut lanes = balancer.services[service].state.lanes.iter().zip(&services[service].lanes);
        let lane = lanes.find(|(state, _)| state.protocol == protocol);
        let lane = *lane.expect("a listen has its lane").1;
        let is_leased = balancer.config().is_clustered()
            && balancer.services[service].config.scheduler == config::Scheduler::Failover;
        Lane { traits: lane.traits | if is_leased { Lane::LEASED } else { 0 }, ..lane }
    };
    let lanes = balancer.services.iter().flat_map(|service| &service.state.lanes);
    let is_shared = lanes.filter(|lane| lane.recording == Recording::Nat).count() > 1;
    let directory = Directory {
        nat: NatDirectory { is_shared: is_shared.into(), ..nat },
        is_synced: balancer.config().sync.is_some().into(),
        slot_hash: slot_hash(seed),
        manifest: block.start + head + index.size(),
        manifest_length: manifest.len() as u64,
        links: links.write(bytes, block.start + BLOCK_ALIGN),
        listens: index.write(bytes, block.start + head, &balancer.presence.own_addresses, lane),
    };
    put(bytes, directory.manifest, &manifest);
    put(bytes, block.start, &[directory]);
    Ok(block)
}

fn json(manifest: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(manifest).expect("manifests have only strings as keys")
}
