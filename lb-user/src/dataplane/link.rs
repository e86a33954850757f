//! An XDP link, by system call. aya cannot tell a link's interface or detach it at once, and
//! when a driver refuses a link it attaches through netlink instead, which cannot be pinned.
#![allow(unsafe_code, reason = "these calls of bpf(2) have no wrapper")]

use std::{
    ffi::CString,
    io, mem,
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use aya_obj::generated::{
    XDP_FLAGS_DRV_MODE, XDP_FLAGS_REPLACE, XDP_FLAGS_SKB_MODE, XDP_FLAGS_UPDATE_IF_NOEXIST,
    bpf_attach_type::BPF_XDP, bpf_attr, bpf_cmd, bpf_cmd::*, bpf_link_info,
    bpf_link_type::BPF_LINK_TYPE_XDP,
};
use rtnetlink::packet_route::{
    RouteNetlinkMessage::SetLink,
    link::{LinkAttribute, LinkMessage, LinkXdp},
};

use crate::host::netlink::request::{self, Refusal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Native,
    Generic,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Generic => "generic",
        }
    }

    fn flag(self) -> u32 {
        match self {
            Self::Native => XDP_FLAGS_DRV_MODE,
            Self::Generic => XDP_FLAGS_SKB_MODE,
        }
    }
}

pub struct XdpLink(OwnedFd);

pub struct LinkInfo {
    /// `None` once the interface is gone, or the link was detached.
    pub interface: Option<u32>,
    pub program_id: u32,
}

impl XdpLink {
    /// The kernel refuses, with EBUSY or EEXIST, to replace another program.
    pub fn attach(program: impl AsFd, interface: u32, mode: Mode) -> io::Result<Self> {
        let mut attr = zeroed();
        attr.link_create.__bindgen_anon_1.prog_fd = raw(&program);
        attr.link_create.__bindgen_anon_2.target_ifindex = interface;
        attr.link_create.attach_type = BPF_XDP as u32;
        attr.link_create.flags = mode.flag();
        Self::from_call(BPF_LINK_CREATE, &mut attr)
    }

    pub fn open(pin: &Path) -> io::Result<Self> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        let mut attr = zeroed();
        attr.__bindgen_anon_4.pathname = path.as_ptr() as u64;
        Self::from_call(BPF_OBJ_GET, &mut attr)
    }

    fn from_call(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<Self> {
        // SAFETY: both callers' commands return a new descriptor.
        bpf(command, attr).map(|fd| Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.0.try_clone().map(Self)
    }

    pub fn pin(&self, pin: &Path) -> io::Result<()> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        let mut attr = zeroed();
        attr.__bindgen_anon_4.pathname = path.as_ptr() as u64;
        attr.__bindgen_anon_4.bpf_fd = raw(&self.0);
        bpf(BPF_OBJ_PIN, &mut attr).map(drop)
    }

    /// Replaces the program between one packet and the next.
    pub fn update(&self, program: impl AsFd) -> io::Result<()> {
        let mut attr = zeroed();
        attr.link_update.link_fd = raw(&self.0);
        attr.link_update.__bindgen_anon_1.new_prog_fd = raw(&program);
        bpf(BPF_LINK_UPDATE, &mut attr).map(drop)
    }

    /// Merely unpinning it would free the interface some time later.
    pub fn detach(&self) -> io::Result<()> {
        let mut attr = zeroed();
        attr.link_detach.link_fd = raw(&self.0);
        bpf(BPF_LINK_DETACH, &mut attr).map(drop)
    }

    pub fn info(&self) -> io::Result<LinkInfo> {
        // SAFETY: it holds only integers.
        let mut info: bpf_link_info = unsafe { mem::zeroed() };
        let mut attr = zeroed();
        attr.info.bpf_fd = raw(&self.0);
        attr.info.info_len = size_of_val(&info) as u32;
        attr.info.info = &raw mut info as u64;
        bpf(BPF_OBJ_GET_INFO_BY_FD, &mut attr)?;
        if info.type_ != BPF_LINK_TYPE_XDP as u32 {
            return Err(io::Error::other("it is no XDP link"));
        }
        // SAFETY: the type says which of the union's integers the kernel filled in.
        let interface = unsafe { info.__bindgen_anon_1.xdp.ifindex };
        Ok(LinkInfo { interface: (interface != 0).then_some(interface), program_id: info.prog_id })
    }
}

/// Adds the driver's own words to its refusal of a link. Only netlink passes those on, so this
/// asks again that way, without replacing any program.
pub fn explain(error: io::Error, program: impl AsFd, interface: u32, mode: Mode) -> Refusal {
    let set = |attributes| {
        let mut message = LinkMessage::default();
        message.header.index = interface;
        message.attributes.push(LinkAttribute::Xdp(attributes));
        request::route(SetLink(message), 0)
    };
    let (fd, flags) = (program.as_fd().as_raw_fd(), |more| LinkXdp::Flags(mode.flag() | more));
    let again = set(vec![LinkXdp::Fd(fd), flags(XDP_FLAGS_UPDATE_IF_NOEXIST)]);
    if again.is_ok()
        && let Err(refusal) =
            set(vec![LinkXdp::Fd(-1), LinkXdp::ExpectedFd(fd as u32), flags(XDP_FLAGS_REPLACE)])
    {
        tracing::error!("cannot take back a trial attachment: {refusal}");
    }
    Refusal { error, explanation: again.err().and_then(|refusal| refusal.explanation) }
}

fn raw(fd: &impl AsFd) -> u32 {
    fd.as_fd().as_raw_fd() as u32
}

fn zeroed() -> bpf_attr {
    // SAFETY: it holds only integers.
    unsafe { mem::zeroed() }
}

fn bpf(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i32> {
    // SAFETY: `attr` has the size given, and each caller keeps alive what it points to.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command, &raw mut *attr, size_of::<bpf_attr>()) };
    Ok(nix::errno::Errno::result(result)? as i32)
}
