//! Reference-counted host buffers: the state behind `TensorData`'s native manager.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::{Error, Result};
use crate::tensor_data::Operation;

/// Enough for every dtype, and low enough that the allocator hands out untouched zero pages.
const ALIGNMENT: usize = 16;

/// Zeroed memory that Rust never reads or writes; only its address is handed out.
#[derive(Debug)]
pub struct Buffer {
    address: usize,
    layout: Layout,
    pub size: usize,
}

impl Buffer {
    fn new(size: usize) -> Result<Self> {
        let no_memory = || Error::Io(std::io::ErrorKind::OutOfMemory.into());
        let layout = Layout::from_size_align(size.max(ALIGNMENT), ALIGNMENT).map_err(|_| no_memory())?;
        // SAFETY: the layout's size is not zero.
        match unsafe { alloc_zeroed(layout) } as usize {
            0 => Err(no_memory()),
            address => Ok(Self { address, layout, size }),
        }
    }

    pub fn as_ptr(&self) -> *mut u8 {
        self.address as *mut u8
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: `new` allocated this address with this layout.
        unsafe { dealloc(self.as_ptr(), self.layout) }
    }
}

/// Handles are never reused, so a stale or made-up one is an error rather than a wild pointer.
struct Registry {
    last_handle: u64,
    shares: BTreeMap<u64, (Arc<Buffer>, usize)>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry { last_handle: 0, shares: BTreeMap::new() });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

fn unknown(handle: u64) -> Error {
    Error::Argument(format!("no live host buffer has the handle {handle}"))
}

/// Returns the handle of a new buffer with one share.
pub fn allocate(size: usize) -> Result<u64> {
    let buffer = Arc::new(Buffer::new(size)?);
    let registry = &mut *registry();
    registry.last_handle += 1;
    registry.shares.insert(registry.last_handle, (buffer, 1));
    Ok(registry.last_handle)
}

/// The memory outlives its last share for as long as the result is held.
pub fn buffer(handle: u64) -> Result<Arc<Buffer>> {
    registry().shares.get(&handle).map(|(buffer, _)| buffer.clone()).ok_or_else(|| unknown(handle))
}

pub fn manage(handle: u64, operation: Operation) -> Result<u64> {
    let mut registry = registry();
    let (buffer, shares) = registry.shares.get_mut(&handle).ok_or_else(|| unknown(handle))?;
    let address = buffer.address as u64;
    match operation {
        Operation::GetAddress => {}
        Operation::PlusShareCount => *shares += 1,
        Operation::Free if *shares > 1 => *shares -= 1,
        Operation::Free => drop(registry.shares.remove(&handle)),
    }
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handle_dies_with_its_last_share() {
        let handle = allocate(8).unwrap();
        for operation in [Operation::PlusShareCount, Operation::Free, Operation::GetAddress, Operation::Free]
        {
            manage(handle, operation).unwrap();
        }
        assert!(manage(handle, Operation::Free).is_err());
    }
}
