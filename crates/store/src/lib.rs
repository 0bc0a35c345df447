//! Where bytes come from and go to: files and objects on servers, the commit log, and the workers' protocol.

pub mod journal;
pub mod locking;
pub mod protocol;
pub mod source;
