//! The back end's half of an object.

use kernel_abi::Result;
use kernel_abi::backend::{Backend, Handle};

use super::context::Session;
use crate::boundary::refuse;

#[derive(Clone, Copy)]
pub struct Remote {
    pub session: &'static Session,
    pub handle: Handle,
}

impl Remote {
    /// The back end and the handle, for an object that this process made.
    pub fn get(self) -> Result<(&'static dyn Backend, Handle)> {
        if self.session.is_inherited() {
            return Err(refuse!(PERM, "an object made before fork belongs to the parent"));
        }
        Ok((&*self.session.backend, self.handle))
    }

    /// The handle, for a command to `session`, in which another context's would name something else.
    pub fn within(self, session: &Session) -> Result<Handle> {
        let (_, handle) = self.get()?;
        if !std::ptr::eq(self.session, session) {
            return Err(refuse!(INVAL, "the objects of one call belong to different contexts"));
        }
        Ok(handle)
    }

    /// Another object of the same session.
    pub fn sibling(self, handle: Handle) -> Self {
        Self { handle, ..self }
    }

    /// Runs a destroying command. A forked child succeeds without it, and the parent keeps the object.
    pub fn destroy(self, command: impl FnOnce(&dyn Backend, Handle) -> Result<()>) -> Result<()> {
        if self.session.is_inherited() {
            Ok(())
        } else {
            command(&*self.session.backend, self.handle)
        }
    }
}
