//! The header of a TIFF, and the tags of each page.
//!
//! The `tiff` crate opens only files whose first page it could decode itself, which volumes and others are not.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tiff::tags::Tag;

use crate::import::{Input, damaged, too_large};
use h5fs_base::error::{Error, Result};
use h5fs_base::model::Endian;

/// The most bytes in one tag's value, such as a description or a list of strips.
const MAX_VALUE: u64 = 256 << 20;

pub struct Tiff {
    pub file: Arc<File>,
    pub size: u64,
    pub order: Endian,
    /// The bytes in an offset: 4, or 8 in BigTIFF.
    pub offset_size: usize,
    /// Where the first directory is.
    pub first: u64,
}

pub struct Ifd<'a> {
    tiff: &'a Tiff,
    entries: Vec<u8>,
    /// Where the next one is, or 0.
    pub next: u64,
}

struct IfdEntry<'a> {
    /// The bytes in one value.
    size: usize,
    count: u64,
    /// The values if they fit here, and otherwise their offset.
    field: &'a [u8],
}

pub fn cut_off() -> Error {
    Error::invalid("the file is cut off")
}

impl Tiff {
    pub fn open(input: &Input) -> Result<Self> {
        let mut tiff =
            Self { file: input.file()?, size: input.size(), order: Endian::Little, offset_size: 4, first: 0 };
        (tiff.order, tiff.offset_size) = match &tiff.bytes(0, 4)?[..] {
            b"II*\0" => (Endian::Little, 4),
            b"MM\0*" => (Endian::Big, 4),
            b"II+\0" => (Endian::Little, 8),
            b"MM\0+" => (Endian::Big, 8),
            _ => return Err(Error::invalid("it does not start as a TIFF does")),
        };
        tiff.first = tiff.number(&tiff.bytes(tiff.offset_size as u64, tiff.offset_size as u64)?);
        Ok(tiff)
    }

    fn bytes(&self, offset: u64, length: u64) -> Result<Vec<u8>> {
        if offset.saturating_add(length) > self.size {
            return Err(cut_off());
        }
        if length > MAX_VALUE {
            return Err(too_large("a tag", MAX_VALUE));
        }
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    fn number(&self, bytes: &[u8]) -> u64 {
        let shift_in = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
        match self.order {
            Endian::Big => bytes.iter().fold(0, shift_in),
            Endian::Little => bytes.iter().rev().fold(0, shift_in),
        }
    }

    fn entry_size(&self) -> usize {
        4 + 2 * self.offset_size
    }

    pub fn directory(&self, offset: u64) -> Result<Ifd<'_>> {
        let count_size = if self.offset_size == 4 { 2 } else { 8 };
        let length = self.number(&self.bytes(offset, count_size)?).saturating_mul(self.entry_size() as u64);
        let mut entries = self.bytes(offset + count_size, length.saturating_add(self.offset_size as u64))?;
        let next = self.number(&entries.split_off(length as usize));
        Ok(Ifd { tiff: self, entries, next })
    }
}

impl Ifd<'_> {
    fn entries(&self, tag: Tag) -> impl Iterator<Item = IfdEntry<'_>> {
        let tiff = self.tiff;
        let entries = self.entries.chunks_exact(tiff.entry_size());
        entries.filter(move |entry| tiff.number(&entry[..2]) == u64::from(tag.to_u16())).map(|entry| {
            let size = match tiff.number(&entry[2..4]) {
                3 | 8 => 2,
                4 | 9 | 11 | 13 => 4,
                5 | 10 | 12 | 16..=18 => 8,
                _ => 1,
            };
            let (count, field) = entry[4..].split_at(tiff.offset_size);
            IfdEntry { size, count: tiff.number(count), field }
        })
    }

    fn entry(&self, tag: Tag) -> Option<IfdEntry<'_>> {
        self.entries(tag).next()
    }

    /// How many values a tag has, which is 0 if it is absent.
    pub fn count(&self, tag: Tag) -> u64 {
        self.entry(tag).map_or(0, |entry| entry.count)
    }

    fn values(&self, entry: &IfdEntry, length: u64) -> Result<Vec<u8>> {
        match entry.field.get(..length as usize) {
            Some(values) => Ok(values.to_vec()),
            None => self.tiff.bytes(self.tiff.number(entry.field), length),
        }
    }

    /// A tag's values as `count` unsigned integers of `size` bytes, whatever type it claims to have.
    pub fn numbers_as(&self, tag: Tag, count: u64, size: usize) -> Result<Vec<u64>> {
        let Some(entry) = self.entry(tag) else { return Ok(Vec::new()) };
        let bytes = self.values(&entry, count.saturating_mul(size as u64))?;
        Ok(bytes.chunks_exact(size).map(|value| self.tiff.number(value)).collect())
    }

    pub fn numbers(&self, tag: Tag) -> Result<Vec<u64>> {
        self.entry(tag).map_or(Ok(Vec::new()), |entry| self.numbers_as(tag, entry.count, entry.size))
    }

    /// A tag that has one value, or the same for each colour.
    pub fn number(&self, tag: Tag, default: u64) -> Result<u64> {
        match &self.numbers(tag)?[..] {
            [] => Ok(default),
            [first, rest @ ..] if rest.iter().all(|other| other == first) => Ok(*first),
            _ if matches!(tag, Tag::BitsPerSample | Tag::SampleFormat) => {
                Err(Error::invalid(format!("its colours differ in {tag:?}")))
            }
            _ => Err(damaged(format_args!("it has several values for {tag:?}"))),
        }
    }

    /// A tag's strings, one on each line. Instruments write them in UTF-8, or else in the encoding of Windows.
    fn text_of(&self, entry: &IfdEntry) -> Result<String> {
        let text = String::from_utf8(self.values(entry, entry.count)?)
            .unwrap_or_else(|error| encoding_rs::WINDOWS_1252.decode(error.as_bytes()).0.into_owned());
        Ok(text.trim_end_matches(['\0', ' ']).replace('\0', "\n"))
    }

    pub fn text(&self, tag: Tag) -> Result<String> {
        self.entry(tag).map_or(Ok(String::new()), |entry| self.text_of(&entry))
    }

    /// tifffile puts a description of its own after the user's.
    pub fn descriptions(&self) -> Result<Vec<String>> {
        self.entries(Tag::ImageDescription).take(2).map(|entry| self.text_of(&entry)).collect()
    }
}
