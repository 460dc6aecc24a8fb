//! Remembers what CANN's profiler has asked for.
//!
//! CANN cannot remove a callback, and may call it after Python has ended. So this one only stores numbers.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};

const SWITCH: u32 = 1;
const START: u32 = 1;
const STOP: u32 = 2;
const FINALIZE: u32 = 3;
const MAX_DEVICES: usize = 64;

static COMMANDS: AtomicU64 = AtomicU64::new(0);
static BITS: AtomicU64 = AtomicU64::new(0);

/// The beginning of CANN's `MsprofCommandHandle`.
#[repr(C)]
struct Command {
    bits: u64,
    high_bits: u64,
    devices: u32,
    device_ids: [u32; MAX_DEVICES],
    model: u32,
    kind: u32,
}

/// How many starts and stops there have been, and the bits of the profiler, which are 0 while it is off.
pub fn state() -> (u64, u64) {
    (COMMANDS.load(Ordering::SeqCst), BITS.load(Ordering::SeqCst))
}

/// The callback for `MsprofRegisterCallback`.
///
/// # Safety
/// `data` is null, or points to `size` readable bytes.
pub unsafe extern "C" fn on_command(control: u32, data: *const c_void, size: u32) -> i32 {
    if control != SWITCH || data.is_null() || (size as usize) < size_of::<Command>() {
        return 0;
    }
    // SAFETY: the bytes cover a `Command`, and any bytes are a valid one.
    let command = unsafe { data.cast::<Command>().read_unaligned() };
    let bits = match command.kind {
        START if command.devices as usize <= MAX_DEVICES => command.bits,
        STOP | FINALIZE => 0,
        _ => return 0,
    };
    BITS.store(bits, Ordering::SeqCst);
    COMMANDS.fetch_add(1, Ordering::SeqCst);
    0
}
