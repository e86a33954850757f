//! Gives a prebuilt Katran object, with its default options, the same work as Turnout.

use std::{net::IpAddr, path::Path};

use anyhow::{Context, Result};
use aya::{
    Ebpf, Pod,
    maps::{Array, ArrayOfMaps, HashMap, Map, MapData},
    programs::ProgramFd,
};
use aya_obj::generated::bpf_map_type::BPF_MAP_TYPE_LRU_HASH;
use xtask::lab::Family;

use crate::{
    source,
    workload::{ALL_BACKENDS, PORT, Workload},
};

pub const PROGRAM: &str = "balancer_ingress";
const RING_SIZE: u32 = 65_537;

/// Its connection table for CPU 0 gets room for all of `flows`.
pub fn load(path: &Path, workload: &Workload, flows: u32) -> Result<ProgramFd> {
    Ok(load_object(path, workload, flows)?.1)
}

pub fn load_object(path: &Path, workload: &Workload, flows: u32) -> Result<(Ebpf, ProgramFd)> {
    let mut object =
        Ebpf::load_file(path).with_context(|| format!("cannot load {}", path.display()))?;
    let program = source::load(&mut object, PROGRAM)?;
    let mut take =
        |name: &str| object.take_map(name).with_context(|| format!("Katran has no {name}"));

    array::<[u8; 8]>(take("ctl_array")?)?.set(0, [2_u8, 0, 0, 0, 0, 1, 0, 0], 0)?;
    let shape = aya_obj::Map::new_from_params(
        BPF_MAP_TYPE_LRU_HASH as u32,
        40,
        16,
        (2 * flows).max(250_000),
        0,
    );
    let connections = MapData::create(shape, "connections", None)?;
    ArrayOfMaps::<_, MapData>::try_from(take("lru_mapping")?)?.set(0, &connections, 0)?;

    let mut reals = array::<[u8; 20]>(take("reals")?)?;
    for id in 0..ALL_BACKENDS {
        let flags = u8::from(workload.family == Family::V6);
        reals.set(id + 1, with_address(workload.backend(id), [flags, 0, 0, 0]), 0)?;
    }
    let mut services = HashMap::<_, [u8; 20], [u32; 2]>::try_from(take("vip_map")?)?;
    let mut rings = array::<u32>(take("ch_rings")?)?;
    let mut random = fastrand::Rng::with_seed(1);
    for service in 0..workload.services {
        let ([high, low], protocol) = (PORT.to_be_bytes(), if workload.udp { 17 } else { 6 });
        services.insert(
            with_address(workload.service(service), [high, low, protocol, 0]),
            [0, service],
            0,
        )?;
        // The order within a ring does not change what a packet costs.
        for slot in 0..RING_SIZE {
            let id = workload.backend_id(service, random.u32(..workload.backends));
            rings.set(service * RING_SIZE + slot, id + 1, 0)?;
        }
    }
    Ok((object, program))
}

fn array<V: Pod>(map: Map) -> Result<Array<MapData, V>> {
    Ok(map.try_into()?)
}

fn with_address(address: IpAddr, rest: [u8; 4]) -> [u8; 20] {
    let mut bytes = [0; 20];
    bytes[..16].copy_from_slice(bytemuck::bytes_of(&lb_common::flow::Address::from(address)));
    bytes[16..].copy_from_slice(&rest);
    bytes
}
