//! The parser against pickles that Python has made.

use super::Pickle;
use h5fs_base::cancel::Token;
use h5fs_base::error::{ErrorKind, Result};
use h5fs_testing::python;

/// One value in every protocol.
fn pickles() -> Vec<Vec<u8>> {
    let script = "
import datetime, pickle, numpy as np
value = [None, True, -5, 2**70, 1.5, 'é\\n\\\\', b'ab', ('x',), {'k': [1]}, datetime.date(2020, 2, 29),
         np.int16(-3), np.str_('ü'), np.datetime64(1, 's'), np.arange(4, dtype='>i4').reshape(2, 2).T,
         np.array([['a', 1], ['b', 2]], object).T]
for protocol in range(6):
    print(pickle.dumps(value, protocol).hex())";
    python(script, &[]).lines().map(|line| hex::decode(line).unwrap()).collect()
}

fn printed(bytes: &[u8]) -> Result<String> {
    let pickle = Pickle::parse(bytes)?;
    Ok(String::from_utf8_lossy(&pickle.plain(pickle.root)?.to_text()).into_owned())
}

#[test]
fn every_protocol_gives_the_same_values() {
    let expected = "[None, True, -5, 1180591620717411303424, 1.5, 'é\\n\\\\', 'ab', ('x',), {'k': [1]}, 2020-02-29, \
                    -3, 'ü', 1970-01-01T00:00:01, [[0, 2], [1, 3]], [['a', 'b'], [1, 2]]]";
    for pickle in pickles() {
        assert_eq!(printed(&pickle).unwrap(), expected);
    }
}

#[test]
fn calls_cycles_and_expansions_are_refused() {
    let refusal = |bytes: &[u8]| printed(bytes).unwrap_err().to_string();
    assert!(refusal(b"cfractions\nFraction\n(I1\nI2\ntR.").contains("fractions.Fraction"));
    assert!(refusal(b"]2a.").contains("a cycle"));
    let doubled = [&b"V"[..], &[b'x'; 1 << 16], b"\n", &b"2\x86".repeat(30), b"."].concat();
    assert!(refusal(&doubled).contains("16 MiB"));
}

#[test]
fn gaps_in_the_memo_cannot_add_up() {
    assert_eq!(printed(b"Np65536\n0g65536\n.").unwrap(), "None");
    assert!(printed(b"Np65536\np131072\n.").unwrap_err().to_string().contains("a large gap"));
}

#[test]
fn printing_a_container_can_be_cancelled() {
    let token = Token::default();
    token.cancel();
    assert_eq!(token.run(|| printed(b"(NNl.")).unwrap_err().kind(), ErrorKind::Interrupted);
}

#[test]
fn mutated_pickles_give_a_value_or_an_error() {
    let mut rng = fastrand::Rng::with_seed(14);
    let mut outcomes = [0; 2];
    for pickle in pickles().iter().cycle().take(30_000) {
        let mut bytes = pickle.clone();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..bytes.len());
            match rng.u8(..4) {
                0 => bytes[at] = rng.u8(..),
                1 => bytes[at] = pickle[rng.usize(..pickle.len())],
                2 => bytes.insert(at, pickle[rng.usize(..pickle.len())]),
                _ => drop(bytes.remove(at)),
            }
        }
        outcomes[usize::from(printed(&bytes).is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}
