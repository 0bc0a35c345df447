//! What the tests of several modules share: noise, and Python, whose h5py is the independent reader and writer.

use std::{env, ffi::OsStr, path::PathBuf, process::Command};

fn interpreter() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("H5FS_PYTHON").unwrap_or_else(|| {
        let data = variable("XDG_DATA_HOME")
            .unwrap_or_else(|| variable("HOME").expect("HOME is set").join(".local/share"));
        data.join("h5fs/venv/bin/python")
    })
}

/// Runs the source text `script` with `args` as `sys.argv[1:]`, and returns what it printed.
pub fn python(script: &str, args: &[&OsStr]) -> String {
    let interpreter = interpreter();
    let output = Command::new(&interpreter).arg("-c").arg(script).args(args).output();
    let output = output.unwrap_or_else(|error| {
        panic!("{}: {error}; run scripts/test, or set H5FS_PYTHON", interpreter.display())
    });
    assert!(
        output.status.success(),
        "Python: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).expect("Python prints UTF-8")
}

/// Enters a new folder that has the `data.h5` of the examples in the documentation. Each example has its own process.
pub fn enter_example() -> tempfile::TempDir {
    let folder = tempfile::tempdir().expect("a temporary folder");
    env::set_current_dir(&folder).expect("the folder can be entered");
    let script = "import h5py, numpy as np
with h5py.File('data.h5', 'w') as file:
    file['scan/image'] = np.arange(6, dtype='u1').reshape(2, 3)";
    python(script, &[]);
    folder
}

/// Random bytes, the same each time for one length.
pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
