//! The links of a small group. They are messages, in its header or [elsewhere](super::dense), or else entries of a
//! *symbol table* of the oldest format.

use std::ffi::CStr;

use super::header::{LINK, LINK_INFO, Messages, SYMBOL_TABLE};
use super::{NOWHERE, NativeReader, entries_of_only_node, number, take};
use h5fs_base::model::{Address, LinkTarget};
use h5fs_store::protocol::PackedLinks;

/// With the default sizes: the most leaves of a B-tree's node, and the most links in a leaf.
const MAX_LEAVES: u64 = 32;
const MAX_IN_A_LEAF: u64 = 8;
const ENTRY_LEN: u64 = 40;

impl NativeReader {
    /// The group's links, in the order in which libhdf5 gives them.
    pub fn listing(&self, group: Address) -> Option<PackedLinks> {
        let messages = self.messages(group)?;
        let mut listing = PackedLinks::new(group);
        match messages.has(LINK_INFO) {
            true => self.read_link_messages(&messages, &mut listing)?,
            false => self.read_symbol_table(messages.only(SYMBOL_TABLE)?, &mut listing)?,
        }
        let is_sound = |at: usize| {
            let name = listing.name(at);
            let is_one_name = !matches!(name, b"" | b".") && memchr::memchr2(0, b'/', name).is_none();
            is_one_name && listing.position(name) == Some(at)
        };
        (0..listing.len()).all(is_sound).then_some(listing)
    }

    fn read_link_messages(&self, messages: &Messages, listing: &mut PackedLinks) -> Option<()> {
        const HAS_HIGHEST_ORDER: u8 = 0x01;
        let mut info = messages.only(LINK_INFO)?;
        let [0, flags @ ..4] = *take(&mut info, 2)? else { return None };
        take(&mut info, if flags & HAS_HIGHEST_ORDER == 0 { 0 } else { 8 })?;
        let add = |message: &[u8]| read_link(message).map(|(name, target)| listing.push(name, target));
        match number(&mut info, 8)? {
            NOWHERE => messages.all(LINK).try_for_each(add),
            heap => self.for_each_dense_link(heap, number(&mut info, 8)?, add),
        }
    }

    fn read_symbol_table(&self, mut message: &[u8], listing: &mut PackedLinks) -> Option<()> {
        let tree = self.read(number(&mut message, 8)?, 24 + 8 + 16 * MAX_LEAVES)?;
        let mut tree = &tree[..];
        let leaves = entries_of_only_node(&mut tree, 0).filter(|&count| count <= MAX_LEAVES)?;
        let heap = self.read_heap(number(&mut message, 8)?)?;
        let text_at =
            |offset: u64| Some(CStr::from_bytes_until_nul(heap.get(offset as usize..)?).ok()?.to_bytes());
        // The names must ascend, and lie between the keys around their leaf, or libhdf5 would not find them.
        let mut previous = text_at(number(&mut tree, 8)?)?;
        for _ in 0..leaves {
            let leaf = self.read(number(&mut tree, 8)?, 8 + ENTRY_LEN * MAX_IN_A_LEAF)?;
            let mut leaf = leaf.strip_prefix(b"SNOD\x01\0")?;
            for _ in 0..number(&mut leaf, 2)? {
                let mut entry = take(&mut leaf, ENTRY_LEN)?;
                let name = text_at(number(&mut entry, 8)?).filter(|name| *name > previous)?;
                let object = Address(number(&mut entry, 8)?);
                // The entry's type, with four reserved bytes.
                let target = match number(&mut entry, 8)? {
                    0 | 1 => LinkTarget::Hard(object),
                    2 => LinkTarget::Soft(
                        text_at(number(&mut entry, 4)?).filter(|it| !it.is_empty())?.to_vec(),
                    ),
                    _ => return None,
                };
                listing.push(name, target);
                previous = name;
            }
            text_at(number(&mut tree, 8)?).filter(|key| *key == previous)?;
        }
        Some(())
    }

    /// The bytes of a *local heap*, which holds a symbol table's names.
    fn read_heap(&self, address: u64) -> Option<Vec<u8>> {
        const END_OF_LIST: u64 = 1;
        let prefix = self.read(address, 32)?;
        let mut prefix = prefix.strip_prefix(b"HEAP\0\0\0\0")?;
        let len = number(&mut prefix, 8)?;
        let mut free = number(&mut prefix, 8)?;
        let heap = self.read(number(&mut prefix, 8)?, len)?;
        // The heap has no checksum. Its list of free blocks is what shows libhdf5 a wrong address or length.
        for _ in 0..=len / 16 {
            if free == END_OF_LIST {
                return Some(heap);
            }
            let block = &mut heap.get(free as usize..)?;
            let next = number(block, 8).filter(|&next| next != 0)?;
            number(block, 8).filter(|&size| size <= len - free)?;
            free = next;
        }
        None
    }
}

fn read_link(mut message: &[u8]) -> Option<(&[u8], LinkTarget)> {
    const WIDTH_OF_LEN: u8 = 0x03;
    const HAS_ORDER: u8 = 0x04;
    const HAS_TYPE: u8 = 0x08;
    const HAS_CHARACTER_SET: u8 = 0x10;
    let [1, flags @ ..0x20] = *take(&mut message, 2)? else { return None };
    let mut optional = |flag, width| if flags & flag == 0 { Some(0) } else { number(&mut message, width) };
    let kind = optional(HAS_TYPE, 1)?;
    optional(HAS_ORDER, 8)?;
    optional(HAS_CHARACTER_SET, 1).filter(|&set| set <= 1)?;
    let len = number(&mut message, 1 << (flags & WIDTH_OF_LEN))?;
    let name = take(&mut message, len)?;
    let target = match kind {
        0 => LinkTarget::Hard(Address(number(&mut message, 8)?)),
        1 => {
            let len = number(&mut message, 2).filter(|&len| len > 0)?;
            LinkTarget::Soft(take(&mut message, len).filter(|path| !path.contains(&0))?.to_vec())
        }
        _ => return None,
    };
    Some((name, target))
}
