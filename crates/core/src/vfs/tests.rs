//! The file system without a mount.

use std::path::Path;

use super::*;
use h5fs_base::error::ErrorKind;
use h5fs_testing::python;

const SAMPLE: &str = "import sys, h5py, numpy as np
with h5py.File(sys.argv[1], 'w') as file:
    file.create_dataset('group/numbers', data=np.arange(6, dtype='>i2').reshape(3, 2), chunks=(2, 2), maxshape=(None, 2), compression='gzip')
    file['group/numbers'].attrs['unit'] = 'm'
    file['group/up'] = file['/']
    file['same'] = file['group/numbers']
    file['soft'] = h5py.SoftLink('/group/numbers')
    file['words'] = ['a', 'b\\nc']";

const BY: Creation = Creation { thread: 0, mode: 0o777, umask: 0o022 };
const WRITE: OpenRequest =
    OpenRequest { read: true, write: true, append: false, truncate: false, exclusive: false, thread: 0 };

fn open_sample(access: Access, list: &[&str]) -> (tempfile::TempDir, Vfs) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("sample.h5");
    python(SAMPLE, &[path.as_os_str()]);
    let list = list.iter().map(|word| tree::ListedForm::parse(word).unwrap()).collect();
    let options =
        Options { path, access, open: OpenOptions { list, ..Default::default() }, ..Default::default() };
    let runtime = Runtime::new(crate::runtime::Settings { cache: 1 << 20, threads: 2, ..Default::default() });
    (folder, Vfs::new(options, &runtime).unwrap())
}

fn find(vfs: &Vfs, path: &str) -> Result<Inode> {
    path.split('/').try_fold(Inode::ROOT, |at, name| Ok(vfs.lookup(at, name.as_bytes(), 0)?.inode))
}

fn contents(vfs: &Vfs, path: &str) -> Vec<u8> {
    let handle = vfs.open(find(vfs, path).unwrap(), OpenRequest::default()).unwrap().handle;
    let bytes = vfs.read(handle, 0, 1 << 20, true).unwrap().iter().flat_map(|piece| piece.to_vec()).collect();
    vfs.release(handle);
    bytes
}

fn shorts(values: &[i16]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_ne_bytes()).collect()
}

fn by_h5py(folder: &Path, expression: &str) -> String {
    let script = format!("import sys, h5py\nfile = h5py.File(sys.argv[1])\nprint({expression})");
    python(&script, &[folder.join("sample.h5").as_os_str()]).trim().to_owned()
}

#[test]
fn objects_links_and_attributes_are_mapped() {
    let (_folder, vfs) = open_sample(Access::Read, &["raw"]);
    let numbers = find(&vfs, "group/numbers").unwrap();
    assert_eq!(contents(&vfs, "group/numbers"), shorts(&[0, 1, 2, 3, 4, 5]));
    assert_eq!(contents(&vfs, "soft@1:,1.json"), b"[3,5]\n");
    assert_eq!(contents(&vfs, "words"), b"a\nb\\nc\n");
    assert_eq!((find(&vfs, "same").unwrap(), vfs.stat(numbers).unwrap().measures.links), (numbers, 2));
    assert_eq!(vfs.readlink(find(&vfs, "soft").unwrap()).unwrap(), b"group/numbers");
    assert_eq!(vfs.readlink(find(&vfs, "group/up").unwrap()).unwrap(), b"..");
    assert_eq!(vfs.get_xattr(numbers, b"user.unit", 0).unwrap(), b"m");
    assert_eq!(vfs.get_xattr(numbers, b"user.h5fs.maxshape", 0).unwrap(), b"[null,2]");
    assert_eq!(vfs.open(numbers, WRITE).unwrap_err().kind(), ErrorKind::ReadOnly);
}

#[test]
fn a_listing_resumes_after_any_entry_and_counts_only_those_taken() {
    let (_folder, vfs) = open_sample(Access::Read, &["npy", "info"]);
    let (handle, mut taken, mut offset) = (vfs.open_directory(Inode::ROOT).unwrap(), Vec::new(), 0);
    loop {
        let (before, from) = (taken.len(), offset);
        let one_at_a_time = |entry: directory::Dirent| {
            let room = taken.len() == before;
            if room {
                taken.push((String::from_utf8(entry.name.to_vec()).unwrap(), entry.stat.inode));
                offset = entry.next;
            }
            room
        };
        vfs.read_directory(handle, from, true, one_at_a_time).unwrap();
        if taken.len() == before {
            break;
        }
    }
    let names: Vec<&str> = taken.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(names, [".", "..", "group", "same.npy", "same.info", "soft", "words.npy", "words.info"]);
    taken[2..].iter().for_each(|&(_, inode)| vfs.forget(inode, 1));
    assert_eq!(vfs.nodes.lock().count(), 1);
}

#[test]
fn an_inode_keeps_its_number_after_being_forgotten() {
    let (_folder, vfs) = open_sample(Access::Read, &["raw"]);
    let first = find(&vfs, "words@0").unwrap();
    vfs.forget(first, 1);
    assert_eq!(vfs.stat(first).unwrap_err().kind(), ErrorKind::Stale);
    assert_eq!(find(&vfs, "words@0").unwrap(), first);
}

#[test]
fn writes_that_split_elements_and_rows_reach_the_file() {
    let (folder, vfs) = open_sample(Access::Write, &["raw"]);
    let handle = vfs.open(find(&vfs, "same").unwrap(), WRITE).unwrap().handle;
    for (offset, byte) in (8..).zip(shorts(&[-1, 300, 7, 8])) {
        vfs.write(handle, offset, &[byte], WriteOrigin::default()).unwrap();
    }
    vfs.flush(handle, 0).unwrap();
    assert_eq!(contents(&vfs, "group/numbers@2:"), shorts(&[-1, 300, 7, 8]));
    vfs.close().unwrap();
    assert_eq!(by_h5py(folder.path(), "file['same'][...].tolist()"), "[[0, 1], [2, 3], [-1, 300], [7, 8]]");
}

#[test]
fn a_short_replacement_fails_at_close_and_changes_nothing() {
    let (folder, vfs) = open_sample(Access::Write, &["raw"]);
    let before = std::fs::read(folder.path().join("sample.h5")).unwrap();
    let inode = find(&vfs, "same").unwrap();
    let handle = vfs.open(inode, WRITE).unwrap().handle;
    vfs.truncate(inode, Some(handle), 0).unwrap();
    vfs.flush(handle, 0).unwrap();
    vfs.write(handle, 0, &shorts(&[9, 9]), WriteOrigin::default()).unwrap();
    assert_eq!(
        vfs.flush(handle, 0).unwrap_err().to_string(),
        "the new content is short: it has 4 of 12 bytes"
    );
    vfs.release(handle);
    assert_eq!(contents(&vfs, "same"), shorts(&[0, 1, 2, 3, 4, 5]));
    assert!(vfs.close().is_err());
    assert!(std::fs::read(folder.path().join("sample.h5")).unwrap() == before);
}

#[test]
fn a_change_that_fails_halfway_is_rolled_back_and_earlier_ones_stay() {
    let (folder, vfs) = open_sample(Access::Write, &["raw"]);
    vfs.make_directory(Inode::ROOT, b"kept", BY).unwrap();
    let volume = vfs.volumes.in_use().remove(0);
    let transaction = volume.begin("/words".into()).unwrap();
    transaction.unlink(transaction.root().unwrap().object.id, b"words").unwrap();
    transaction.main().flush().unwrap();
    drop(transaction);
    assert_eq!(contents(&vfs, "words"), b"a\nb\\nc\n");
    vfs.make_directory(Inode::ROOT, b"later", BY).unwrap();
    vfs.close().unwrap();
    assert_eq!(by_h5py(folder.path(), "*file"), "group kept later same soft words");
}

#[test]
fn any_name_is_a_file_with_its_stated_size_or_does_not_exist() {
    let (_folder, vfs) = open_sample(Access::Read, &["raw"]);
    let pieces = [
        "@",
        "@",
        ":",
        ",",
        "...",
        "1",
        "-1",
        "0",
        "99999999999999999999",
        ".npy",
        ".csv",
        ".png",
        ".tiff",
        ".info",
        "~",
        ".",
    ];
    let (mut random, mut found) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..5000 {
        let ending: String = (0..random.usize(1..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let name = ["same", "words", "group"][random.usize(..3)].to_owned() + &ending;
        match vfs.lookup(Inode::ROOT, name.as_bytes(), 0) {
            Ok(stat) => {
                assert_eq!(
                    contents(&vfs, &name).len() as u64,
                    vfs.stat(stat.inode).unwrap().measures.size,
                    "{name}"
                );
                found += 1;
            }
            Err(error) => assert!(error.is_absent(), "{name}"),
        }
    }
    assert!(found > 100);
}
