//! NumPy's `.npy`, and the `.fvecs`, `.ivecs` and `.bvecs` of public data sets. Rows count from 0, as in NumPy.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;

use super::matrix::Matrix;
use crate::plan::dataset::{MOST_DIMENSIONS, MOST_NUMBERS};
use crate::plan::setting::DATA_ROWS;
use crate::plan::units::grouped;
use crate::system::memory;
use crate::system::source::{self, Bytes};

const NPY: &[u8] = b"\x93NUMPY";
/// Room is made for at least this many numbers at a time.
const LEAST_GROWTH: usize = 1 << 18;
const MOST_HEADER_BYTES: u64 = 1 << 16;

/// A number's kind and size, as NumPy spells them.
#[derive(Clone, Copy)]
struct Number {
    kind: u8,
    bytes: usize,
    is_big_endian: bool,
}

impl Number {
    fn parse(text: &str) -> Option<Number> {
        match *text.as_bytes() {
            [
                order,
                kind @ (b'i' | b'u'),
                size @ (b'1' | b'2' | b'4' | b'8'),
            ]
            | [order, kind @ b'f', size @ (b'2' | b'4' | b'8')] => Some(Number {
                kind,
                bytes: (size - b'0').into(),
                is_big_endian: order == b'>',
            }),
            _ => None,
        }
    }

    #[inline]
    fn read(self, bytes: &[u8]) -> f64 {
        let append = |bits: u64, &byte: &u8| bits << 8 | u64::from(byte);
        let bits = match self.is_big_endian {
            true => bytes.iter().fold(0, append),
            false => bytes.iter().rfold(0, append),
        };
        let unused = 64 - 8 * self.bytes;
        match (self.kind, self.bytes) {
            (b'f', 2) => half::f16::from_bits(bits as u16).into(),
            (b'f', 4) => f32::from_bits(bits as u32).into(),
            (b'f', _) => f64::from_bits(bits),
            (b'i', _) => ((bits << unused) as i64 >> unused) as f64,
            _ => bits as f64,
        }
    }
}

#[derive(Deserialize)]
struct Header {
    descr: String,
    fortran_order: bool,
    shape: Vec<u64>,
}

struct Reader<T> {
    input: BufReader<Bytes>,
    most_rows: u64,
    convert: fn(f64) -> T,
    buffer: Vec<u8>,
    values: Vec<T>,
}

fn check_size(rows: u64, dimensions: u64) -> Result<(), String> {
    match rows > MOST_NUMBERS / dimensions {
        true => Err(format!(
            "it is past the limit of 8 GiB; add {DATA_ROWS} {}",
            MOST_NUMBERS / dimensions
        )),
        false => Ok(()),
    }
}

impl<T: Copy> Reader<T> {
    /// `place` names what is cut short, if the file ends.
    fn fill(&mut self, length: u64, place: impl Fn() -> String) -> Result<&[u8], String> {
        self.buffer.clear();
        match self
            .input
            .by_ref()
            .take(length)
            .read_to_end(&mut self.buffer)
        {
            Ok(read) if read as u64 == length => Ok(&self.buffer),
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => {
                Err(format!("cannot read it: {cause}"))
            }
            _ => Err(format!(
                "it is cut short in {}; copy or save it again",
                place()
            )),
        }
    }

    fn take_numbers(
        &mut self,
        number: Number,
        count: u64,
        place: impl Fn() -> String,
    ) -> Result<(), String> {
        self.fill(count * number.bytes as u64, place)?;
        if self.values.capacity() - self.values.len() < count as usize {
            let more = (count as usize)
                .max(self.values.len() / 8)
                .max(LEAST_GROWTH);
            memory::reserve(&mut self.values, more).map_err(|shortage| {
                format!("it takes about {shortage}; read less of it with {DATA_ROWS}")
            })?;
        }
        let numbers = self.buffer.chunks_exact(number.bytes);
        self.values
            .extend(numbers.map(|bytes| (self.convert)(number.read(bytes))));
        Ok(())
    }

    fn is_at_end(&mut self) -> bool {
        self.input.fill_buf().is_ok_and(<[u8]>::is_empty)
    }

    fn npy_header(&mut self) -> Result<Header, String> {
        let place = || "its header".into();
        let version = self.fill(NPY.len() as u64 + 2, place)?[NPY.len()];
        let size = self.fill(if version == 1 { 2 } else { 4 }, place)?;
        let length = size
            .iter()
            .rfold(0, |length, &byte| length << 8 | u64::from(byte));
        // It is a Python literal, of a form that differs from JSON only in spelling.
        let text = String::from_utf8_lossy(self.fill(length.min(MOST_HEADER_BYTES), place)?)
            .to_lowercase();
        let spellings = [
            (" ", ""),
            ("'", "\""),
            (",)", ")"),
            (",}", "}"),
            ("(", "["),
            (")", "]"),
        ];
        let json = spellings
            .iter()
            .fold(text, |text, (python, json)| text.replace(python, json));
        serde_json::from_str(&json).map_err(|_| {
            "it is no plain array; save one of numbers, with a row for each vector".into()
        })
    }

    fn npy(&mut self) -> Result<u64, String> {
        let header = self.npy_header()?;
        let number = Number::parse(&header.descr).ok_or_else(|| {
            format!(
                "it holds no plain numbers, but '{:.20}'; save it with astype('float32')",
                header.descr
            )
        })?;
        let (all, dimensions) = match header.shape[..] {
            [dimensions @ 1..=MOST_DIMENSIONS] => (1, dimensions),
            [rows, dimensions @ 1..=MOST_DIMENSIONS] => (rows, dimensions),
            _ => {
                return Err(format!(
                    "its shape is {:?}; save a row for each vector, of 1 to 65,536 dimensions",
                    header.shape
                ));
            }
        };
        let rows = all.min(self.most_rows);
        check_size(if header.fortran_order { all } else { rows }, dimensions)?;
        if header.fortran_order {
            for column in 0..dimensions {
                self.take_numbers(number, all, || format!("column {}", grouped(column)))?;
            }
            let at =
                |place: u64| self.values[(place % dimensions * all + place / dimensions) as usize];
            self.values = (0..rows * dimensions).map(at).collect();
        } else {
            for row in 0..rows {
                self.take_numbers(number, dimensions, || {
                    format!("row {} of {}", grouped(row), grouped(all))
                })?;
            }
        }
        match rows < all || self.is_at_end() {
            true => Ok(dimensions),
            false => Err(format!(
                "more follows its {} rows; save all the vectors as one array",
                grouped(all)
            )),
        }
    }

    /// Each row begins with its length.
    fn vecs(&mut self, number: Number) -> Result<u64, String> {
        let (mut row, mut dimensions) = (0, 0);
        while row < self.most_rows && !self.is_at_end() {
            let place = || format!("row {}", grouped(row));
            let own = u64::from(u32::from_le_bytes(
                self.fill(4, place)?.try_into().unwrap_or_default(),
            ));
            if row == 0 && !(1..=MOST_DIMENSIONS).contains(&own) {
                return Err("it is neither .npy nor .fvecs; save the array with numpy.save".into());
            } else if row > 0 && own != dimensions {
                return Err(format!(
                    "{} has {} dimensions, and those before it have {}; give all the same",
                    place(),
                    grouped(own),
                    grouped(dimensions)
                ));
            }
            check_size(row + 1, own)?;
            self.take_numbers(number, own, place)?;
            (row, dimensions) = (row + 1, own);
        }
        Ok(dimensions)
    }
}

/// Any numbers. `name` tells the kinds of `vecs` apart, which have no mark.
pub fn read<T: Copy>(
    bytes: Bytes,
    name: &str,
    most_rows: Option<u64>,
    convert: fn(f64) -> T,
) -> Result<Matrix<T>, String> {
    let (start, bytes) = source::peek(bytes).map_err(|cause| format!("cannot read it: {cause}"))?;
    let mut reader = Reader {
        input: BufReader::new(bytes),
        most_rows: most_rows.unwrap_or(u64::MAX),
        convert,
        buffer: Vec::new(),
        values: Vec::new(),
    };
    let (kind, bytes) = match name.to_lowercase() {
        name if name.contains(".ivecs") => (b'i', 4),
        name if name.contains(".bvecs") => (b'u', 1),
        _ => (b'f', 4),
    };
    let dimensions = match start == NPY[..4] {
        true => reader.npy()?,
        false => reader.vecs(Number {
            kind,
            bytes,
            is_big_endian: false,
        })?,
    };
    if reader.values.is_empty() {
        return Err("it holds no rows".into());
    }
    Ok(Matrix {
        values: reader.values,
        dimensions: dimensions as usize,
    })
}

pub fn open<T: Copy>(
    path: &Path,
    most_rows: Option<u64>,
    convert: fn(f64) -> T,
) -> Result<Matrix<T>, String> {
    let bytes = source::open_binary(path).map_err(|cause| format!("cannot read it: {cause}"))?;
    read(
        bytes,
        &path.file_name().unwrap_or_default().to_string_lossy(),
        most_rows,
        convert,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn npy(descr: &str, is_fortran: bool, shape: &str, body: &[u8]) -> Vec<u8> {
        let order = if is_fortran { "True" } else { "False" };
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}  \n");
        [NPY, &[1, 0, header.len() as u8, 0], header.as_bytes(), body].concat()
    }

    fn matrix(name: &str, bytes: Vec<u8>, rows: Option<u64>) -> Result<Matrix<f64>, String> {
        read(Box::new(io::Cursor::new(bytes)), name, rows, |number| {
            number
        })
    }

    #[test]
    fn every_kind_of_number_and_order_gives_the_same_rows() {
        let values = [1.0, -2.0, 3.0, 4.0, 5.0, -6.0];
        let floats = values.map(|value| (value as f32).to_le_bytes()).concat();
        let length = 3u32.to_le_bytes();
        let integers = values.map(|value| (value as i32).to_le_bytes()).concat();
        let vecs = |body: &[u8]| [&length[..], &body[..12], &length, &body[12..]].concat();
        let halves = [0x3c00u16, 0xc000, 0x4200, 0x4400, 0x4500, 0xc600];
        for (name, bytes) in [
            ("a", npy("<f4", false, "2, 3", &floats)),
            (
                "a",
                npy(">f8", false, "2, 3", &values.map(f64::to_be_bytes).concat()),
            ),
            (
                "a",
                npy("<f2", false, "2, 3", &halves.map(u16::to_le_bytes).concat()),
            ),
            ("a", npy("|i1", true, "2, 3", &[1, 4, 254, 5, 3, 250])),
            ("a.fvecs", vecs(&floats)),
            ("A.IVECS.gz", vecs(&integers)),
        ] {
            let whole = matrix(name, bytes.clone(), None).unwrap();
            assert_eq!((&whole.values[..], whole.dimensions), (&values[..], 3));
            assert_eq!(matrix(name, bytes, Some(1)).unwrap().values, values[..3]);
        }
    }

    #[test]
    fn damage_is_refused_by_row() {
        let row =
            |length: u32| [length.to_le_bytes().to_vec(), vec![1; 4 * length as usize]].concat();
        for (bytes, cause) in [
            (
                npy("<f4", false, "3, 2", &[1; 20]),
                "cut short in row 2 of 3",
            ),
            (npy("<f4", false, "1, 2", &[1; 20]), "more follows"),
            (npy("<f4", false, "1, 2, 2", &[1; 16]), "shape"),
            (npy("<f4", true, "99999999999999, 2", &[]), "limit of 8 GiB"),
            (npy("|O", false, "1, 2", &[]), "no plain numbers"),
            (npy("<f4", false, "0, 2", &[]), "no rows"),
            ([row(2), row(3)].concat(), "row 1 has 3 dimensions"),
            ([row(2), row(2)[..9].into()].concat(), "cut short in row 1"),
            (b"0.1,0.2\n".into(), "neither .npy nor .fvecs"),
        ] {
            let refusal = matrix("a", bytes, None).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
