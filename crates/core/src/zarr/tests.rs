//! zarr-python reads a copy of `.zarr`, and finds what the file's own library finds in the file.

use std::fs;

use crate::fixture::{Fixture, H5PY, Library, NETCDF};
use crate::vfs::FileKind;
use crate::volume::Access;

fn copy(file: &Fixture, directory: &str) {
    fs::create_dir(file.beside(directory)).unwrap();
    for (name, kind) in file.list(directory) {
        let path = format!("{directory}/{name}");
        match kind {
            FileKind::Directory => copy(file, &path),
            _ => fs::write(file.beside(&path), file.read(&path).unwrap()).unwrap(),
        }
    }
}

/// `checks` has the copy as `store`.
fn check(library: Library, script: &str, checks: &str) {
    let file = Fixture::new(library, Access::Read, script);
    copy(&file, ".zarr");
    file.check(&format!("store = zarr.open_consolidated('.zarr', mode='r')\n{checks}"));
}

#[test]
fn numbers_of_any_byte_order_keep_their_values() {
    check(
        H5PY,
        "for t in ['>i2', '<u8', '>f4', 'c16', '?']: file.create_dataset(t, data=np.arange(5).astype(t), chunks=(2,))",
        "for name in file: assert store[name][:].tolist() == file[name][:].tolist(), name",
    );
}

#[test]
fn a_chunk_that_zarr_can_decode_is_served_as_it_is_stored() {
    check(
        H5PY,
        "file.create_dataset('d', data=np.arange(10), chunks=(4,), shuffle=True, compression='gzip')",
        "assert open('.zarr/d/c/1', 'rb').read() == file['d'].id.read_direct_chunk((4,))[1]
        assert store['d'][:].tolist() == list(range(10))",
    );
}

#[test]
fn a_filter_that_zarr_lacks_is_decoded() {
    check(
        H5PY,
        "file.create_dataset('d', data=np.arange(500) // 50, chunks=(200,), compression='lzf')",
        "assert store['d'].compressors == () and (store['d'][:] == file['d'][:]).all()",
    );
}

#[test]
fn unwritten_chunks_are_absent_and_read_as_the_fill_value() {
    check(
        H5PY,
        "file.create_dataset('d', (6,), 'i4', chunks=(2,), fillvalue=-1)[2:4] = 7",
        "assert os.listdir('.zarr/d/c') == ['1']
        assert store['d'][:].tolist() == [-1, -1, 7, 7, -1, -1]",
    );
}

#[test]
fn scalars_and_empty_arrays_keep_their_shapes() {
    check(
        H5PY,
        "file['one'], file['none'] = 2.5, np.zeros((0, 3))",
        "assert (store['one'][()], store['none'].shape) == (2.5, (0, 3))",
    );
}

#[test]
fn strings_are_text_unless_one_is_not_utf8() {
    check(
        H5PY,
        r"file['text'], file['bytes'] = ['é', ''], [b'a', b'\xff']",
        r"assert (store['text'][:].tolist(), store['bytes'][:].tolist()) == (['é', ''], [b'a', b'\xff'])",
    );
}

#[test]
fn records_lose_their_padding() {
    check(
        H5PY,
        "file['r'] = np.array([(1, 0.5), (2, 1.5)], np.dtype([('n', 'u1'), ('x', 'f8')], align=True))",
        "assert (store['r'].dtype.itemsize, store['r'][:].tolist()) == (9, [(1, 0.5), (2, 1.5)])",
    );
}

#[test]
fn values_without_a_zarr_type_are_json() {
    check(
        H5PY,
        "file.create_dataset('v', (2,), h5py.vlen_dtype('i4'))[0] = [1, 2]",
        "assert store['v'].attrs['h5fs_encoding'] == 'json'
        assert [json.loads(each) for each in store['v'][:]] == [[1, 2], []]",
    );
}

#[test]
fn netcdf_dimensions_name_the_axes_and_their_attributes_are_left_out() {
    check(
        NETCDF,
        "file.createDimension('x', 2)
        file.createVariable('v', 'f4', 'x').setncatts({'units': 'K', 'step': 0.5})",
        "assert list(store) == ['v'] and store['v'].metadata.dimension_names == ('x',)
        assert dict(store['v'].attrs) == {'units': 'K', 'step': 0.5}",
    );
}

#[test]
fn a_variable_is_padded_to_its_unlimited_dimension() {
    check(
        NETCDF,
        "file.createDimension('t', None)
        file.createVariable('long', 'i4', 't')[:3] = 1
        file.createVariable('short', 'i4', 't', fill_value=-9)[:1] = 2",
        "assert store['short'][:].tolist() == file['short'][:].filled().tolist() == [2, -9, -9]",
    );
}

#[test]
fn unnamed_axes_of_one_length_share_a_name_but_not_within_an_array() {
    check(
        H5PY,
        "file['a'], file['b'] = np.zeros((2, 2)), np.zeros((3, 2))",
        "assert store['a'].metadata.dimension_names == ('phony_dim_0', 'phony_dim_1')
        assert store['b'].metadata.dimension_names == ('phony_dim_2', 'phony_dim_0')",
    );
}

#[test]
fn cycles_and_dangling_links_are_named_in_an_attribute() {
    check(
        H5PY,
        "file['g/up'], file['g/lost'] = file['/'], h5py.SoftLink('/nowhere')",
        "assert list(store['g']) == []
        assert sorted(store['g'].attrs['h5fs_links']) == ['lost -> /nowhere', 'up -> ..']",
    );
}

#[test]
fn a_name_that_zarr_reserves_gets_a_substitute() {
    check(
        H5PY,
        "file['zarr.json'] = [4]",
        "[name] = store
        assert name.startswith('zarr.json~') and store[name][0] == 4",
    );
}
