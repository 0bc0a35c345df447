//! Asking about many members of a group, as `ls -l` does, without a round trip for each.
//!
//! Members that are wanted one after another are asked about in runs. Once many have been wanted, in any order, a
//! thread prefetches on another core. The answers stay with the group's listing, in their wire encoding.

use std::sync::{Arc, Weak};
use std::thread;

use super::clock::tick;
use super::file::CatalogFile;
use super::listing::{BEING_ASKED, GroupListing, MAX_RUN, MemberSlot, StatAhead, UNANSWERED, UNASKED};
use super::metadata_cache::{EditCount, MetaKey};
use h5fs_base::cancel;
use h5fs_base::sync::MutexGuard;
use h5fs_store::protocol::calls::{self, MemberInfo};
use h5fs_store::protocol::wire;

const MIN_RUN: usize = 32;
/// How far apart two wanted members may be and still count as a walk in order. A walk skips links that are not hard,
/// and objects of other kinds.
const MAX_STEP: usize = 8;
/// How many members may be asked about ahead for each one that is wanted. This bounds wasted work.
const CREDIT: usize = 8;
/// The credit that starts the prefetch thread, so a small group never has one.
const MIN_CREDIT: usize = 2 * MAX_RUN;

/// A member, when it was asked for, and the `tick` at which it was fetched.
type Answer = (MemberInfo, EditCount, u64);

/// The answer for one member, if its header or description, as `key` says, still holds. With `None`, ask about
/// that member alone.
pub fn answer(
    file: &Arc<CatalogFile>,
    listing: &Arc<GroupListing>,
    position: usize,
    key: MetaKey,
) -> Option<Answer> {
    let address = listing.address(position)?;
    let mut state = listing.stat_ahead.lock();
    if state.slots.is_empty() {
        state.slots = vec![UNASKED; listing.len()];
        state.unasked = listing.len();
        // So that a first request in the middle of the listing does not count as a walk.
        state.last = usize::MAX;
    }
    if key == MetaKey::Description && !std::mem::replace(&mut state.with_descriptions, true) {
        state.start_over();
    }
    // A member is wanted twice in a row, for its header and its description. That is one step of a walk.
    if position != state.last {
        state.is_walking =
            position == 0 || position.checked_sub(state.last).is_some_and(|step| step <= MAX_STEP);
        state.last = position;
        state.credit = listing.len().min(state.credit + CREDIT);
    }
    if state.is_walking && state.slots[position] == UNASKED && file.channel.may_speculate() {
        if state.is_full() {
            state.start_over();
        }
        state.run = (state.run * 4).clamp(MIN_RUN, MAX_RUN);
        let run = position..listing.len().min(position + state.run);
        state.ahead = run.end;
        let claimed = state.claim(listing, run);
        fetch(file, listing, &mut state, &claimed);
    } else if !state.is_walking {
        state.run = 0;
    }
    if state.credit >= MIN_CREDIT && state.unasked > 0 && !state.has_thread && !state.is_full() {
        state.has_thread = start_thread(file, listing);
    }
    if state.slots[position] == BEING_ASKED {
        let wait = |time| {
            listing.answered.wait_for(&mut state, time);
            (state.slots[position] != BEING_ASKED).then_some(())
        };
        cancel::wait(wait).ok()?;
    }
    let start = Some(state.slots[position]).filter(|&slot| slot < UNANSWERED)?;
    let answer: Answer = wire::decode(&state.answers[start as usize..]).ok()?;
    drop(state);
    file.cache.holds(answer.1, address, &key).then_some(answer)
}

/// Asks about members that have been claimed, and returns how many of them the worker reached.
fn fetch(
    file: &CatalogFile,
    listing: &GroupListing,
    state: &mut MutexGuard<StatAhead>,
    claimed: &[usize],
) -> usize {
    let with_descriptions = state.with_descriptions;
    let mut packed: Vec<Option<Vec<u8>>> = MutexGuard::unlocked(state, || {
        file.expect_headers(claimed.iter().filter_map(|&at| listing.address(at)));
        let names = claimed.iter().map(|&at| listing.name(at).to_vec().into()).collect();
        let asked = file.cache.now();
        let members = file.channel.ask(listing.group, &calls::Members { names, with_descriptions });
        let fetched_at = tick();
        members.into_iter().flatten().map(|member| wire::encode(&(member?, asked, fetched_at)).ok()).collect()
    });
    if with_descriptions != state.with_descriptions {
        packed.clear();
    }
    for (number, &at) in claimed.iter().enumerate() {
        state.slots[at] = match packed.get(number) {
            Some(Some(bytes)) => {
                state.answers.extend(bytes);
                (state.answers.len() - bytes.len()) as MemberSlot
            }
            Some(None) => UNANSWERED,
            None => {
                state.unasked += 1;
                UNASKED
            }
        };
    }
    if let Some(&next) = claimed.get(packed.len()) {
        state.ahead = next;
    }
    listing.answered.notify_all();
    packed.len()
}

/// Starts the prefetch thread, and returns whether it did. A writable file gets none, as the thread would keep changes
/// waiting for that file's one worker.
fn start_thread(file: &Arc<CatalogFile>, listing: &Arc<GroupListing>) -> bool {
    if file.channel.catalog.pool.cores == 1 || file.is_writable() || !file.channel.may_speculate() {
        return false;
    }
    let file = Arc::downgrade(file);
    let listing = listing.clone();
    thread::Builder::new().name("stat-ahead".into()).spawn(move || prefetch(&file, &listing)).is_ok()
}

fn prefetch(file: &Weak<CatalogFile>, listing: &GroupListing) {
    loop {
        let file = file.upgrade();
        let mut state = listing.stat_ahead.lock();
        let mut done = 0;
        if let Some(file) = file.as_ref().filter(|_| state.credit > 0 && !state.is_full()) {
            let positions = (state.ahead..listing.len()).chain(0..state.ahead);
            let claimed = state.claim(listing, positions);
            if let Some(last) = claimed.last() {
                state.ahead = last + 1;
                done = fetch(file, listing, &mut state, &claimed);
            }
        }
        state.credit = state.credit.saturating_sub(done);
        if done == 0 {
            state.credit = 0;
            state.has_thread = false;
            return;
        }
    }
}
