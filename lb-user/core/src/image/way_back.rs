//! The block that holds NAT's source ports and the routes back to clients.

use bytemuck::Zeroable;
use lb_common::image::{Exit, List, NatDirectory, ReturnRoute};

use super::{
    Block, Full, put, slice_mut,
    space::{Reach, Space},
};
use crate::directory::links::{span, tag};
use crate::network::{
    Mac,
    way_back::{Stretch, Way, WayBack},
};

pub(super) fn size(way_back: &WayBack) -> u64 {
    let routes: usize = way_back.stretches.iter().map(Vec::len).sum();
    (routes * size_of::<ReturnRoute>() + size_of_val(&*way_back.ports)) as u64
}

pub(super) fn write(
    bytes: &mut [u8],
    space: &mut Space,
    way_back: &WayBack,
) -> Result<(Block, NatDirectory), Full> {
    let block = space.take(size(way_back), Reach::Near)?;
    let mut offset = block.start;
    let routes = way_back.stretches.each_ref().map(|stretches| {
        let list = List { offset, count: stretches.len() as u32 };
        let mut first = 0;
        for (route, stretch) in slice_mut(bytes, offset, stretches.len()).iter_mut().zip(stretches)
        {
            *route = return_route(first, stretch);
            first = stretch.last.wrapping_add(1);
        }
        offset += (stretches.len() * size_of::<ReturnRoute>()) as u64;
        list
    });
    put(bytes, offset, &way_back.ports);
    let ports = List { offset, count: way_back.ports.len() as u32 };
    Ok((block, NatDirectory { ports, routes, is_shared: 0 }))
}

fn return_route(first: u128, stretch: &Stretch) -> ReturnRoute {
    let route = ReturnRoute { span: span(first, stretch.last), ..Zeroable::zeroed() };
    match stretch.way {
        Way::Direct { to, from, egress, vlan, mtu } => {
            ReturnRoute { exit: exit(to, from, egress), tag: tag(vlan), mtu, ..route }
        }
        Way::Kernel => route,
    }
}

pub(super) fn exit(to: Mac, from: Mac, egress: Option<u32>) -> Exit {
    let [a, b, macs_tail]: [u32; 3] = bytemuck::must_cast([to, from]);
    Exit { macs_head: bytemuck::must_cast([a, b]), macs_tail, egress: egress.unwrap_or(0) }
}
