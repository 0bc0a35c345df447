//! `.npz`: a sparse matrix as `scipy.sparse.save_npz` writes it, which is a ZIP archive of five `.npy` files.
//!
//! Nothing is compressed, so the members are read on demand. One pass finds their checksums.

use std::collections::BTreeMap;
use std::sync::Arc;

use crc32fast::Hasher;

use super::{Format, npy, sparse_form};
use crate::array::InMemory;
use crate::view::content::Joined;
use crate::view::text::Scan;
use crate::view::{Content, Shared, ViewContext};
use h5fs_base::error::Result;
use h5fs_base::model::{ByteOrder, Class, Datatype, Endian, Padding};
use h5fs_base::sync::Mutex;

/// From this value on, sizes and offsets need ZIP64, as some readers treat the 32-bit fields as signed.
const LARGE: u64 = 1 << 31;
/// The versions of ZIP that a reader needs.
const PLAIN_VERSION: u16 = 20;
const ZIP64_VERSION: u16 = 45;
/// 1980-01-01, the first date that ZIP has.
const DATE: u16 = 1 << 5 | 1;

pub fn render(array: Shared, context: &ViewContext) -> Result<Arc<dyn Content>> {
    let sparse = sparse_form(&*array)?;
    let held = |size, class, shape: &[u64], bytes: &[u8]| {
        InMemory::shared(Datatype { size, class }, shape, bytes.to_vec().into())
    };
    let form = if sparse.is_by_rows { b"csr" } else { b"csc" };
    let integer = Class::Integer { signed: true, stored: Endian::HOST };
    let arrays = [
        ("indices.npy", sparse.indices),
        ("indptr.npy", sparse.starts),
        ("format.npy", held(form.len(), Class::Text { stored: Padding::Nuls }, &[], form)),
        ("shape.npy", held(size_of::<u64>(), integer, &[2], bytemuck::cast_slice(array.shape()))),
        ("data.npy", sparse.values),
    ];
    // SciPy's sparse matrices take no other order.
    let context = ViewContext { order: ByteOrder::Native, ..context.clone() };
    let member = |(name, array): (&'static str, Shared)| {
        Ok(Member {
            name,
            checksum: checksum(&array, &context)?,
            content: Format::Npy.render(array, &context)?,
        })
    };
    Ok(Arc::new(archive(arrays.into_iter().map(member).collect::<Result<_>>()?)))
}

/// The CRC-32 of the array's `.npy`.
fn checksum(array: &Shared, context: &ViewContext) -> Result<u32> {
    let blocks = Mutex::new(BTreeMap::new());
    Scan::new(array.clone(), &context.engine).run(|block, run| {
        let mut hasher = Hasher::new();
        hasher.update(run.bytes);
        blocks.lock().insert(block, hasher);
        Ok(0)
    })?;
    let mut whole = Hasher::new();
    whole.update(&npy::header(&**array, context.order));
    blocks.into_inner().values().for_each(|block| whole.combine(block));
    Ok(whole.finalize())
}

struct Member {
    name: &'static str,
    checksum: u32,
    content: Arc<dyn Content>,
}

impl Member {
    /// The fields that the local header and the directory's entry share, and the extra field. `large` holds the
    /// numbers that ZIP64 moves there, and is empty without it.
    fn description(&self, large: &[u64]) -> (Vec<u8>, Vec<u8>) {
        let mut extra = Vec::new();
        if !large.is_empty() {
            extra.extend([1, size_of_val(large) as u16].map(u16::to_le_bytes).as_flattened());
            extra.extend(large.iter().flat_map(|number| number.to_le_bytes()));
        }
        let (version, size) = if large.is_empty() {
            (PLAIN_VERSION, self.content.size() as u32)
        } else {
            (ZIP64_VERSION, u32::MAX)
        };
        let fields = [
            // No flags, no compression, and midnight.
            [version, 0, 0, 0, DATE].map(u16::to_le_bytes).as_flattened(),
            [self.checksum, size, size].map(u32::to_le_bytes).as_flattened(),
            [self.name.len() as u16, extra.len() as u16].map(u16::to_le_bytes).as_flattened(),
        ]
        .concat();
        (fields, extra)
    }

    fn local_header(&self) -> Vec<u8> {
        let sizes = [self.content.size(); 2];
        let (fields, extra) = self.description(if sizes[0] < LARGE { &[] } else { &sizes });
        [b"PK\x03\x04", &fields[..], self.name.as_bytes(), &extra].concat()
    }

    fn directory_entry(&self, offset: u64) -> Vec<u8> {
        let numbers = [self.content.size(), self.content.size(), offset];
        let is_large = numbers.iter().any(|&number| number >= LARGE);
        let (fields, extra) = self.description(if is_large { &numbers } else { &[] });
        let offset = if is_large { u32::MAX } else { offset as u32 }.to_le_bytes();
        let no_comment_or_attributes = [0; 10];
        let made_by = ZIP64_VERSION.to_le_bytes();
        [
            b"PK\x01\x02",
            &made_by[..],
            &fields,
            &no_comment_or_attributes,
            &offset,
            self.name.as_bytes(),
            &extra,
        ]
        .concat()
    }
}

fn archive(members: Vec<Member>) -> Joined {
    let count = members.len() as u64;
    let mut parts: Vec<Arc<dyn Content>> = Vec::new();
    let mut directory = Vec::new();
    let mut at = 0;
    for member in members {
        let header = member.local_header();
        directory.extend(member.directory_entry(at));
        at += header.size() + member.content.size();
        parts.extend([Arc::new(header), member.content]);
    }
    let end = end_records(count, at, directory.size());
    parts.push(Arc::new([directory, end].concat()));
    Joined(parts)
}

/// What follows a directory of `count` entries.
fn end_records(count: u64, directory_start: u64, directory_size: u64) -> Vec<u8> {
    let mut out = Vec::new();
    if directory_start >= LARGE {
        const REST_OF_RECORD: u64 = 44;
        out.extend(b"PK\x06\x06");
        out.extend(REST_OF_RECORD.to_le_bytes());
        out.extend([ZIP64_VERSION, ZIP64_VERSION].map(u16::to_le_bytes).as_flattened());
        // The first number is two of 32 bits: this disk, and the directory's.
        out.extend([0, count, count, directory_size, directory_start].map(u64::to_le_bytes).as_flattened());
        // Where that record is: on disk 0 of 1.
        out.extend(b"PK\x06\x07\0\0\0\0");
        out.extend((directory_start + directory_size).to_le_bytes());
        out.extend(1u32.to_le_bytes());
    }
    let start = if directory_start >= LARGE { u32::MAX } else { directory_start as u32 };
    out.extend(b"PK\x05\x06");
    out.extend([0, 0, count as u16, count as u16].map(u16::to_le_bytes).as_flattened());
    out.extend([directory_size as u32, start].map(u32::to_le_bytes).as_flattened());
    let comment_length = 0u16;
    out.extend(comment_length.to_le_bytes());
    out
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;
    use crate::array::{Cursor, Piece};

    /// Content that is never read.
    struct Hole(u64);

    impl Content for Hole {
        fn size(&self) -> u64 {
            self.0
        }

        fn read(&self, _: u64, _: usize, _: &Cursor) -> Result<Vec<Piece>> {
            Ok(Vec::new())
        }
    }

    #[test]
    fn an_archive_past_4_gib_is_a_zip64() {
        let large = Member { name: "large", checksum: 0, content: Arc::new(Hole(5 << 30)) };
        let last =
            Member { name: "last", checksum: crc32fast::hash(b"hi"), content: Arc::new(b"hi".to_vec()) };
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut at = 0;
        for part in archive(vec![large, last]).0 {
            for piece in part.read(0, usize::MAX, &Cursor::default()).unwrap() {
                file.as_file().write_all_at(&piece, at).unwrap();
            }
            at += part.size();
        }
        let script = "import sys, zipfile
archive = zipfile.ZipFile(sys.argv[1])
print(archive.getinfo('large').file_size >> 30, archive.open('large').read(1)[0], archive.read('last'))";
        assert_eq!(h5fs_testing::python(script, &[file.path().as_os_str()]).trim(), "5 0 b'hi'");
    }
}
