//! An address, the manager that owns it, a size and a placement. The manager keeps the share count.
//!
//! A manager may call back into the object, so no lock is held while one runs or is dropped.

use std::sync::{Mutex, MutexGuard, PoisonError};

pub const PLACEMENT_END: i32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    GetAddress = 0,
    Free = 1,
    PlusShareCount = 2,
}

pub trait Manager: Clone {
    type Error;

    /// Returns the address for `GetAddress`, and anything otherwise.
    fn call(&self, handle: u64, operation: Operation) -> Result<u64, Self::Error>;
    fn is(&self, other: &Self) -> Result<bool, Self::Error>;
    /// Takes a failure that has no caller to go to.
    fn report(&self, error: Self::Error);
}

#[derive(Clone, Debug)]
pub struct Fields<M> {
    pub handle: u64,
    pub manager: Option<M>,
    pub size: u64,
    pub placement: i32,
}

impl<M> Default for Fields<M> {
    fn default() -> Self {
        Self { handle: 0, manager: None, size: 0, placement: PLACEMENT_END }
    }
}

struct State<M> {
    fields: Fields<M>,
    /// The manager is freeing this handle now, so nobody else may free it or take it over.
    freeing: bool,
}

pub struct TensorData<M: Manager>(Mutex<State<M>>);

impl<M: Manager> TensorData<M> {
    pub fn new(fields: Fields<M>) -> Self {
        Self(Mutex::new(State { fields, freeing: false }))
    }

    fn state(&self) -> MutexGuard<'_, State<M>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn fields(&self) -> Fields<M> {
        self.state().fields.clone()
    }

    /// Shows the manager to a garbage collector, which must not block.
    pub fn visit_manager<R>(&self, visit: impl FnOnce(&M) -> R) -> Option<R> {
        self.0.try_lock().ok()?.fields.manager.as_ref().map(visit)
    }

    pub fn set_size(&self, size: u64) {
        self.state().fields.size = size;
    }

    pub fn set_placement(&self, placement: i32) {
        self.state().fields.placement = placement;
    }

    pub fn get_addr(&self) -> Result<u64, M::Error> {
        match self.fields() {
            Fields { handle, manager: Some(manager), .. } if handle != 0 => {
                manager.call(handle, Operation::GetAddress)
            }
            Fields { handle, .. } => Ok(handle),
        }
    }

    /// Keeps size and placement; without a manager, the address too. A failure changes nothing.
    pub fn free(&self) -> Result<(), M::Error> {
        let (handle, manager) = match &mut *self.state() {
            State { fields: Fields { handle, manager: Some(manager), .. }, freeing: freeing @ false } => {
                *freeing = true;
                (*handle, manager.clone())
            }
            _ => return Ok(()),
        };
        let result = manager.call(handle, Operation::Free);
        let mut state = self.state();
        let still_ours = std::mem::take(&mut state.freeing);
        let freed = (still_ours && result.is_ok()).then(|| {
            state.fields.handle = 0;
            state.fields.manager.take()
        });
        drop(state);
        drop(freed);
        result.map(drop)
    }

    pub fn set_addr(&self, handle: u64, manager: Option<M>) -> Result<(), M::Error> {
        self.free()?;
        let Fields { size, placement, .. } = self.fields();
        self.store(Fields { handle, manager, size, placement });
        Ok(())
    }

    pub fn is_shared_with(&self, other: &Self) -> Result<bool, M::Error> {
        let (ours, theirs) = (self.fields(), other.fields());
        if (ours.handle, ours.size, ours.placement) != (theirs.handle, theirs.size, theirs.placement) {
            return Ok(false);
        }
        match (&ours.manager, &theirs.manager) {
            (Some(ours), Some(theirs)) => ours.is(theirs),
            (ours, theirs) => Ok(ours.is_none() && theirs.is_none()),
        }
    }

    /// As in CANN, the copied fields stay even if the manager refuses the new share.
    pub fn share_from(&self, other: &Self) -> Result<(), M::Error> {
        if self.is_shared_with(other)? {
            return Ok(());
        }
        self.free()?;
        let fields = other.fields();
        self.store(fields.clone());
        fields
            .manager
            .map_or(Ok(()), |manager| manager.call(fields.handle, Operation::PlusShareCount).map(drop))
    }

    /// Becomes empty, and hands the caller what it owned.
    pub fn release(&self) -> Fields<M> {
        self.exchange(Fields::default())
    }

    /// Move assignment. The old handle goes even if freeing it fails.
    pub fn assign(&self, other: &Self) {
        if !std::ptr::eq(self, other) {
            self.store(other.release());
        }
    }

    /// Becomes empty, freeing as a destructor does.
    pub fn destroy(&self) {
        self.store(Fields::default());
    }

    fn exchange(&self, fields: Fields<M>) -> Fields<M> {
        let old = std::mem::replace(&mut *self.state(), State { fields, freeing: false });
        if old.freeing { Fields::default() } else { old.fields }
    }

    /// Frees whatever `fields` displaces, such as a handle that a manager put here meanwhile.
    fn store(&self, fields: Fields<M>) {
        if let Fields { handle, manager: Some(manager), .. } = self.exchange(fields)
            && let Err(error) = manager.call(handle, Operation::Free)
        {
            manager.report(error);
        }
    }
}

impl<M: Manager> Drop for TensorData<M> {
    fn drop(&mut self) {
        self.destroy();
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    impl Manager for &RefCell<Vec<(u64, Operation)>> {
        type Error = ();

        fn call(&self, handle: u64, operation: Operation) -> Result<u64, ()> {
            self.borrow_mut().push((handle, operation));
            Ok(handle)
        }

        fn is(&self, other: &Self) -> Result<bool, ()> {
            Ok(std::ptr::eq(*self, *other))
        }

        fn report(&self, (): ()) {}
    }

    #[test]
    fn each_share_is_freed_once() {
        let calls = RefCell::new(Vec::new());
        let owner = TensorData::new(Fields { handle: 7, manager: Some(&calls), ..Fields::default() });
        let sharer = TensorData::new(Fields::default());
        sharer.share_from(&owner).unwrap();
        sharer.share_from(&owner).unwrap();
        owner.free().unwrap();
        drop((owner, sharer));
        assert_eq!(
            calls.take(),
            [(7, Operation::PlusShareCount), (7, Operation::Free), (7, Operation::Free)]
        );
    }
}
