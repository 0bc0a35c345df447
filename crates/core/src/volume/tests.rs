//! Transactions and readers on a real file, under many schedules of their threads.

use shuttle::thread;

use super::*;
use crate::runtime;
use crate::sync::explore;
use h5fs_base::model::{Datatype, Elements};

const SCHEDULES: usize = 40;

fn new_volume() -> (tempfile::TempDir, Arc<Volume>) {
    let folder = tempfile::tempdir().unwrap();
    let settings =
        OpenSpec { path: folder.path().join("new.h5"), access: Access::Create, ..OpenSpec::default() };
    let runtime = Runtime::new(runtime::Settings { cache: 1 << 20, threads: 1, ..Default::default() });
    (folder, Arc::new(Volume::open(settings, &runtime).unwrap()))
}

/// Sets two attributes of the root in two steps.
fn set_both(transaction: &Transaction, value: u8) -> Result<()> {
    let root = transaction.root()?.object.id;
    [b"a", b"b"].into_iter().try_for_each(|name| {
        transaction.edit(root)?.set_attribute(name, &Datatype::BYTE, &[], &Elements::from(vec![value]))
    })
}

fn read_both(volume: &Volume) -> [Option<u8>; 2] {
    let read = |snapshot: &Snapshot| {
        let root = snapshot.root()?.object.id;
        let value =
            |name| Ok::<_, Error>(snapshot.object(root)?.attribute(name)?.map(|it| it.elements.bytes[0]));
        Ok([value(b"a")?, value(b"b")?])
    };
    volume.read(read).unwrap()
}

#[test]
fn a_reader_sees_whole_transactions_in_order_and_never_one_that_is_dropped() {
    explore(SCHEDULES, || {
        let (_folder, volume) = new_volume();
        let writing = volume.clone();
        let writer = thread::spawn(move || {
            for (value, is_finished) in [(1, true), (99, false), (2, true)] {
                let transaction = writing.begin("/".into()).unwrap();
                set_both(&transaction, value).unwrap();
                if is_finished {
                    transaction.finish().unwrap();
                }
            }
        });
        let mut last = None;
        for _ in 0..4 {
            let [a, b] = read_both(&volume);
            assert!(a == b && a != Some(99) && a >= last, "{a:?} and {b:?} after {last:?}");
            last = a;
        }
        writer.join().unwrap();
        assert_eq!(read_both(&volume), [Some(2); 2]);
        assert_eq!(volume.close(), []);
    });
}

#[test]
fn a_dropped_transaction_takes_nothing_from_other_writers_or_from_a_commit() {
    explore(SCHEDULES, || {
        let (_folder, volume) = new_volume();
        let make = |name: &'static [u8], is_finished: bool| {
            let volume = volume.clone();
            thread::spawn(move || {
                let transaction = volume.begin("/".into()).unwrap();
                transaction.create_group(transaction.root().unwrap().object.id, name).unwrap();
                if is_finished {
                    transaction.finish().unwrap();
                }
            })
        };
        let writers = [make(b"kept", true), make(b"dropped", false), make(b"too", true)];
        volume.commit().unwrap();
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        assert_eq!(volume.close(), []);
        let settings = OpenSpec { path: volume.path().to_owned(), ..OpenSpec::default() };
        let stored = Snapshot::open(&settings, &volume.runtime).unwrap();
        let links = stored.links(stored.root().unwrap().object.id).unwrap();
        let mut names: Vec<_> = links.into_iter().map(|link| link.name).collect();
        names.sort();
        assert_eq!(names, [&b"kept"[..], b"too"]);
    });
}
