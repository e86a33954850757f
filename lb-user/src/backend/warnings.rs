//! Settings that hamper tunnels, but that someone chose and may need.

use anyhow::Result;

use super::record::Held;
use crate::{
    host::netlink::tc::{Filters, Qdisc},
    runtime::remark,
};

pub fn warn(filters: &Filters, held: &Held) -> Result<()> {
    let name = filters.name;
    let mut sources = held.values().flatten();
    if sources.next().is_some() && filters.qdisc()? == Some(Qdisc::Ingress) {
        remark(format_args!(
            "warning: {name}'s `ingress` qdisc takes no egress filter, so the MSS is not lowered \
             and uploads depend on ICMP. Move its filters to a `clsact` qdisc, and run this again"
        ));
    }
    Ok(())
}
