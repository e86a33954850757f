//! Returning memory to the kernel. A start, a reload and a report each need far more for a moment
//! than the controller does for good.
#![allow(unsafe_code, reason = "only the C library and the linker have these")]

use std::time::Duration;

use tokio::{task::spawn_blocking, time::sleep};

const BETWEEN_TRIMS: Duration = Duration::from_secs(3);

/// Call before there is a second thread.
pub fn tune_allocator() {
    // SAFETY: it takes no pointer.
    #[cfg(target_env = "gnu")]
    unsafe {
        // Left alone, glibc raises both whenever a large block is freed, until each thread's arena
        // keeps 64 MiB that nothing can trim. These leave room to work on the largest table.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    };
}

/// What has been freed, which glibc would keep for good.
pub fn give_back() {
    // SAFETY: it takes no pointer, and may be called at any time from any thread.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// For once the start is over.
pub async fn keep_giving_back() {
    unmap_binary();
    while spawn_blocking(give_back).await.is_ok() {
        sleep(BETWEEN_TRIMS).await;
    }
}

/// Most of what has been read of it, such as the BPF objects and their loader, is never needed
/// again. The rest comes back from the page cache as it is used.
fn unmap_binary() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: linkers put only code and constants between these two. Nothing has written to those
    // pages, so reading them from the file again changes no byte.
    unsafe {
        libc::madvise(start.cast_mut().cast(), end.addr() - start.addr(), libc::MADV_DONTNEED)
    };
}
