//! Returning freed memory to the kernel.

/// For after loading a BPF object. That parses all the kernel's type information, 30 MiB in small
/// pieces, which glibc would keep for good.
#[allow(unsafe_code, reason = "only the C library has this call")]
pub fn give_back() {
    // SAFETY: it takes no pointer, and may be called at any time from any thread.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}
