//! Objects on web servers and in buckets.
//!
//! To the layers above, a URL is a path that starts with its scheme. All other paths there are absolute, so the
//! two cannot be confused. [`Secrets::admit`] takes the secrets out of a URL first, so any path may be shown.
//!
//! | Part | Job |
//! |---|---|
//! | `address` | URLs as paths, and the secrets that were taken out of them |
//! | `servers` | all that one runtime keeps of the parts below |
//! | `resource` | what is at a URL, as last seen; `expiring` decides when to ask again |
//! | `object`, `requests` | one version of an object; the requests for its ranges |
//! | `objects` | those of one generation of a volume, and which of them a link may lead to |
//! | `listing`, `split` | the names in a folder; where the object ends in a path that runs on through it |
//! | `store` | what is asked of a server: `web`, `bucket` and `azure_account` do it, with `credentials` |
//! | `index_page`, `bucket_listing` | one page of a listing, in HTML or XML |
//! | `transport`, `throttle` | HTTP, its counters and its threads; keeping to a rate limit |
//! | `response`, `headers`, `failure` | whether a response is what was asked for; what went wrong, and trying again |

mod address;
mod azure_account;
mod bucket;
mod bucket_listing;
mod credentials;
mod expiring;
mod failure;
mod headers;
mod index_page;
mod listing;
mod object;
mod objects;
mod requests;
mod resource;
mod response;
mod servers;
mod split;
mod store;
mod throttle;
mod transport;
mod web;

pub use address::{Secrets, is_url};
pub use credentials::{Credentials, FILE_VARIABLES};
pub use listing::{FolderContents, is_addressable};
pub use object::{RemoteObject, Resolved};
pub(super) use objects::RemoteObjects;
pub use resource::{Resource, is_folder};
pub use servers::Servers;
pub use split::{split, split_by_suffix};

use std::path::Path;

use h5fs_base::error::{Error, ErrorKind, Result};

/// Fails for a URL.
pub fn refuse_writing(path: &Path) -> Result<()> {
    let cause = "a URL can only be read; write to a file on this machine";
    if is_url(path) { Err(Error::new(ErrorKind::ReadOnly, cause)) } else { Ok(()) }
}
