//! Putting the cluster back.

/// Undoes a change to the cluster when dropped, also if the test fails.
pub struct Undo(Option<Box<dyn FnOnce()>>);

impl Undo {
    pub fn with(undo: impl FnOnce() + 'static) -> Self {
        Self(Some(Box::new(undo)))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        // A second panic must not take the other tests with it.
        let undo = self.0.take().map(std::panic::AssertUnwindSafe).unwrap();
        let undone = std::panic::catch_unwind(undo).is_ok();
        assert!(undone || std::thread::panicking(), "the cluster could not be put back");
    }
}
