//! Asking one thing of many members of a group, as `ls -l` does, without a round trip for each.
//!
//! Members that are wanted one after another are asked about in runs. Once many have been wanted, in any order,
//! a thread works ahead on another core. The answers stay with the group's listing, packed as they travel.

use std::sync::{Arc, Weak};
use std::thread;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::File;
use super::clock::tick;
use super::listing::Listing;
use super::memo::{Moment, Question};
use h5fs_base::cancel;
use h5fs_base::error::Result;
use h5fs_base::model::Header;
use h5fs_base::sync::{Condvar, Mutex, MutexGuard};
use h5fs_store::protocol::calls::{self, Description};
use h5fs_store::protocol::wire;

const MIN_RUN: usize = 32;
const MAX_RUN: usize = 512;
/// How far apart two wanted members may be and still count as a walk in order. A walk skips links that are not hard,
/// and objects of other kinds.
const MAX_STEP: usize = 8;
/// How many members may be asked about ahead for each one that is wanted. This bounds wasted work.
const CREDIT: usize = 8;
/// The credit that it takes to start the thread that works ahead, so a small group never has one.
const MIN_CREDIT: usize = 2 * MAX_RUN;
/// The bytes of answers that are kept for each member, and for the listing besides.
pub const ROOM_FOR_EACH: usize = 40;
const ROOM_BESIDES: usize = 256 << 10;

/// What can be asked of many members at once.
pub trait Answer: Serialize + DeserializeOwned + 'static {
    const QUESTION: Question;

    fn sweep(listing: &Listing) -> &Sweep;

    /// Asks a worker about the hard links at `positions`. It may answer only the first few, if time runs out.
    fn ask(file: &File, listing: &Listing, positions: &[usize]) -> Result<Vec<Option<Self>>>;
}

impl Answer for Header {
    const QUESTION: Question = Question::Header;

    fn sweep(listing: &Listing) -> &Sweep {
        &listing.headers
    }

    fn ask(file: &File, listing: &Listing, positions: &[usize]) -> Result<Vec<Option<Self>>> {
        if let Some(fetcher) = file.disk().and_then(|disk| disk.fetcher()) {
            fetcher.expect_metadata(positions.iter().filter_map(|&at| Some(listing.address(at)?.0)));
        }
        let names = positions.iter().map(|&at| listing.name(at).to_vec().into()).collect();
        file.channel.ask(listing.group, &calls::Headers { names })
    }
}

/// A dataset's description, with the `tick` at which it was learnt.
impl Answer for (Description, u64) {
    const QUESTION: Question = Question::Description;

    fn sweep(listing: &Listing) -> &Sweep {
        &listing.descriptions
    }

    fn ask(file: &File, listing: &Listing, positions: &[usize]) -> Result<Vec<Option<Self>>> {
        let addresses = positions.iter().filter_map(|&at| listing.address(at)).collect();
        let descriptions = file.channel.ask(listing.group, &calls::Descriptions { addresses })?;
        let at = tick();
        Ok(descriptions.into_iter().map(|it| Some((it.filter(Description::is_lasting)?, at))).collect())
    }
}

/// The state of one member: one of the constants below, or the offset of its answer in `State::answers`.
type Slot = u32;
const UNASKED: Slot = u32::MAX;
const BEING_ASKED: Slot = u32::MAX - 1;
const UNANSWERED: Slot = u32::MAX - 2;

#[derive(Default)]
pub struct Sweep {
    state: Mutex<State>,
    answered: Condvar,
}

#[derive(Default)]
struct State {
    slots: Vec<Slot>,
    unasked: usize,
    answers: Vec<u8>,
    /// The member that was last wanted, and the length of the last run.
    last: usize,
    run: usize,
    /// Where the thread that works ahead goes on.
    ahead: usize,
    credit: usize,
    has_thread: bool,
}

impl State {
    fn is_full(&self) -> bool {
        self.answers.len() > (ROOM_BESIDES + ROOM_FOR_EACH * self.slots.len()).min(1 << 30)
    }

    fn start_over(&mut self) {
        for slot in self.slots.iter_mut().filter(|slot| **slot < UNANSWERED) {
            *slot = UNASKED;
            self.unasked += 1;
        }
        self.answers.clear();
    }

    /// Marks the first `count` unasked hard links among `positions` as being asked, and returns their positions.
    fn claim(
        &mut self,
        listing: &Listing,
        positions: impl Iterator<Item = usize>,
        count: usize,
    ) -> Vec<usize> {
        let mut claimed = Vec::new();
        for at in positions {
            if claimed.len() == count || self.unasked == 0 {
                break;
            }
            if self.slots[at] == UNASKED {
                let is_hard = listing.address(at).is_some();
                self.slots[at] = if is_hard { BEING_ASKED } else { UNANSWERED };
                self.unasked -= 1;
                claimed.extend(is_hard.then_some(at));
            }
        }
        claimed
    }
}

/// The answer for one member, and when it was asked for. With `None`, ask about that member alone.
pub fn answer<A: Answer>(file: &Arc<File>, listing: &Arc<Listing>, position: usize) -> Option<(A, Moment)> {
    let address = listing.address(position)?;
    let sweep = A::sweep(listing);
    let mut state = sweep.state.lock();
    if state.slots.is_empty() {
        state.slots = vec![UNASKED; listing.len()];
        state.unasked = listing.len();
        // So that a first request in the middle of the listing does not count as a walk.
        state.last = usize::MAX;
    }
    let follows = position == 0 || position.checked_sub(state.last).is_some_and(|step| step <= MAX_STEP);
    state.last = position;
    state.credit = listing.len().min(state.credit + CREDIT);
    if follows && state.slots[position] == UNASKED && file.channel.may_guess() {
        if state.is_full() {
            state.start_over();
        }
        state.run = (state.run * 4).clamp(MIN_RUN, MAX_RUN);
        let run = position..listing.len().min(position + state.run);
        state.ahead = run.end;
        let claimed = state.claim(listing, run, MAX_RUN);
        fetch::<A>(file, listing, &mut state, &claimed);
    } else if !follows {
        state.run = 0;
    }
    if state.credit >= MIN_CREDIT && state.unasked > 0 && !state.has_thread && !state.is_full() {
        state.has_thread = start_thread::<A>(file, listing);
    }
    if state.slots[position] == BEING_ASKED {
        let wait = |time| {
            sweep.answered.wait_for(&mut state, time);
            (state.slots[position] != BEING_ASKED).then_some(())
        };
        cancel::wait(wait).ok()?;
    }
    let start = Some(state.slots[position]).filter(|&slot| slot < UNANSWERED)?;
    let (answer, asked) = wire::decode(&state.answers[start as usize..]).ok()?;
    drop(state);
    file.memo.holds(asked, address, &A::QUESTION).then_some((answer, asked))
}

/// Asks about members that have been claimed, and returns how many of them the worker came to.
fn fetch<A: Answer>(
    file: &File,
    listing: &Listing,
    state: &mut MutexGuard<State>,
    claimed: &[usize],
) -> usize {
    let packed: Vec<Option<Vec<u8>>> = MutexGuard::unlocked(state, || {
        let asked = file.memo.now();
        let answers = A::ask(file, listing, claimed).unwrap_or_default();
        answers.into_iter().map(|answer| wire::encode(&(answer?, asked)).ok()).collect()
    });
    for (number, &at) in claimed.iter().enumerate() {
        state.slots[at] = match packed.get(number) {
            Some(Some(bytes)) => {
                state.answers.extend(bytes);
                (state.answers.len() - bytes.len()) as Slot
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
    A::sweep(listing).answered.notify_all();
    packed.len()
}

/// Starts the thread that works ahead, and returns whether it did. A writable file gets none, as the thread would keep
/// changes waiting for that file's one worker.
fn start_thread<A: Answer>(file: &Arc<File>, listing: &Arc<Listing>) -> bool {
    if file.channel.catalog.pool.cores == 1 || file.is_writable() || !file.channel.may_guess() {
        return false;
    }
    let file = Arc::downgrade(file);
    let listing = listing.clone();
    thread::Builder::new().name("sweep".into()).spawn(move || work_ahead::<A>(&file, &listing)).is_ok()
}

fn work_ahead<A: Answer>(file: &Weak<File>, listing: &Listing) {
    loop {
        let file = file.upgrade();
        let mut state = A::sweep(listing).state.lock();
        let mut done = 0;
        if let Some(file) = file.as_ref().filter(|_| state.credit > 0 && !state.is_full()) {
            let positions = (state.ahead..listing.len()).chain(0..state.ahead);
            let claimed = state.claim(listing, positions, MAX_RUN);
            if let Some(last) = claimed.last() {
                state.ahead = last + 1;
                done = fetch::<A>(file, listing, &mut state, &claimed);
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
