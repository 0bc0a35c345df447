//! Pixels to draw rectangles and numbers on.

use std::ops::Range;

use super::failed;
use h5fs_base::error::Result;

/// Red, green, blue and alpha.
pub type Colour = [u8; 4];

const CHARACTERS: &str = "0123456789.-e";
const FONT: [&str; 7] = [
    " ###    #    ###   ###     #  #####   ##  #####  ###   ###                   ",
    "#   #  ##   #   # #   #   ##  #      #        # #   # #   #                  ",
    "#   #   #       #     #  # #  ####  #        #  #   # #   #              ### ",
    "#   #   #      #    ##  #  #      # ####    #    ###   ####        #### #   #",
    "#   #   #     #       # #####     # #   #  #    #   #     #             #####",
    "#   #   #    #    #   #    #  #   # #   #  #    #   #    #   ##         #    ",
    " ###   ###  #####  ###     #   ###   ###   #     ###   ##    ##          ### ",
];
/// The columns of the font from one character to the next.
const PITCH: usize = 6;
/// The side in pixels of one of the font's dots.
const DOT: usize = 2;

pub const TEXT_HEIGHT: usize = FONT.len() * DOT;

pub fn text_width(text: &str) -> usize {
    text.len() * PITCH * DOT
}

pub struct Canvas {
    width: usize,
    pixels: Vec<Colour>,
}

impl Canvas {
    /// A white canvas.
    pub fn new(width: usize, height: usize) -> Self {
        Self { width, pixels: vec![[u8::MAX; 4]; width * height] }
    }

    /// The rectangle must be inside the canvas.
    pub fn fill(&mut self, columns: Range<usize>, rows: Range<usize>, colour: Colour) {
        for row in rows {
            self.pixels[row * self.width..][columns.clone()].fill(colour);
        }
    }

    pub fn write(&mut self, left: usize, top: usize, number: &str, colour: Colour) {
        for (n, character) in number.chars().enumerate() {
            let Some(glyph) = CHARACTERS.find(character) else { continue };
            for (row, dots) in FONT.iter().enumerate() {
                for (column, _) in dots[glyph * PITCH..][..PITCH - 1].match_indices('#') {
                    let (x, y) = (left + (n * PITCH + column) * DOT, top + row * DOT);
                    self.fill(x..x + DOT, y..y + DOT, colour);
                }
            }
        }
    }

    pub fn encode(&self, comment: &str) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        let height = self.pixels.len() / self.width;
        let mut encoder = png::Encoder::new(&mut file, self.width as u32, height as u32);
        encoder.set_color(png::ColorType::Rgba);
        encoder.add_text_chunk("Comment".into(), comment.into()).map_err(failed)?;
        let mut writer = encoder.write_header().map_err(failed)?;
        writer.write_image_data(self.pixels.as_flattened()).map_err(failed)?;
        writer.finish().map_err(failed)?;
        Ok(file)
    }
}
