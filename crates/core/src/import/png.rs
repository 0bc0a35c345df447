//! `.png`: the samples as they are stored, with no scaling or gamma. A palette's indices stay indices.

use std::io::BufReader;

use super::incoming::Batcher;
use super::input::changed;
use super::pixels::{self, MAX_PART};
use super::{Context, Form, Incoming, Input, Item, damaged, records, too_large};
use crate::view::PositionedReader;
use h5fs_base::error::{Error, Result};
use h5fs_base::memory::zeroed;
use h5fs_base::model::{Datatype, Endian};

fn decoder(input: &Input) -> Result<png::Reader<BufReader<PositionedReader>>> {
    let mut decoder = png::Decoder::new(input.reader()?);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    decoder.read_info().map_err(damaged)
}

pub fn open(input: &Input, _: &Context, _: Option<&Datatype>) -> Result<Item> {
    let reader = decoder(input)?;
    let info = reader.info();
    if info.animation_control.is_some_and(|animation| animation.num_frames > 1) {
        return Err(Error::invalid("it is animated; save its frames as files of their own, or as a TIFF"));
    }
    let (bits, channels) = (info.bit_depth as usize, info.color_type.samples());
    let mut shape = vec![info.height.into(), info.width.into()];
    shape.extend((channels > 1).then_some(channels as u64));
    let datatype = records::integer(bits.div_ceil(8), false);
    let (row_samples, row_bytes) = (info.width as usize * channels, info.raw_row_length() - 1);
    let whole = info.interlaced.then_some(row_bytes as u64 * shape[0]);
    if whole.is_some_and(|bytes| bytes > MAX_PART) {
        return Err(too_large("an interlaced PNG", MAX_PART));
    }
    let palette = info.palette.as_ref().filter(|_| info.color_type == png::ColorType::Indexed);
    let palette =
        palette.map(|bytes| pixels::palette(bytes.as_chunks::<3>().0.iter().map(|rgb| rgb.map(u16::from))));
    // An opacity for each colour of a palette, or else the one colour that is transparent.
    let transparency = info.trns.as_ref().map(|bytes| {
        let value = |bytes: &[u8]| bytes.iter().fold(0, |value, &byte| value << 8 | u16::from(byte));
        let values: Vec<u16> = bytes.chunks(bits.div_ceil(8)).map(value).collect();
        ("transparency", serde_json::json!(values).to_string())
    });
    let (input, size) = (input.clone(), datatype.size);
    let incoming = Incoming::new(Form::Image, datatype, shape.clone(), 1, move |_, sink| {
        let (mut reader, mut batcher) = (decoder(&input)?, Batcher::new(&shape, size, 0, sink));
        let mut take = |row: &[u8]| {
            if row.len() != row_bytes {
                return Err(changed());
            }
            pixels::unpack(row, bits, row_samples, Endian::Big, &mut batcher.elements.bytes);
            batcher.pause()
        };
        if let Some(bytes) = whole {
            let mut image = zeroed(bytes)?;
            reader.next_frame(&mut image).map_err(damaged)?;
            image.chunks(row_bytes).try_for_each(&mut take)?;
        } else {
            while let Some(row) = reader.next_row().map_err(damaged)? {
                take(row.data())?;
            }
        }
        batcher.flush()
    });
    Ok(Item::Dataset(Incoming { attributes: palette.into_iter().chain(transparency).collect(), ..incoming }))
}
