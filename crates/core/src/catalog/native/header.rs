//! An object's header: a list of *messages*, in one or more blocks.

use std::ops::Range;
use std::path::Path;

use super::{MAX_BLOCK, NativeReader, number, take, without_checksum};
use h5fs_base::model::{Address, Header, Kind};
use h5fs_store::protocol::calls::FileInfo;

// The types of message.
const NIL: u16 = 0x00;
pub const DATASPACE: u16 = 0x01;
pub const LINK_INFO: u16 = 0x02;
pub const DATATYPE: u16 = 0x03;
pub const OLD_FILL: u16 = 0x04;
pub const FILL: u16 = 0x05;
pub const LINK: u16 = 0x06;
pub const LAYOUT: u16 = 0x08;
const GROUP_INFO: u16 = 0x0a;
pub const FILTERS: u16 = 0x0b;
const ATTRIBUTE: u16 = 0x0c;
const COMMENT: u16 = 0x0d;
const CONTINUATION: u16 = 0x10;
pub const SYMBOL_TABLE: u16 = 0x11;
const MODIFIED: u16 = 0x12;
const ATTRIBUTE_INFO: u16 = 0x15;
const LINK_COUNT: u16 = 0x16;

/// A message's flags for being constant, and for never being shared. Any other flag changes how it is read.
const HARMLESS_FLAGS: u64 = 0x01 | 0x04;
/// Holds most headers whole.
const FIRST_READ: u64 = 512;
const MAX_BLOCKS: usize = 32;

#[derive(Clone, Copy)]
enum Version {
    /// With the count of its messages.
    One(usize),
    /// With whether each message has a creation order.
    Two(bool),
}

impl Version {
    fn is_one(self) -> bool {
        matches!(self, Self::One(_))
    }
}

pub struct Messages {
    /// The messages of all blocks, one after another.
    bytes: Vec<u8>,
    list: Vec<(u16, Range<usize>)>,
    /// Of all messages, also those that `list` leaves out.
    count: usize,
    links: u32,
}

impl Messages {
    pub fn all(&self, wanted: u16) -> impl Iterator<Item = &[u8]> {
        self.list.iter().filter(move |(kind, _)| *kind == wanted).map(|(_, range)| &self.bytes[range.clone()])
    }

    pub fn has(&self, kind: u16) -> bool {
        self.all(kind).next().is_some()
    }

    /// The message of this type, if there is exactly one.
    pub fn only(&self, kind: u16) -> Option<&[u8]> {
        let mut all = self.all(kind);
        all.next().filter(|_| all.next().is_none())
    }

    /// Whether the object is a group or a dataset. `None` for a named datatype, as a damaged dataset looks like one.
    pub fn kind(&self) -> Option<Kind> {
        match self.has(SYMBOL_TABLE) || self.has(LINK_INFO) {
            true => Some(Kind::Group),
            false => (self.has(DATATYPE) && self.has(DATASPACE)).then_some(Kind::Dataset),
        }
    }

    /// Adds the messages of one block, and appends to `blocks` the address and length of each continuation block.
    fn add(&mut self, block: &[u8], version: Version, blocks: &mut Vec<(u64, u64)>) -> Option<()> {
        let (type_width, spare) = match version {
            Version::One(_) => (2, 3),
            Version::Two(is_ordered) => (1, 2 * usize::from(is_ordered)),
        };
        self.bytes.extend(block);
        let mut rest = block;
        while rest.len() >= type_width + 3 + spare {
            let kind = number(&mut rest, type_width)? as u16;
            let len = number(&mut rest, 2).filter(|len| !version.is_one() || len % 8 == 0)?;
            number(&mut rest, 1).filter(|flags| flags & !HARMLESS_FLAGS == 0)?;
            take(&mut rest, spare as u64)?;
            self.count += 1;
            let start = self.bytes.len() - rest.len();
            let mut body = take(&mut rest, len)?;
            match (kind, body) {
                (CONTINUATION, _) => blocks.push((number(&mut body, 8)?, number(&mut body, 8)?)),
                (LINK_COUNT, &[0, a, b, c, d]) if !version.is_one() => {
                    self.links = u32::from_le_bytes([a, b, c, d]);
                }
                (MODIFIED, [1, _, _, _, _, _, _, _]) => {}
                (NIL | GROUP_INFO | ATTRIBUTE | ATTRIBUTE_INFO, _) => {}
                (DATASPACE..=LINK | LAYOUT | FILTERS | COMMENT | SYMBOL_TABLE, _) => {
                    self.list.push((kind, start..start + body.len()));
                }
                _ => return None,
            }
        }
        // Only version 2 may leave a gap that is too short for a message.
        (rest.is_empty() || !version.is_one()).then_some(())
    }
}

impl NativeReader {
    /// What a worker would say after opening the file.
    pub fn opened(&self, path: &Path) -> Option<FileInfo> {
        Some(FileInfo {
            path: path.into(),
            first: self.vfd.identity(),
            newest: self.vfd.source().version(),
            is_set: false,
            // A cache image is named in the superblock's extension, and `new` refuses files that have one.
            has_cache_image: false,
            root: Ok(self.header(self.root).filter(|root| root.kind == Kind::Group)?),
        })
    }

    pub fn header(&self, address: Address) -> Option<Header> {
        let messages = self.messages(address)?;
        let (kind, links) = (messages.kind()?, messages.links);
        Some(Header { address, kind, links, has_comment: messages.has(COMMENT) })
    }

    pub(super) fn messages(&self, Address(address): Address) -> Option<Messages> {
        let mut first = self.read(address, FIRST_READ.min(self.end.checked_sub(address)?))?;
        let mut rest = &first[..];
        let (version, links, len) = read_prefix(&mut rest).filter(|prefix| prefix.2 <= MAX_BLOCK)?;
        let start = first.len() - rest.len();
        let end = start + len as usize + if version.is_one() { 0 } else { 4 };
        if end > first.len() {
            first = self.read(address, end as u64)?;
        }
        let block = if version.is_one() { &first[..end] } else { without_checksum(&first[..end])? };
        let mut messages = Messages { bytes: Vec::new(), list: Vec::with_capacity(8), count: 0, links };
        let mut blocks = Vec::new();
        messages.add(&block[start..], version, &mut blocks)?;
        for done in 0..MAX_BLOCKS {
            let Some(&(address, len)) = blocks.get(done) else {
                // Version 1 has no checksum, so its count is the only sign that a message's length is wrong.
                let is_miscounted = matches!(version, Version::One(count) if count != messages.count);
                return (!is_miscounted).then_some(messages);
            };
            let block = self.read(address, len).filter(|block| !block.is_empty())?;
            let block = match version {
                Version::One(_) => &block,
                Version::Two(_) => without_checksum(&block)?.strip_prefix(b"OCHK")?,
            };
            messages.add(block, version, &mut blocks)?;
        }
        None
    }
}

/// Takes off what comes before the first message. Returns the object's count of links, and the length of the
/// first block's messages.
fn read_prefix(bytes: &mut &[u8]) -> Option<(Version, u32, u64)> {
    const WIDTH_OF_LEN: u8 = 0x03;
    const IS_ORDERED: u8 = 0x04;
    const HAS_ATTRIBUTE_LIMITS: u8 = 0x10;
    const HAS_TIMES: u8 = 0x20;
    match *take(bytes, 4)? {
        [1, _, low, high] if [low, high] != [0, 0] => {
            let (links, len) = (number(bytes, 4)? as u32, number(bytes, 4)?);
            take(bytes, 4).map(|_| (Version::One(u16::from_le_bytes([low, high]).into()), links, len))
        }
        [b'O', b'H', b'D', b'R'] => {
            let [2, flags @ ..0x40] = *take(bytes, 2)? else { return None };
            let skipped = |flag, len| if flags & flag == 0 { 0 } else { len };
            take(bytes, skipped(HAS_TIMES, 16) + skipped(HAS_ATTRIBUTE_LIMITS, 4))?;
            Some((Version::Two(flags & IS_ORDERED != 0), 1, number(bytes, 1 << (flags & WIDTH_OF_LEN))?))
        }
        _ => None,
    }
}
