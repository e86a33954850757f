//! A device's offloads, queues and counters, by the ethtool ioctl. Netlink has no way to the
//! driver's counters, and its crate cannot set an offload.
#![allow(unsafe_code, reason = "this ioctl has no wrapper")]

use std::{io, mem, os::fd::AsRawFd};

use lb_core::network::{Feature, Queues};
use nix::{errno::Errno, net::if_::if_indextoname};
use socket2::{Domain, Socket, Type};

/// From linux/ethtool.h.
#[derive(Clone, Copy)]
enum Command {
    GetStrings = 0x1b,
    GetStatistics = 0x1d,
    GetFeatures = 0x3a,
    SetFeatures = 0x3b,
    GetChannels = 0x3c,
    SetChannels = 0x3d,
}

const STATISTICS_NAMES: u32 = 1;
const FEATURE_NAMES: u32 = 4;
const NAME_BYTES: usize = 32;

/// The kernel writes as many names or counters as the driver has at that moment, whatever room
/// there is, so there is room for a million. Pages that stay untouched cost nothing.
const BUFFER_WORDS: usize = 8 << 20;

pub struct FeatureState {
    pub is_on: bool,
    pub is_fixed: bool,
}

/// `None` if this kernel does not know it.
pub fn feature(device: u32, feature: Feature) -> io::Result<Option<FeatureState>> {
    let Some(Bit { block, mask, blocks }) = bit(device, feature)? else { return Ok(None) };
    let answer = call(device, Command::GetFeatures, &[blocks as u32])?;
    let [changeable, _requested, active, _] = answer[1..].as_chunks().0[block];
    Ok(Some(FeatureState { is_on: active & mask != 0, is_fixed: changeable & mask == 0 }))
}

/// The driver may overrule it without an error.
pub fn set_feature(device: u32, feature: Feature, on: bool) -> io::Result<()> {
    let Bit { block, mask, blocks } = bit(device, feature)?.ok_or(Errno::EOPNOTSUPP)?;
    let mut words = vec![0; 1 + 2 * blocks];
    words[0] = blocks as u32;
    words[1 + 2 * block..][..2].copy_from_slice(&[mask, if on { mask } else { 0 }]);
    call(device, Command::SetFeatures, &words).map(drop)
}

/// Those in use, and the most that there can be.
pub fn queues(device: u32) -> io::Result<(Queues, Queues)> {
    let answer = call(device, Command::GetChannels, &[])?;
    let counts =
        |at: usize| Queues { rx: answer[at], tx: answer[at + 1], combined: answer[at + 3] };
    Ok((counts(4), counts(0)))
}

pub fn set_queues(device: u32, queues: Queues) -> io::Result<()> {
    let mut words = call(device, Command::GetChannels, &[])?[..8].to_vec();
    (words[4], words[5], words[7]) = (queues.rx, queues.tx, queues.combined);
    call(device, Command::SetChannels, &words).map(drop)
}

/// What `ethtool -S` prints.
pub fn statistics(device: u32) -> io::Result<Vec<(String, u64)>> {
    let names = names(device, STATISTICS_NAMES)?;
    let answer = call(device, Command::GetStatistics, &[])?;
    let values = answer[1..].as_chunks::<2>().0.iter().take(answer[0] as usize);
    Ok(names.into_iter().zip(values.map(|halves| bytemuck::cast(*halves))).collect())
}

struct Bit {
    block: usize,
    mask: u32,
    blocks: usize,
}

/// Features' numbers differ between kernels.
fn bit(device: u32, feature: Feature) -> io::Result<Option<Bit>> {
    let names = names(device, FEATURE_NAMES)?;
    let (found, blocks) =
        (names.iter().position(|name| name == feature.names().0), names.len().div_ceil(32));
    Ok(found.map(|number| Bit { block: number / 32, mask: 1 << (number % 32), blocks }))
}

fn names(device: u32, set: u32) -> io::Result<Vec<String>> {
    let answer = call(device, Command::GetStrings, &[set])?;
    let names = bytemuck::cast_slice(&answer[2..]).chunks(NAME_BYTES).take(answer[1] as usize);
    let text = |name: &[u8]| name.iter().take_while(|c| **c != 0).map(|c| char::from(*c)).collect();
    Ok(names.map(text).collect())
}

/// Each command's structure is its number and then words. Returns those, as the kernel left them.
fn call(device: u32, command: Command, words: &[u32]) -> io::Result<Answer> {
    let (name, socket) = (if_indextoname(device)?, Socket::new(Domain::IPV4, Type::DGRAM, None)?);
    let mut buffer = vec![0; BUFFER_WORDS];
    buffer[0] = command as u32;
    buffer[1..][..words.len()].copy_from_slice(words);
    // SAFETY: it holds only integers and a raw pointer.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.as_bytes()).for_each(|(to, byte)| *to = *byte as _);
    request.ifr_ifru.ifru_data = buffer.as_mut_ptr().cast();
    // SAFETY: `request` and `buffer` outlive the call, and `buffer` has room for any answer.
    Errno::result(unsafe {
        libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &mut request)
    })?;
    Ok(Answer(buffer))
}

/// Hides the command's number without moving what follows it.
struct Answer(Vec<u32>);

impl std::ops::Deref for Answer {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.0[1..]
    }
}
