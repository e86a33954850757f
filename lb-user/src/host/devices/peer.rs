//! What can be found out about a veth's peer in another namespace. Nothing here changes it.

use std::{
    fs::{self, File},
    os::fd::AsRawFd,
    path::PathBuf,
    thread,
};

use lb_core::network::{Feature, Setting};
use nix::sched::{CloneFlags, setns};
use rtnetlink::{
    packet_core::Parseable,
    packet_route::{
        RouteNetlinkMessage::{GetLink, GetNsId},
        link::{LinkAttribute, LinkMessage},
        nsid::{NsidAttribute, NsidMessage},
    },
    sys::protocols::NETLINK_GENERIC,
};

use super::setting;
use crate::host::netlink::request;

/// From linux/netdev.h, since Linux 6.3.
const NETDEV_CMD_DEV_GET: u8 = 1;
const NETDEV_A_DEV_IFINDEX: u16 = 1;
const NETDEV_A_DEV_XDP_FEATURES: u16 = 3;
const NETDEV_XDP_ACT_NDO_XMIT: u64 = 4;
const GENERIC_HEADER: usize = size_of::<libc::genlmsghdr>();

pub struct Peer {
    pub name: String,
    veth: u32,
    index: u32,
    /// The file of its namespace, if that has a name or is the first process's.
    pub namespace: Option<PathBuf>,
}

impl Peer {
    /// `None` if it has gone.
    pub fn find(veth: u32, namespace: i32, index: u32) -> Option<Self> {
        let mut question = LinkMessage::default();
        question.header.index = index;
        question.attributes.push(LinkAttribute::IfNetnsId(namespace));
        // A container may not ask about its host's devices.
        let answer = request::route(GetLink(question), 0);
        if answer.as_ref().is_err_and(|refusal| refusal.is(libc::ENODEV)) {
            return None;
        }
        let header = size_of::<libc::ifinfomsg>();
        let name =
            answer.ok().and_then(|a| request::attribute(&a.concat(), header, libc::IFLA_IFNAME));
        let name =
            name.map_or("PEER".into(), |name| String::from_utf8_lossy(&name).replace('\0', ""));

        let named = fs::read_dir("/run/netns").into_iter().flatten().flatten().map(|e| e.path());
        let mut files = named.chain([PathBuf::from("/proc/1/ns/net")]);
        let namespace =
            files.find(|path| File::open(path).is_ok_and(|file| id(&file) == Some(namespace)));
        Some(Self { name, veth, index, namespace })
    }

    /// `None` if there is no telling.
    pub fn has(&self, setting: Setting) -> Option<bool> {
        // An XDP program on the peer does as well as GRO, and only this knows of it.
        let takes_frames = (setting == Setting::On(Feature::Gro)).then(|| can_send(self.veth));
        match (takes_frames.flatten(), self.look(setting)) {
            (Some(true), _) => Some(true),
            (takes_frames, seen) => seen.or(takes_frames),
        }
    }

    /// On a thread of its own, so that no other leaves this namespace.
    fn look(&self, setting: Setting) -> Option<bool> {
        let file = File::open(self.namespace.as_ref()?).ok()?;
        let look = || {
            setns(&file, CloneFlags::CLONE_NEWNET).ok()?;
            Some(setting::read(self.index, setting, true).ok()?.is_right())
        };
        thread::scope(|scope| scope.spawn(look).join().ok()?)
    }
}

/// The number by which this namespace knows another.
fn id(namespace: &File) -> Option<i32> {
    let mut question = NsidMessage::default();
    question.attributes.push(NsidAttribute::Fd(namespace.as_raw_fd() as u32));
    let answer = request::route(GetNsId(question), 0).ok()?.concat();
    let attributes = NsidMessage::parse(&answer[..]).ok()?.attributes;
    attributes.into_iter().find_map(|attribute| match attribute {
        NsidAttribute::Id(id) => Some(id),
        _ => None,
    })
}

/// Whether the kernel says that XDP can send on this device.
fn can_send(device: u32) -> Option<bool> {
    Some(xdp_features(device)? & NETDEV_XDP_ACT_NDO_XMIT != 0)
}

/// `None` before Linux 6.3.
pub(super) fn xdp_features(device: u32) -> Option<u64> {
    let ask = |family, command: u8, attribute, value: &[u8]| {
        let payload = request::payload(&[command, 1, 0, 0], attribute, value);
        Some(request::send(NETLINK_GENERIC, family, 0, &payload).ok()?.concat())
    };
    let (command, name) = (libc::CTRL_CMD_GETFAMILY as u8, libc::CTRL_ATTR_FAMILY_NAME as u16);
    let family = ask(libc::GENL_ID_CTRL as u16, command, name, b"netdev\0")?;
    let family = request::number(&family, GENERIC_HEADER, libc::CTRL_ATTR_FAMILY_ID as u16)?;
    let answer = ask(family, NETDEV_CMD_DEV_GET, NETDEV_A_DEV_IFINDEX, &device.to_ne_bytes())?;
    request::number(&answer, GENERIC_HEADER, NETDEV_A_DEV_XDP_FEATURES)
}
