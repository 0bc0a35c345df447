//! Files that are written into `.import/`, as h5py then finds them.

use crate::fixture::{Fixture, H5PY, assert_fails};
use crate::volume::Access;
use h5fs_base::error::ErrorKind::{AlreadyExists, InvalidInput, Refused};
use h5fs_base::error::Result;

fn new_file(script: &str) -> Fixture {
    Fixture::new(H5PY, Access::Write, script)
}

/// Copies a file that the fixture's script has saved.
fn copy(file: &Fixture, name: &str, import_dir: &str) -> Result<()> {
    file.write(&format!("{import_dir}/{name}"), std::fs::read(file.beside(name)).unwrap())
}

fn check_text(name: &str, text: &str, checks: &str) {
    let file = new_file("");
    file.write(&format!(".import/{name}"), text).unwrap();
    file.check(checks);
}

#[test]
fn each_column_of_a_table_gets_its_own_type() {
    check_text(
        "t.csv",
        "n,x,who\n1,0.5,\"a,b\"\n2,3,c\n",
        "assert [file['t'].dtype[name].kind for name in ['n', 'x']] == ['i', 'f']
        assert file['t'][:].tolist() == [(1, 0.5, b'a,b'), (2, 3, b'c')]",
    );
}

#[test]
fn numbers_without_a_header_are_an_array() {
    check_text("a.tsv", "1\t2\n3\t4\n", "assert file['a'][:].tolist() == [[1, 2], [3, 4]]");
}

#[test]
fn a_missing_integer_makes_its_column_floats() {
    check_text("t.csv", "n,m\n1,2\n,3\n", "np.testing.assert_equal(file['t']['n'], [1, np.nan])");
}

#[test]
fn json_lines_are_matched_by_key() {
    let lines = "{\"a\":1,\"b\":true}\n{\"b\":false,\"a\":2}\n";
    check_text("t.jsonl", lines, "assert file['t'][:].tolist() == [(1, True), (2, False)]");
}

#[test]
fn parquet_columns_keep_their_types() {
    let file =
        new_file("pq.write_table(pa.table({'n': np.int16([1, -2]), 'x': np.float32([0, 1])}), 't.parquet')");
    copy(&file, "t.parquet", ".import").unwrap();
    file.check("assert file['t'].dtype == [('n', 'i2'), ('x', 'f4')] and file['t']['n'].tolist() == [1, -2]");
}

#[test]
fn an_npz_is_a_group_and_fortran_order_is_undone() {
    let file = new_file("np.savez_compressed('g.npz', a=np.asfortranarray([[1, 2], [3, 4]]), b=2.5)");
    copy(&file, "g.npz", ".import").unwrap();
    file.check("assert (file['g/a'][:].tolist(), file['g/b'][()]) == ([[1, 2], [3, 4]], 2.5)");
}

#[test]
fn a_file_that_is_cut_off_leaves_nothing() {
    let file = new_file("np.save('a.npy', np.arange(100)); os.truncate('a.npy', 500)");
    assert_fails(copy(&file, "a.npy", ".import"), InvalidInput, "a.npy");
    file.check("assert list(file) == []");
}

#[test]
fn a_name_that_is_taken_is_refused() {
    let file = new_file("file['t'] = 1");
    assert_fails(file.write(".import/t.csv", "n\n2\n"), AlreadyExists, ".import.replace/");
    file.check("assert file['t'][()] == 1");
}

#[test]
fn appending_longer_strings_widens_their_column() {
    let file = new_file(
        "file.create_dataset('t', data=np.array([(1, 'a')], [('n', 'i1'), ('s', 'S1')]), maxshape=(None,))",
    );
    file.write(".import.append/t.csv", "n,s\n2,longer\n").unwrap();
    file.check(
        "assert file['t'].dtype['n'] == 'i1' and file['t'][:].tolist() == [(1, b'a'), (2, b'longer')]",
    );
}

#[test]
fn rows_that_do_not_fit_the_type_are_not_appended() {
    let file = new_file("file.create_dataset('t', data=np.array([(1,)], [('n', 'i1')]), maxshape=(None,))");
    assert_fails(file.write(".import.append/t.csv", "n\n2\n300\n"), InvalidInput, "300");
    file.check("assert file['t'][:].tolist() == [(1,)]");
}

#[test]
fn a_replaced_dataset_keeps_its_attributes() {
    let file = new_file("file['a'] = [1]; file['a'].attrs['units'] = 'm'; np.save('a.npy', [0.5, 1.5])");
    copy(&file, "a.npy", ".import.replace").unwrap();
    file.check("assert (file['a'][:].tolist(), file['a'].attrs['units']) == ([0.5, 1.5], 'm')");
}

#[test]
fn replacing_a_group_detaches_its_scales_and_spares_what_has_other_names() {
    let file = new_file(
        "for name in ['x', 'g/a', 'g/deep/v', 'shared/kept']: file[name] = [1, 2]
        for name in ['x', 'g/a']: file[name].make_scale(); file['g/deep/v'].dims[0].attach_scale(file[name])
        file['g/shared'], file['g/deep/up'] = file['shared'], file['/']
        np.savez('g.npz', new=[3])",
    );
    copy(&file, "g.npz", ".import.replace").unwrap();
    file.check(
        "assert (list(file['g']), list(file['shared'])) == (['new'], ['kept'])
        assert len(file['x'].attrs.get('REFERENCE_LIST', [])) == 0",
    );
}

#[test]
fn a_group_is_not_replaced_while_a_reference_leads_into_it() {
    let file = new_file(
        "file['g/a'], file['g/b'] = 1, 2
        file.attrs['best'] = file['g/b'].ref
        np.savez('g.npz', new=[3])",
    );
    assert_fails(copy(&file, "g.npz", ".import.replace"), Refused, "a reference leads to b");
    file.check("assert list(file['g']) == ['a', 'b']");
}
