//! Sketches of a file's objects, many in one round trip.

use super::extras::Extras;
use super::file::File;
use super::listing::Listing;
use super::memo::{Fact, Moment, Question};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::model::{Address, Detail, LinkTarget, ObjBody, ObjSummary};
use h5fs_store::protocol::{PackedLinks, calls};

impl File {
    /// Whether [`survey`](Self::survey) is worth calling. False after working ahead in this file has ended a worker.
    pub fn answers_in_batches(&self) -> bool {
        self.channel.may_guess()
    }

    /// Sketches the first of these objects, and as many of the others and their descendants as there is time for. Use
    /// [`summary`](Self::summary) for an object that comes with `None` or is missing from the result.
    pub fn survey(
        &self,
        addresses: Vec<Address>,
        detail: Detail,
    ) -> Result<Vec<(Address, Option<ObjSummary>)>> {
        let Some(&first) = addresses.first() else { return Ok(Vec::new()) };
        self.expect_headers(addresses.iter().copied());
        let asked = self.memo.now();
        let mut extras = Extras { is_parallel: true, ..Extras::default() };
        match self.channel.ask_with(first, &calls::Survey { addresses, detail }, &mut extras) {
            Ok(batch) => {
                self.note_paths(asked, batch.iter().filter_map(|(_, summary)| summary.as_ref()));
                Ok(batch)
            }
            Err(error) if cancel::caused(&error) => Err(error),
            Err(_) => Ok(Vec::new()),
        }
    }

    /// Sketches one object. If that fails, it tries again without attributes and values, so that a bad one does not
    /// hide the object or a group's members.
    pub fn summary(&self, address: Address, detail: Detail) -> Result<ObjSummary> {
        let ask = |detail| self.channel.ask(address, &calls::OneSketch { detail });
        ask(detail).or_else(|error| match cancel::caused(&error) {
            true => Err(error),
            false => ask(Detail::Bare).map(|bare| ObjSummary { attributes: Err(error), ..bare }),
        })
    }

    /// If the sketches contain soft links, caches their headers and listings, so that following the links takes no
    /// calls.
    fn note_paths<'a>(&self, asked: Moment, batch: impl Iterator<Item = &'a ObjSummary> + Clone) {
        let links = |summary: &'a ObjSummary| match &summary.body {
            Ok(ObjBody::Group(links)) => Some(links),
            _ => None,
        };
        if !batch.clone().filter_map(links).flatten().any(|link| matches!(link.1, LinkTarget::Soft(_))) {
            return;
        }
        for summary in batch {
            let address = summary.header.address;
            self.memo.put(asked, address, Question::Header, Fact::Header(summary.header));
            if let Some(links) = links(summary) {
                let mut listing = PackedLinks::new(address);
                links.iter().for_each(|(name, target)| listing.push(name, target.clone()));
                self.memo.put(asked, address, Question::Listing, Fact::Listing(Listing::new(listing).into()));
            }
        }
    }
}
