//! What the compiler is told, so that it keeps BPF's ten registers for the common packet.

use core::hint::cold_path;

/// For `?`, where the condition holds for the common packet.
#[inline(always)]
pub fn usually(condition: bool) -> Option<()> {
    if condition {
        return Some(());
    }
    cold_path();
    None
}
