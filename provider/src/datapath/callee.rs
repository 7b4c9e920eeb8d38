//! A part of the back end that the data path calls.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;

/// An `Arc<dyn Trait>` that remembers its value's address, which an `Arc` works out on every call.
pub struct Callee<T: ?Sized> {
    value: NonNull<T>,
    _owner: Arc<T>,
}

impl<T: ?Sized> From<Arc<T>> for Callee<T> {
    fn from(owner: Arc<T>) -> Self {
        Self { value: NonNull::from(&*owner), _owner: owner }
    }
}

impl<T: ?Sized> Deref for Callee<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the owner keeps the value alive and in place.
        unsafe { self.value.as_ref() }
    }
}
