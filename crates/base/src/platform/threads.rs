//! What the pending signals of another program's thread mean for it.

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::procfs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SignalState {
    /// It has ended, or will as soon as its system call returns.
    Ending,
    /// It is about to handle SIGINT, SIGTERM or SIGQUIT, as Python does on Ctrl-C.
    AskedToStop,
    Undisturbed,
    Unknown,
}

const fn mask(signals: &[Signal]) -> u64 {
    match signals {
        [] => 0,
        [first, rest @ ..] => 1 << (*first as u32 - 1) | mask(rest),
    }
}

const ASKING_TO_STOP: u64 = mask(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT]);
/// The signals that do not end a program that has no handler for them.
const HARMLESS: u64 = mask(&[Signal::SIGCHLD, Signal::SIGCONT, Signal::SIGURG, Signal::SIGWINCH])
    | mask(&[Signal::SIGSTOP, Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]);

pub fn signal_state(thread: u32) -> SignalState {
    match procfs::read(thread, "status") {
        Some(status) => from_status(&status).unwrap_or(SignalState::Unknown),
        // /proc may hide other users' threads. No signal is sent: this only asks whether it exists.
        None if thread != 0 && kill(Pid::from_raw(thread as i32), None) == Err(Errno::ESRCH) => {
            SignalState::Ending
        }
        None => SignalState::Unknown,
    }
}

fn from_status(status: &str) -> Option<SignalState> {
    let field = |name| procfs::field(status, name);
    let signals = |name| u64::from_str_radix(field(name)?, 16).ok();
    let pending = (signals("SigPnd:")? | signals("ShdPnd:")?) & !signals("SigBlk:")? & !signals("SigIgn:")?;
    let fatal = pending & !signals("SigCgt:")? & !HARMLESS;
    Some(if fatal != 0 || field("State:")?.starts_with(['Z', 'X']) {
        SignalState::Ending
    } else if pending & ASKING_TO_STOP != 0 {
        SignalState::AskedToStop
    } else {
        SignalState::Undisturbed
    })
}

#[cfg(test)]
mod tests {
    use Signal::*;

    use super::*;

    #[test]
    fn only_fatal_signals_and_requests_to_stop_count() {
        // Pending, blocked and handled signals.
        let cases: [([&[Signal]; 3], SignalState); 7] = [
            ([&[], &[], &[]], SignalState::Undisturbed),
            ([&[SIGKILL], &[], &[]], SignalState::Ending),
            ([&[SIGABRT], &[], &[]], SignalState::Ending),
            ([&[SIGINT, SIGALRM], &[], &[SIGINT, SIGALRM]], SignalState::AskedToStop),
            ([&[SIGALRM, SIGPROF], &[], &[SIGALRM, SIGPROF]], SignalState::Undisturbed),
            ([&[SIGCHLD, SIGTSTP], &[], &[]], SignalState::Undisturbed),
            ([&[SIGTERM], &[SIGTERM], &[]], SignalState::Undisturbed),
        ];
        for (signals, expected) in cases {
            let [pending, blocked, caught] = signals.map(mask);
            let status = format!(
                "State:\tD\nSigPnd:\t0\nShdPnd:\t{pending:x}\nSigBlk:\t{blocked:x}\nSigIgn:\t0\nSigCgt:\t{caught:x}\n"
            );
            assert_eq!(from_status(&status), Some(expected), "{status}");
        }
    }

    #[test]
    fn a_thread_is_seen_until_it_has_ended() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        assert_eq!(signal_state(child.id()), SignalState::Ending);
        assert_eq!(signal_state(std::process::id()), SignalState::Undisturbed);
        assert_eq!(signal_state(0), SignalState::Unknown);
    }
}
