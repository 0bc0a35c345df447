//! Summaries of a file's objects, many in one round trip.

use super::call_options::CallOpts;
use super::file::CatalogFile;
use super::listing::GroupListing;
use super::metadata_cache::{EditCount, MetaKey, MetaValue};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::model::{Address, Detail, LinkTarget, ObjBody, ObjSummary};
use h5fs_store::protocol::{PackedLinks, calls};

impl CatalogFile {
    /// Whether [`summaries`](Self::summaries) is worth calling. False after speculative work in this file has killed a
    /// worker.
    pub fn answers_in_batches(&self) -> bool {
        self.channel.may_speculate()
    }

    /// Summarises the first of these objects, and as many of the others and their descendants as there is time for. Use
    /// [`summary`](Self::summary) for an object that comes with `None` or is missing from the result.
    pub fn summaries(
        &self,
        addresses: Vec<Address>,
        detail: Detail,
    ) -> Result<Vec<(Address, Option<ObjSummary>)>> {
        let Some(&first) = addresses.first() else { return Ok(Vec::new()) };
        self.expect_headers(addresses.iter().copied());
        let asked = self.cache.now();
        let mut opts = CallOpts { is_parallel: true, ..CallOpts::default() };
        match self.channel.ask_with(first, &calls::Summaries { addresses, detail }, &mut opts) {
            Ok(batch) => {
                self.note_paths(asked, batch.iter().filter_map(|(_, summary)| summary.as_ref()));
                Ok(batch)
            }
            Err(error) if cancel::caused(&error) => Err(error),
            Err(_) => Ok(Vec::new()),
        }
    }

    /// Summarises one object. If that fails, it tries again without attributes and values, so that a bad one does not
    /// hide the object or a group's members.
    pub fn summary(&self, address: Address, detail: Detail) -> Result<ObjSummary> {
        let ask = |detail| self.channel.ask(address, &calls::OneSummary { detail });
        ask(detail).or_else(|error| match cancel::caused(&error) {
            true => Err(error),
            false => ask(Detail::Bare).map(|bare| ObjSummary { attributes: Err(error), ..bare }),
        })
    }

    /// If the summaries contain soft links, caches their headers and listings, so that following the links takes no
    /// calls.
    fn note_paths<'a>(&self, asked: EditCount, batch: impl Iterator<Item = &'a ObjSummary> + Clone) {
        let links = |summary: &'a ObjSummary| match &summary.body {
            Ok(ObjBody::Group(links)) => Some(links),
            _ => None,
        };
        if !batch.clone().filter_map(links).flatten().any(|link| matches!(link.1, LinkTarget::Soft(_))) {
            return;
        }
        for summary in batch {
            let address = summary.header.address;
            self.cache.put(asked, address, MetaKey::Header, MetaValue::Header(summary.header));
            if let Some(links) = links(summary) {
                let mut listing = PackedLinks::new(address);
                links.iter().for_each(|(name, target)| listing.push(name, target.clone()));
                let listing = MetaValue::Listing(GroupListing::new(listing).into());
                self.cache.put(asked, address, MetaKey::Listing, listing);
            }
        }
    }
}
