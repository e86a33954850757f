//! Checked access to a packet's bytes.
#![allow(unsafe_code, reason = "packet memory is reached through pointers")]

use core::mem::offset_of;

use aya_ebpf::{
    bindings::xdp_md,
    helpers::{
        bpf_redirect, bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_get_buff_len,
        bpf_xdp_load_bytes, bpf_xdp_store_bytes,
    },
    programs::XdpContext,
};
use lb_common::{headers::Wire, hints::usually, slow::Replay};
pub use lb_ebpf::bytes::{Bytes, ETHERNET};

#[derive(Clone, Copy)]
pub struct Frame(*mut xdp_md);

impl Frame {
    #[inline(always)]
    pub fn new(context: &XdpContext) -> Self {
        Self(context.ctx)
    }

    #[inline(always)]
    pub fn context(self) -> XdpContext {
        XdpContext::new(self.0)
    }

    // Volatile, or the compiler may pass these to a function as 32-bit numbers, which the
    // verifier does not take for pointers.
    #[inline(always)]
    fn start(self) -> usize {
        // SAFETY: the context is this packet's.
        unsafe { (&raw const (*self.0).data).read_volatile() as usize }
    }

    #[inline(always)]
    fn end(self) -> usize {
        // SAFETY: the context is this packet's.
        unsafe { (&raw const (*self.0).data_end).read_volatile() as usize }
    }

    /// The first `N` bytes, if there are that many.
    #[inline(always)]
    pub fn head<const N: usize>(self) -> Option<Bytes<N>> {
        self.first_buffer().at(0)
    }

    /// `N` bytes from `offset` on, which must be within the headers.
    #[inline(always)]
    pub fn at<const N: usize>(self, offset: usize) -> Option<Bytes<N>> {
        self.first_buffer().skip(offset).at(0)
    }

    #[inline(always)]
    pub fn first_buffer(self) -> Bytes<0> {
        // SAFETY: they are this packet's bounds.
        unsafe { Bytes::between(self.start(), self.end()) }
    }

    /// In wire order.
    #[inline(always)]
    pub fn ether_type(self) -> Option<u16> {
        self.head::<ETHERNET>().map(|ethernet| ethernet.get::<12, _>())
    }

    /// Adds bytes in front, or takes some away. Earlier [`Bytes`] must not be used afterwards;
    /// the verifier sees to that.
    #[inline(always)]
    pub fn grow_head(self, bytes: i32) -> Option<()> {
        // SAFETY: the context is this packet's.
        usually(unsafe { bpf_xdp_adjust_head(self.0, -bytes) } == 0)
    }

    /// Makes the frame this long, and leaves nothing of use in it.
    #[inline(always)]
    pub fn resize(self, length: usize) -> Option<()> {
        let change = length as i32 - self.length() as i32;
        if change > 0 {
            return self.grow_head(change);
        }
        // SAFETY: the context is this packet's.
        (unsafe { bpf_xdp_adjust_tail(self.0, change) } == 0).then_some(())
    }

    /// Copies `length` bytes out of the frame.
    #[inline(always)]
    pub fn load<const N: usize>(
        self,
        offset: usize,
        to: &mut [u32; N],
        length: usize,
    ) -> Option<()> {
        let (to, length) = (to.as_mut_ptr().cast(), copy_length::<N>(length)?);
        // SAFETY: `to` has room, and the helper checks the frame's bounds.
        (unsafe { bpf_xdp_load_bytes(self.0, offset as u32, to, length) } == 0).then_some(())
    }

    /// Copies `length` bytes into the frame.
    #[inline(always)]
    pub fn store<const N: usize>(
        self,
        offset: usize,
        from: &[u32; N],
        length: usize,
    ) -> Option<()> {
        let (from, length) = (from.as_ptr().cast_mut().cast(), copy_length::<N>(length)?);
        // SAFETY: `from` is long enough and only read, and the helper checks the frame's bounds.
        (unsafe { bpf_xdp_store_bytes(self.0, offset as u32, from, length) } == 0).then_some(())
    }

    /// Of all its buffers. A jumbo frame has several, and only the first lies before `data_end`.
    #[inline(always)]
    pub fn length(self) -> u32 {
        // SAFETY: the context is this packet's.
        unsafe { bpf_xdp_get_buff_len(self.0) as u32 }
    }

    #[inline(always)]
    pub fn holds(self, length: u32) -> bool {
        length as usize <= self.end() - self.start() || length <= self.length()
    }

    #[inline(always)]
    fn metadata(self) -> Option<Bytes<{ size_of::<Replay>() }>> {
        // SAFETY: the context is this packet's.
        let start = unsafe { (&raw const (*self.0).data_meta).read_volatile() } as usize;
        // SAFETY: the metadata ends where the packet starts.
        unsafe { Bytes::between(start, self.start()) }.at(0)
    }

    /// `None` unless the controller runs this frame.
    #[inline(always)]
    pub fn replay(self) -> Option<Replay> {
        self.metadata().map(|bytes| bytemuck::must_cast(bytes.words::<4>()))
    }

    /// Tells the controller where to send the frame. `None` unless it runs this frame.
    #[inline(always)]
    pub fn set_replay_device(self, device: u32) -> Option<()> {
        self.metadata().map(|bytes| bytes.set::<{ offset_of!(Replay, device) }, _>(device))
    }

    /// How many packets the frame counts as.
    #[inline(always)]
    pub fn packets(self) -> u32 {
        self.metadata()
            .map_or(1, |bytes| bytes.get::<{ offset_of!(Replay, packets) }, u16>().into())
    }

    #[inline(always)]
    pub fn ingress(self) -> u32 {
        self.context().ingress_ifindex() as u32
    }

    /// The action that sends the frame out of another interface.
    #[inline(always)]
    pub fn redirect(self, interface: u32) -> u32 {
        // SAFETY: the helper takes only numbers.
        unsafe { bpf_redirect(interface, 0) as u32 }
    }
}

impl Wire for Frame {
    #[inline(always)]
    fn words<const N: usize>(self, offset: u32) -> Option<[u32; N]> {
        self.first_buffer().skip(offset as usize).next_words()
    }
}

/// `length`, if it is from 1 to the size of `N` words, in a form whose bounds the verifier sees.
#[inline(always)]
fn copy_length<const N: usize>(length: usize) -> Option<u32> {
    let less_one = core::hint::black_box(length.wrapping_sub(1));
    (less_one < 4 * N).then(|| less_one as u32 + 1)
}

/// Defines a function that the verifier checks once, by itself, and not at each call with all
/// that follows. It takes the frame and numbers, and returns a number.
macro_rules! checked_once {
    ($(#[$doc:meta])* $visible:vis fn $name:ident($frame:ident $(, $number:ident)*) $body:block) => {
        $(#[$doc])*
        #[inline(always)]
        $visible fn $name(frame: Frame $(, $number: u32)*) -> u32 {
            #[inline(never)]
            #[allow(unsafe_code, reason = "the verifier treats an exported function so")]
            #[unsafe(no_mangle)]
            extern "C" fn $name(context: *mut aya_ebpf::bindings::xdp_md $(, $number: u32)*) -> u32 {
                // If it went unused, callers would leave it out, which the verifier forbids.
                let context = core::hint::black_box(context);
                let $frame = Frame::new(&aya_ebpf::programs::XdpContext::new(context));
                $body
            }
            $name(frame.context().ctx $(, $number)*)
        }
    };
}
pub(crate) use checked_once;
