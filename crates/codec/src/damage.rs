//! Seeded damage to chunks of the filters with the most structure. Each must give an error or a whole chunk,
//! in little memory.

use fastrand::Rng;
use zfp_rs::{ZfpBitStream, ZfpConfig, ZfpField, ZfpHeaderMask};

use super::fuzz::decode_twice;
use super::{Pipeline, Scratch, Spec, decode_one, needs_plugin};
use h5fs_base::error::ErrorKind;
use h5fs_base::model::Filter;

const SHAPE: [usize; 3] = [5, 9, 7];
const ROUNDS: usize = 3000;

fn values() -> Vec<f32> {
    (0..SHAPE.iter().product()).map(|n: usize| (n as f32 / 9.0).sin().mul_add(50.0, 99.0).round()).collect()
}

fn filter(id: u32, parameters: Vec<u32>) -> Filter {
    Filter { id, name: String::new(), parameters, optional: true }
}

fn damage(rng: &mut Rng, stored: &mut Vec<u8>) {
    for _ in 0..rng.usize(1..4) {
        let reach = rng.choice([8, 260, usize::MAX]).unwrap().min(stored.len());
        let at = rng.usize(..reach);
        match rng.u8(..8) {
            0 => stored.truncate(at + 1),
            1 => rng.fill(&mut stored[at..]),
            2 => stored[at..].iter_mut().take(rng.usize(1..9)).for_each(|byte| *byte = u8::MAX),
            3 => stored[at] = rng.u8(..4),
            4 => stored[at] = rng.u8(..),
            _ => stored[at] ^= 1 << rng.u8(..8),
        }
    }
}

fn decode_damaged(filter: &Filter, sound: &[u8], len: usize) {
    let rng = &mut Rng::with_seed(sound.len() as u64);
    let pipeline = Pipeline::new(std::slice::from_ref(filter)).unwrap();
    let chunk = decode_twice(&pipeline, sound, 0, len).unwrap();
    assert_eq!(decode_one(filter.id, &filter.parameters, sound, len).unwrap(), chunk);
    for _ in 0..ROUNDS {
        let mut stored = sound.to_vec();
        damage(rng, &mut stored);
        if let Err(error) = decode_twice(&pipeline, &stored, 0, len) {
            assert!(error.kind() == ErrorKind::Io || needs_plugin(&error));
        }
        let mut parameters = filter.parameters.clone();
        *rng.choice(&mut parameters).unwrap() ^= 1 << rng.u8(..32);
        let stored = if rng.bool() { sound } else { &stored };
        assert!(decode_one(filter.id, &parameters, stored, 1 << 16).unwrap_or_default().len() <= 1 << 16);
    }
}

#[test]
fn vbz_and_blosc2_survive_damage() {
    let chunk: Vec<u8> = bytemuck::pod_collect_to_vec(&values());
    let specs = ["vbz", "vbz:0", "vbz:0:v1:nodelta", "blosc2", "blosc2:lz4:bitshuffle", "blosc2:zstd:delta"];
    let layouts: [(usize, &[u64]); 3] = [(4, &[5, 9, 7]), (2, &[630]), (1, &[5, 252])];
    for (spec, (size, shape)) in specs.into_iter().flat_map(|spec| layouts.map(|layout| (spec, layout))) {
        let mut filters = spec.parse::<Spec>().unwrap().filters(size, shape);
        if spec.starts_with("blosc2") {
            // Several blocks, with padding.
            filters[0].parameters[1] = 600;
        }
        let stored = Pipeline::new(&filters).unwrap().encode(&chunk, &mut Scratch::default()).unwrap();
        decode_damaged(&filters[0], &stored, chunk.len());
    }
}

#[test]
fn zfp_survives_damage() {
    let values = values();
    let field = ZfpField::new(&values, SHAPE).unwrap();
    for config in [ZfpConfig::fixed_precision(12), ZfpConfig::reversible()] {
        let [mut header, mut stream] = [64, 1 << 14].map(|room| ZfpBitStream::new(room).unwrap());
        header.write_header(&config, &field.metadata(), ZfpHeaderMask::all()).unwrap();
        header.flush();
        stream.compress(&config, &field).unwrap();
        let parameters = [vec![0], bytemuck::pod_collect_to_vec(header.as_bytes())].concat();
        decode_damaged(&filter(32013, parameters), stream.as_bytes(), size_of_val(&values[..]));
    }
}

#[test]
fn lzo_survives_damage() {
    // Four literals, a match of 36 bytes, one of 300 with two literals after it, and the end.
    decode_damaged(&filter(305, vec![1, 23, 0]), b"\x15abcd\x20\x03\x0C\0\x20\0\x0C\x0E\0xy\x11\0\0", 342);
}
