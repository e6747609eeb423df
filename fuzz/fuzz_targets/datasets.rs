//! Any bytes are refused as a data file and as vectors, or give whole rows.
#![no_main]

use std::io::Cursor;

use respbench::internals::dataset::{read_table, read_vectors};
use respbench::internals::system::source::Bytes;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let open = || Ok(Box::new(Cursor::new(bytes.to_vec())) as Bytes);
    for wanted in [&["a".to_owned()][..], &["a".into(), "b".into()]] {
        if let Ok(table) = read_table(&open, "file", wanted, None) {
            assert!(
                wanted
                    .iter()
                    .all(|name| table.column(name).cells().count() == table.rows())
            );
        }
    }
    if let Ok(matrix) = read_vectors(open().unwrap(), "file", None, |number| number) {
        assert_eq!(matrix.rows() * matrix.dimensions, matrix.values.len());
    }
});
