//! After a change, the software that made a file still reads it rightly.

use crate::fixture::{Fixture, H5PY, NETCDF, PYTABLES, assert_fails};
use crate::volume::Access;
use h5fs_base::error::ErrorKind::{InvalidInput, Refused};

/// `used` has the scale `x`, and `free` has none.
fn scales() -> Fixture {
    let script = "for name in ['x', 'used', 'free']: file[name] = np.arange(3)
        file['x'].make_scale('x')
        file['used'].dims[0].attach_scale(file['x'])";
    Fixture::new(H5PY, Access::Write, script)
}

/// `g/v` has the dimensions `x` of the root and `y` of its own group.
fn netcdf() -> Fixture {
    let script = "file.createDimension('x', 2)
        file.createVariable('x', 'f8', 'x')[:] = [10, 20]
        file.createGroup('other')
        file.createGroup('g').createDimension('y', 3)
        file['g'].createVariable('v', 'i2', ('x', 'y'))[:] = [[1, 2, 3], [4, 5, 6]]";
    Fixture::new(NETCDF, Access::Write, script)
}

/// The table `t` has an index on its column `n`.
fn pytables() -> Fixture {
    let script = "table = file.create_table('/', 't', np.array([(1,), (2,)], [('n', 'i4')]))
        table.cols.n.create_index()
        file.create_hard_link(file.create_group('/', 'g'), 'same', table)";
    Fixture::new(PYTABLES, Access::Write, script)
}

#[test]
fn attaching_a_scale_updates_both_sides() {
    let file = scales();
    file.set_attribute("free", "DIMENSION_LIST", r#"[["/x"]]"#).unwrap();
    file.check("assert h5py.h5ds.is_attached(file['free'].id, file['x'].id, 0)");
}

#[test]
fn only_a_scale_can_be_attached() {
    let outcome = scales().set_attribute("free", "DIMENSION_LIST", r#"[["/used"]]"#);
    assert_fails(outcome, InvalidInput, "/used is not a dimension scale");
}

#[test]
fn a_scale_can_be_removed_only_after_its_users() {
    let file = scales();
    assert_fails(file.remove("x"), Refused, "a variable is attached");
    file.remove("used").unwrap();
    file.remove("x").unwrap();
    file.check("assert list(file) == ['free']");
}

#[test]
fn detaching_a_scale_takes_the_dataset_off_its_list() {
    let file = scales();
    assert_fails(file.set_attribute("x", "REFERENCE_LIST", "[]"), Refused, "libhdf5 relies on it");
    file.remove_attribute("used", "DIMENSION_LIST").unwrap();
    file.check("assert len(file['x'].attrs.get('REFERENCE_LIST', [])) == 0");
}

#[test]
fn a_renamed_dimension_keeps_its_variables() {
    let file = netcdf();
    file.rename("x", "lon").unwrap();
    file.check("assert file['g/v'].dimensions == ('lon', 'y')");
}

#[test]
fn a_variable_and_its_dimensions_cannot_be_parted() {
    let file = netcdf();
    assert_fails(file.rename("g/v", "other/v"), Refused, "in the group of its dimensions");
    assert_fails(file.rename("x", "other/x"), Refused, "in the group of its dimensions");
    file.rename("g", "other/g").unwrap();
    file.check("assert file['other/g/v'].dimensions == ('x', 'y')");
}

#[test]
fn new_attributes_get_the_types_that_netcdf_expects() {
    let file = netcdf();
    for (name, value) in [("valid_max", "5"), ("scale_factor", "2"), ("units", "1")] {
        file.set_attribute("g/v", name, value).unwrap();
    }
    file.check(
        "v = file['g/v']
        assert (v.valid_max.dtype, v.scale_factor.dtype, v.units) == ('i2', 'f8', '1')",
    );
}

#[test]
fn a_fill_value_must_fit_its_variable() {
    assert_fails(netcdf().set_attribute("g/v", "_FillValue", "70000"), InvalidInput, "the variable's type");
}

#[test]
fn a_new_dimension_gets_a_number_that_no_group_uses() {
    let file = netcdf();
    file.write("other/z.npy", file.read("x.npy").unwrap()).unwrap();
    file.set_attribute("other/z", "CLASS", "DIMENSION_SCALE").unwrap();
    assert_eq!(file.read("other/z.attrs/_Netcdf4Dimid").unwrap(), b"2");
    file.check("assert (file['other/z'].dimensions, file['g/v'].shape) == (('z',), (2, 3))");
}

#[test]
fn added_rows_are_counted_and_found_by_queries() {
    let file = pytables();
    file.write("t.csv", "n\n1\n2\n7\n").unwrap();
    assert_eq!(file.read("t.attrs/NROWS").unwrap(), b"3");
    file.check("assert file.root.t.get_where_list('n == 7').tolist() == [2]");
}

#[test]
fn a_write_under_another_name_makes_the_index_dirty() {
    let file = pytables();
    file.write("g/same.csv", "n\n5\n6\n").unwrap();
    file.check("assert file.root.t.cols.n.index.dirty");
}

#[test]
fn a_renamed_table_takes_its_index_along() {
    let file = pytables();
    file.rename("t", "g/moved").unwrap();
    file.check("assert not file.root.g.moved.cols.n.index.dirty");
}

#[test]
fn what_pytables_relies_on_cannot_be_changed() {
    let file = pytables();
    assert_fails(file.set_attribute("t", "NROWS", "9"), Refused, "PyTables relies on it");
    assert_fails(file.remove_attribute("t", "CLASS"), Refused, "PyTables relies on it");
    file.set_attribute("t", "TITLE", "runs").unwrap();
    file.check("assert (file.root.t.nrows, file.root.t.title) == (2, 'runs')");
}
