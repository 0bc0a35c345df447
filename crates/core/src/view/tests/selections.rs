//! Slices, frames and fields.

use super::*;
use h5fs_base::error::ErrorKind;

#[test]
fn slices_of_slices_select_what_numpy_does() {
    let script = r#"
import random
random.seed(1)
def number(): return random.choice(["", "", "None", 10**45, -10**45, *range(-7, 8)])
def term():
    step = random.choice(["", "", ":", ":1", ":2", ": 3", f":{10**30}"])
    return random.choice([f"{number()}:{number()}{step}"] * 5 + [str(random.randint(-5, 5))] * 2 + ["...", "None"])
for _ in range(3000):
    shape = [random.choice([0, 1, 3, 4, 5, 6, 6]) for _ in range(random.randint(0, 4))]
    texts = [", ".join(term() for _ in range(random.randint(1, 3))) for _ in range(random.randint(1, 2))]
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    try:
        for text in texts:
            array = np.asarray(eval(f"array[{text}]"))
        want = [array.shape, array.ravel().tolist()]
    except IndexError:
        want = None
    print(json.dumps([shape, texts, want]))
"#;
    type Case = (Vec<u64>, Vec<String>, Option<(Vec<u64>, Vec<u32>)>);
    let context = context(1 << 20);
    for line in numpy(Path::new("/"), script).lines() {
        let (shape, texts, want): Case = serde_json::from_str(line).unwrap();
        let whole: Shared = Spy::new(counting(&shape), &vec![2; shape.len()]);
        let got = texts.iter().try_fold(whole, |array, text| slice(array, text.as_bytes())).map(|array| {
            (array.shape().to_vec(), bytemuck::pod_collect_to_vec(&bytes_in(&context, Format::Raw, &array)))
        });
        assert_eq!(got.map_err(|error| error.kind()), want.ok_or(ErrorKind::Unsupported), "{line}");
    }
}

#[test]
fn a_malformed_slice_says_what_is_wrong() {
    for (text, reason) in [
        ("", "neither an index"),
        ("1,,", "neither an index"),
        ("1:2:3:4", "neither an index"),
        ("::0", "cannot be zero"),
        ("1.5", "not a whole number"),
        ("4", "out of range for axis 0 of length 4"),
        ("0,0,0", "too many indices"),
        ("...,...", "only one"),
    ] {
        let error = slice(Arc::new(counting(&[4, 5])), text.as_bytes()).err().unwrap();
        assert!(error.is_absent() && error.to_string().contains(reason), "{text}: {error}");
    }
}

#[test]
fn mutated_slices_stay_inside_any_shape() {
    let (mut rng, context) = (fastrand::Rng::with_seed(2), context(1 << 20));
    let mut accepted = 0;
    for _ in 0..20_000 {
        let shape = [(); 3].map(|()| rng.choice([0, 1, 7, 1 << 40, u64::MAX]).unwrap());
        let mut array: Result<Shared> = Ok(Spy::zeros(Datatype::BYTE, &shape, &[1, 3, 1]));
        for seed in ["1:-1:3,...,-2:", "::2,-1"] {
            array = array.and_then(|array| slice(array, &mutate(&mut rng, seed.as_bytes())));
        }
        if let Ok(array) = array {
            let content = Format::Raw.render(array, &context).unwrap();
            let last = read(&*content, content.size().saturating_sub(3), 9, &Cursor::default());
            assert_eq!(last.len() as u64, content.size().min(3));
            accepted += 1;
        }
    }
    assert!(accepted > 100, "{accepted}");
}

#[test]
fn a_slice_reads_only_what_it_selects() {
    let whole = Spy::zeros(dtype("f4"), &[1000, 1 << 20, 1 << 20], &[10, 64, 64]);
    let series = slice(whole.clone(), b"::2,5,-1").unwrap();
    assert_eq!(series.tiling(), [5]);
    assert_eq!(bytes(Format::Raw, &series).len(), 2000);
    assert_eq!(whole.elements_read(), 500);
}

#[test]
fn an_array_datatype_gives_trailing_axes() {
    let datatype = array_of(&[2], array_of(&[3], dtype("i2")));
    let array = from_json(datatype, &[2], "[[[1,2,3],[4,5,6]],[[7,8,9],[10,11,12]]]");
    assert_eq!(full_shape(&*array), [2, 2, 3]);
    assert_eq!(
        text(Format::Json, &slice(array.clone(), b"...,::2").unwrap()),
        "[[[1,3],[4,6]],[[7,9],[10,12]]]\n"
    );
    let second = frame(array, 1).unwrap();
    assert!(is_image(&*second));
    assert_eq!(text(Format::Tsv, &second), "7\t8\t9\n10\t11\t12\n");
    assert_eq!(frame_count(&counting(&[])), None);
}

#[test]
fn fields_cover_nested_array_and_variable_members() {
    let tagged = compound(&[("x", dtype("f4")), ("tags", sequence(Datatype::VAR_TEXT))]);
    let datatype =
        compound(&[("id", dtype("u1")), ("name", Datatype::VAR_TEXT), ("at", array_of(&[2], tagged))]);
    let records = r#"[{"id":1,"name":"a\nb","at":[{"x":0.5,"tags":["p","q"]},{"x":1.5,"tags":[]}]},
                      {"id":2,"name":"","at":[{"x":2.5,"tags":["r"]},{"x":3.5,"tags":["s"]}]}]"#;
    let table = from_json(datatype, &[2], records);
    let get =
        |path: &str| path.split('/').try_fold(table.clone(), |array, name| field(array, name.as_bytes()));
    assert_eq!(field_names(&*get("at").unwrap()).unwrap(), [&b"x"[..], b"tags"]);
    assert_eq!(field_names(&*get("id").unwrap()), None);
    assert_eq!(bytes(Format::Raw, &get("id").unwrap()), [1, 2]);
    assert_eq!(text(Format::Raw, &get("name").unwrap()), "a\\nb\n\n");
    assert_eq!(text(Format::Json, &get("at/x").unwrap()), "[[0.5,1.5],[2.5,3.5]]\n");
    assert_eq!(text(Format::Raw, &get("at/tags").unwrap()), "[\"p\",\"q\"]\n[]\n[\"r\"]\n[\"s\"]\n");
    assert!(get("absent").err().unwrap().is_quiet());
    let content = Format::Raw.render(get("id").unwrap(), &context(1 << 20)).unwrap();
    assert_eq!(content.write(0, &[9]).unwrap_err().kind(), ErrorKind::Refused);
}

#[test]
fn a_field_is_read_in_bounded_pieces_that_cut_no_chunk() {
    let table = Spy::zeros(dtype("[('a', 'u1'), ('b', 'V999')]"), &[300, 250], &[30, 25]);
    let mut out = vec![1; 300 * 250];
    field(table.clone(), b"a").unwrap().read(&Hyperslab::whole(&[300, 250]), &mut out, Keep::All).unwrap();
    assert!(out.iter().all(|&byte| byte == 0));
    assert_eq!(table.elements_read(), 300 * 250);
    for slab in table.reads.lock().iter() {
        assert!(slab.count() * 1000 <= 4 << 20);
        assert!(slab.0[0].start % 30 == 0 && slab.0[1].start % 25 == 0, "{slab:?}");
    }
}

#[test]
fn a_write_through_a_slice_of_a_field_changes_only_its_bytes() {
    let datatype = dtype("[('a', 'u2'), ('', 'V1'), ('v', 'u2', (3,))]");
    let mut rng = fastrand::Rng::with_seed(3);
    let mut want: Vec<u8> = (0..9 * 6).map(|_| rng.u8(..)).collect();
    let table = Spy::new(InMemory { datatype, shape: vec![6], elements: want.clone().into() }, &[4]);
    let view = slice(field(table.clone(), b"v").unwrap(), b"1::2,::2").unwrap();
    for order in [ByteOrder::Little, ByteOrder::Big].into_iter().cycle().take(100) {
        let swapped = usize::from(order.of(h5fs_base::model::Endian::HOST) != h5fs_base::model::Endian::HOST);
        let content = Format::Raw.render(view.clone(), &ViewContext { order, ..context(1 << 20) }).unwrap();
        let start = rng.usize(..12);
        let data: Vec<u8> = (start..rng.usize(start..=12)).map(|_| rng.u8(..)).collect();
        content.write(start as u64, &data).unwrap();
        for (at, &byte) in (start..).zip(&data) {
            want[(1 + at / 4 * 2) * 9 + 3 + at / 2 % 2 * 4 + ((at % 2) ^ swapped)] = byte;
        }
        assert_eq!(table.bytes(), want);
        assert_eq!(content.write(11, &[0, 0]).unwrap_err().kind(), ErrorKind::TooLarge);
    }
}
