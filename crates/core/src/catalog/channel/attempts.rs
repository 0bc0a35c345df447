//! Chooses the worker for a call, and decides whether to repeat the call if that worker fails.

use std::time::Duration;

use super::{Channel, Encoded, WriterState};
use crate::catalog::call_options::CallOpts;
use crate::catalog::faults::CallKey;
use crate::catalog::pool::{Cause, Need, WriterClaim};
use h5fs_base::cancel;
use h5fs_base::error::{Error, ErrorKind, Result};
use h5fs_base::model::Address;
use h5fs_store::protocol::calls::{self, Call, Effect};
use h5fs_store::protocol::wire;

/// How often a call is retried after a checksum error, as a SWMR writer may have been half-way through the metadata.
/// The wait doubles each time.
const SWMR_ATTEMPTS: u32 = 8;
const FIRST_SWMR_WAIT: Duration = Duration::from_millis(1);
/// Bounds the repeats of a call whose workers keep being killed.
const MAX_ATTEMPTS: u32 = 16;

type Reply = Result<Vec<u8>>;

struct Attempts {
    call_key: CallKey,
    has_crashed: bool,
    needs_writer: bool,
}

impl Channel {
    pub fn ask<C: Call>(&self, object: Address, call: &C) -> Result<C::Reply> {
        self.ask_with(object, call, &mut CallOpts::default())
    }

    pub fn ask_with<C: Call>(&self, object: Address, call: &C, opts: &mut CallOpts) -> Result<C::Reply> {
        wire::decode(&self.run(&Encoded::new(object, call)?, opts)?)
    }

    fn run(&self, call: &Encoded, opts: &mut CallOpts) -> Result<Vec<u8>> {
        let &Encoded { object, name, effect, ref arguments } = call;
        let call_key = match effect {
            Effect::Query => CallKey::new(self.key, (object, name, arguments)),
            Effect::Data => CallKey::new(self.key, object),
            Effect::Edit => CallKey::new(self.key, (object, name)),
            Effect::Control => CallKey::new(self.key, (self.number, name)),
        };
        if self.writing.is_some() && self.vfds.is_abandoned() && effect != Effect::Control {
            return Err(Error::io("the file has been rolled back or opened anew"));
        }
        let needs_writer = matches!(effect, Effect::Edit | Effect::Control);
        let mut attempts = Attempts { call_key, has_crashed: false, needs_writer };
        let mut torn_reads = 0;
        for _ in 0..MAX_ATTEMPTS {
            match self.attempt(call, opts, &mut attempts)? {
                Some(Err(error))
                    if !needs_writer && torn_reads < SWMR_ATTEMPTS && self.may_be_torn(&error) =>
                {
                    std::thread::sleep(FIRST_SWMR_WAIT * (1 << torn_reads));
                    torn_reads += 1;
                }
                Some(reply) => return reply,
                None => {}
            }
        }
        Err(Error::io("the processes that run libhdf5 keep ending"))
    }

    fn may_be_torn(&self, error: &Error) -> bool {
        self.vfds.has_swmr_writer() && !self.vfds.is_stale() && error.to_string().contains("checksum")
    }

    /// `None` if the call is to be repeated.
    fn attempt(&self, call: &Encoded, opts: &mut CallOpts, attempts: &mut Attempts) -> Result<Option<Reply>> {
        let (call_key, faults) = (attempts.call_key, &self.catalog.faults);
        faults.check(call_key)?;
        let mut checkout = self.catalog.pool.acquire(self.need(opts, attempts)?, call_key)?;
        // Check again: an identical call may have killed a worker while this one waited.
        faults.check(call_key)?;
        // A worker other than the writer sees a whole file only from one flush to the next change.
        let beside_writer = self.writing.as_ref().filter(|_| !checkout.is_writer());
        let seen = beside_writer.map(WriterState::clean);
        let is_outdated =
            || seen.is_some_and(|seen| seen.is_none() || seen != beside_writer.and_then(WriterState::clean));
        let failure = match (!is_outdated()).then(|| self.exchange(&mut checkout, call, opts)) {
            Some(Ok(reply)) if !is_outdated() => return Ok(Some(reply)),
            Some(Err(failure)) => failure,
            _ => {
                attempts.needs_writer = true;
                return Ok(None);
            }
        };
        let can_repeat = !checkout.is_writer();
        let error = self.describe(&failure);
        let repeats = match failure.cause {
            Cause::Cancelled => {
                checkout.discard(&error);
                return Err(Error::quiet(ErrorKind::Interrupted));
            }
            _ if !failure.had_begun => can_repeat,
            _ if failure.was_speculating => {
                faults.record(self.speculating(), &error);
                can_repeat
            }
            _ if is_outdated() && !opts.runs_plugin => {
                attempts.needs_writer = true;
                true
            }
            // An earlier call may have corrupted the worker's memory.
            Cause::Ended(_) | Cause::Killed if can_repeat && !attempts.has_crashed => {
                attempts.has_crashed = true;
                true
            }
            Cause::Killed => false,
            _ => {
                faults.record(call_key, &error);
                false
            }
        };
        let error = self.discard_failed(checkout, &failure);
        if repeats { Ok(None) } else { Err(error) }
    }

    fn need(&self, opts: &CallOpts, attempts: &Attempts) -> Result<Need> {
        let reader = Need::Reader { file: self.number, is_parallel: opts.is_parallel };
        let Some(writing) = &self.writing else { return Ok(reader) };
        if let Some(death) = writing.writer.get().and_then(WriterClaim::death) {
            return Err(death);
        }
        let may_leave = !attempts.needs_writer;
        if may_leave && opts.runs_plugin {
            if writing.clean().is_none() {
                self.flush_then(|| ())?;
            }
            return Ok(reader);
        }
        Ok(self.need_for_writer(writing, may_leave && writing.clean().is_some()))
    }

    /// Closes the file in its writer, which tidies its free space. Returns false if that stopped half-way.
    fn close_writer(&self) -> bool {
        let Some(writing) = self.writing.as_ref().filter(|writing| writing.writer.get().is_some()) else {
            return true;
        };
        // What libhdf5 holds no longer fits the journal, so closing it properly would only risk a crash.
        if self.vfds.is_abandoned()
            && let need = self.need_for_writer(writing, false)
            && let Ok(checkout) = self.catalog.pool.acquire(need, CallKey::new(self.key, self.number))
            && checkout.writes_one_file()
        {
            checkout.discard(&Error::io("the file was rolled back"));
            return true;
        }
        self.ask(Address(0), &calls::Close {}).is_ok()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if self.catalog.pool.get().is_err() {
            // In a forked child, the workers and the pending changes are the parent's.
            return std::mem::forget(self.writing.take());
        }
        if !cancel::shield(|| self.close_writer()) {
            self.vfds.discard_pending();
        }
        self.catalog.pool.forget(self.number);
    }
}
