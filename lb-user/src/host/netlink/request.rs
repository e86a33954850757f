//! Netlink requests that block. rtnetlink needs a runtime, drops the kernel's explanation of an
//! error, and knows only some messages.

use std::{fmt, io};

use rtnetlink::{
    packet_core::{
        DefaultNla, Emitable, NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
        NetlinkBuffer, NetlinkSerializable, NlasIterator,
    },
    packet_route::RouteNetlinkMessage,
    sys::{Socket, protocols::NETLINK_ROUTE},
};

const HEADER: usize = size_of::<libc::nlmsghdr>();
const NLMSGERR_ATTR_MSG: u16 = 1;

#[derive(Debug)]
pub struct Refusal {
    pub error: io::Error,
    /// In the kernel's words, if it had any.
    pub explanation: Option<String>,
}

impl Refusal {
    pub fn is(&self, code: i32) -> bool {
        self.error.raw_os_error() == Some(code)
    }
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self { error, explanation: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.explanation {
            Some(explanation) => f.write_str(explanation),
            None => self.error.fmt(f),
        }
    }
}

impl std::error::Error for Refusal {}

pub fn route(message: RouteNetlinkMessage, flags: u16) -> Result<Vec<Vec<u8>>, Refusal> {
    let mut payload = vec![0; NetlinkSerializable::buffer_len(&message)];
    message.serialize(&mut payload);
    send(NETLINK_ROUTE, message.message_type(), flags, &payload)
}

/// Returns the payload of each answer.
pub fn send(
    protocol: isize,
    kind: u16,
    flags: u16,
    payload: &[u8],
) -> Result<Vec<Vec<u8>>, Refusal> {
    exchange(&Socket::new(protocol)?, kind, flags, payload)
}

/// Lists only what matches the fields that `filter` sets. The kernel does the filtering.
pub fn list(kind: u16, filter: &[u8]) -> Result<Vec<Vec<u8>>, Refusal> {
    let socket = Socket::new(NETLINK_ROUTE)?;
    socket.set_netlink_get_strict_chk(true)?;
    exchange(&socket, kind, NLM_F_DUMP, filter)
}

fn exchange(
    socket: &Socket,
    kind: u16,
    flags: u16,
    payload: &[u8],
) -> Result<Vec<Vec<u8>>, Refusal> {
    socket.set_ext_ack(true)?;
    socket.set_cap_ack(true)?;
    let mut request = [&[0; HEADER], payload].concat();
    let mut header = NetlinkBuffer::new(&mut request);
    header.set_length((HEADER + payload.len()) as u32);
    header.set_message_type(kind);
    header.set_flags(flags | NLM_F_REQUEST | NLM_F_ACK);
    socket.send(&request, 0)?;

    let mut answers = Vec::new();
    loop {
        let (datagram, _) = socket.recv_from_full()?;
        let mut rest = &datagram[..];
        while let Ok(message) = NetlinkBuffer::new_checked(rest) {
            match message.message_type() {
                NLMSG_DONE | NLMSG_ERROR => return outcome(message.payload()).map(|()| answers),
                _ => answers.push(message.payload().to_vec()),
            }
            rest = rest.get((message.length() as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// An error number, the request's header, and attributes.
fn outcome(payload: &[u8]) -> Result<(), Refusal> {
    let code = payload.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code));
    if code == 0 {
        return Ok(());
    }
    let text = attribute(payload, size_of::<libc::nlmsgerr>(), NLMSGERR_ATTR_MSG);
    let explanation = text.map(|text| String::from_utf8_lossy(&text).replace('\0', ""));
    Err(Refusal { error: io::Error::from_raw_os_error(-code), explanation })
}

/// The value of an attribute in a payload whose own header is `skip` bytes long.
pub fn attribute(payload: &[u8], skip: usize, kind: u16) -> Option<Vec<u8>> {
    let mut attributes = NlasIterator::new(payload.get(skip..)?).map_while(Result::ok);
    attributes.find(|attribute| attribute.kind() == kind).map(|found| found.value().to_vec())
}

/// The same, for a value of a fixed size.
pub fn number<T: bytemuck::Pod>(payload: &[u8], skip: usize, kind: u16) -> Option<T> {
    bytemuck::try_pod_read_unaligned(&attribute(payload, skip, kind)?).ok()
}

/// A payload with one attribute.
pub fn payload(header: &[u8], kind: u16, value: &[u8]) -> Vec<u8> {
    let attribute = DefaultNla::new(kind, value.to_vec());
    let mut bytes = vec![0; attribute.buffer_len()];
    attribute.emit(&mut bytes);
    [header, &bytes].concat()
}

/// Takes one kind of refusal for success.
pub fn tolerating<T: Default>(code: i32, outcome: Result<T, Refusal>) -> Result<T, Refusal> {
    outcome.or_else(|refusal| if refusal.is(code) { Ok(T::default()) } else { Err(refusal) })
}
