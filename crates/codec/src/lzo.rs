//! PyTables' LZO filter, for reading: one LZO1X stream. Early releases put the Adler-32 sum and the length
//! of the data after it, in the writer's byte order.

use super::filter::{CUT_SHORT, Codec, DecodeOnlyDef, Fault, INVALID, Outcome};
use super::scratch::Contexts;
use h5fs_base::error::Result;

pub const FILTER: DecodeOnlyDef = DecodeOnlyDef { id: 305, name: "lzo", open };

/// The instruction that ends every stream.
const END: [u8; 3] = [0x11, 0, 0];

struct Lzo;

/// PyTables stores no parameters, or a level, its object's version and perhaps its object's class. The id is
/// in the range that HDF5 leaves for trials, so other filters go by it too.
fn open(parameters: &[u32]) -> Result<Box<dyn Codec>> {
    match parameters.len() {
        0 | 2 | 3 => Ok(Box::new(Lzo)),
        _ => Err(Fault::Foreign("the parameters are not those of PyTables").into()),
    }
}

impl Codec for Lzo {
    fn decode(&self, stored: &[u8], out: &mut [u8], _: &mut Contexts) -> Outcome<usize> {
        // The parameters do not say whether there is a checksum, but the stream's end mark shows it.
        if let Some((stream, trailer)) = stored.split_last_chunk::<8>()
            && stream.ends_with(&END)
            && let Ok(len) = decompress(stream, out)
        {
            let numbers = [libdeflater::adler32(&out[..len]), len as u32];
            let is_sound = [u32::to_le_bytes, u32::to_be_bytes]
                .into_iter()
                .any(|order| numbers.map(order).as_flattened() == trailer);
            return if is_sound { Ok(len) } else { Err(Fault::Damaged("the checksum does not match")) };
        }
        decompress(stored, out)
    }

    fn can_encode(&self) -> bool {
        false
    }
}

fn decompress(stream: &[u8], out: &mut [u8]) -> Outcome<usize> {
    lzokay::decompress::decompress(stream, out).map_err(|error| match error {
        lzokay::Error::OutputOverrun => Fault::Needs(out.len() + 1),
        lzokay::Error::InputOverrun => CUT_SHORT,
        _ => INVALID,
    })
}
