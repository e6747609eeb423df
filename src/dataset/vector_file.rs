//! NumPy's `.npy`, and the `.fvecs`, `.ivecs` and `.bvecs` of public data sets. Rows count from 0, as in NumPy.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use serde::Deserialize;

use super::error::{VectorFilePart, VectorProblem};
use super::matrix::Matrix;
use crate::plan::dataset::{MAX_DIMENSIONS, MAX_NUMBERS};

use crate::system::memory;
use crate::system::source::{self, Bytes, Pipes};

const NPY: &[u8] = b"\x93NUMPY";
/// Room is made for at least this many numbers at a time.
const MIN_GROWTH: usize = 1 << 18;
const MAX_HEADER_BYTES: u64 = 1 << 16;

/// A number's kind and size, as NumPy spells them.
#[derive(Clone, Copy)]
struct NumberFormat {
    kind: u8,
    bytes: usize,
    is_big_endian: bool,
}

impl NumberFormat {
    fn parse(text: &str) -> Option<NumberFormat> {
        match *text.as_bytes() {
            [
                order,
                kind @ (b'i' | b'u'),
                size @ (b'1' | b'2' | b'4' | b'8'),
            ]
            | [order, kind @ b'f', size @ (b'2' | b'4' | b'8')] => Some(NumberFormat {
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
        let bits = if self.is_big_endian {
            bytes.iter().fold(0, append)
        } else {
            bytes.iter().rfold(0, append)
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
struct NpyHeader {
    descr: String,
    fortran_order: bool,
    shape: Vec<u64>,
}

struct VectorReader<T> {
    input: BufReader<Bytes>,
    most_rows: u64,
    convert: fn(f64) -> T,
    buffer: Vec<u8>,
    values: Vec<T>,
}

fn check_size(rows: u64, dimensions: u64) -> Result<(), VectorProblem> {
    let rows_that_fit = MAX_NUMBERS / dimensions;
    if rows > rows_that_fit {
        return Err(VectorProblem::TooLarge { rows_that_fit });
    }
    Ok(())
}

impl<T: Copy> VectorReader<T> {
    /// Reads the next `length` bytes, which belong to this part of the file.
    fn fill(&mut self, length: u64, part: VectorFilePart) -> Result<&[u8], VectorProblem> {
        self.buffer.clear();
        match self
            .input
            .by_ref()
            .take(length)
            .read_to_end(&mut self.buffer)
        {
            Ok(read) if read as u64 == length => Ok(&self.buffer),
            Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => Err(cause.into()),
            _ => Err(VectorProblem::CutShort(part)),
        }
    }

    fn take_numbers(
        &mut self,
        number: NumberFormat,
        count: u64,
        part: VectorFilePart,
    ) -> Result<(), VectorProblem> {
        self.fill(count * number.bytes as u64, part)?;
        if self.values.capacity() - self.values.len() < count as usize {
            let more = (count as usize).max(self.values.len() / 8).max(MIN_GROWTH);
            memory::reserve(&mut self.values, more)?;
        }
        let numbers = self.buffer.chunks_exact(number.bytes);
        self.values
            .extend(numbers.map(|bytes| (self.convert)(number.read(bytes))));
        Ok(())
    }

    fn is_at_end(&mut self) -> bool {
        self.input.fill_buf().is_ok_and(<[u8]>::is_empty)
    }

    fn npy_header(&mut self) -> Result<NpyHeader, VectorProblem> {
        let part = VectorFilePart::Header;
        let version = self.fill(NPY.len() as u64 + 2, part)?[NPY.len()];
        let size = self.fill(if version == 1 { 2 } else { 4 }, part)?;
        let length = size
            .iter()
            .rfold(0, |length, &byte| length << 8 | u64::from(byte));
        // The header is a Python literal, of a form that differs from JSON only in spelling.
        let text =
            String::from_utf8_lossy(self.fill(length.min(MAX_HEADER_BYTES), part)?).to_lowercase();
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
        serde_json::from_str(&json).map_err(|_| VectorProblem::NotPlainArray)
    }

    /// Reads a `.npy` file, and returns the number of dimensions.
    fn npy(&mut self) -> Result<u64, VectorProblem> {
        let header = self.npy_header()?;
        let Some(number) = NumberFormat::parse(&header.descr) else {
            return Err(VectorProblem::NotNumbers {
                dtype: header.descr,
            });
        };
        let (all, dimensions) = match header.shape[..] {
            [dimensions @ 1..=MAX_DIMENSIONS] => (1, dimensions),
            [rows, dimensions @ 1..=MAX_DIMENSIONS] => (rows, dimensions),
            _ => return Err(VectorProblem::BadShape(header.shape)),
        };
        let rows = all.min(self.most_rows);
        check_size(if header.fortran_order { all } else { rows }, dimensions)?;
        if header.fortran_order {
            for column in 0..dimensions {
                self.take_numbers(number, all, VectorFilePart::Column(column))?;
            }
            let at =
                |index: u64| self.values[(index % dimensions * all + index / dimensions) as usize];
            self.values = (0..rows * dimensions).map(at).collect();
        } else {
            for row in 0..rows {
                self.take_numbers(number, dimensions, VectorFilePart::RowOf { row, rows: all })?;
            }
        }
        if rows == all && !self.is_at_end() {
            return Err(VectorProblem::TrailingBytes { rows });
        }
        Ok(dimensions)
    }

    /// Reads a `vecs` file, in which each row begins with its length. Returns the number of dimensions.
    fn vecs(&mut self, number: NumberFormat) -> Result<u64, VectorProblem> {
        let mut row = 0;
        let mut dimensions = 0;
        while row < self.most_rows && !self.is_at_end() {
            let part = VectorFilePart::Row(row);
            let row_length = u64::from(u32::from_le_bytes(
                self.fill(4, part)?.try_into().unwrap_or_default(),
            ));
            if row == 0 && !(1..=MAX_DIMENSIONS).contains(&row_length) {
                return Err(VectorProblem::UnknownFormat);
            } else if row > 0 && row_length != dimensions {
                return Err(VectorProblem::Ragged {
                    row,
                    found: row_length,
                    expected: dimensions,
                });
            }
            check_size(row + 1, row_length)?;
            self.take_numbers(number, row_length, part)?;
            row += 1;
            dimensions = row_length;
        }
        Ok(dimensions)
    }
}

/// Reads a matrix of any type of number. The kinds of `vecs` have no magic bytes, so the file's `name` tells them
/// apart.
pub fn read<T: Copy>(
    bytes: Bytes,
    name: &str,
    most_rows: Option<u64>,
    convert: fn(f64) -> T,
) -> Result<Matrix<T>, VectorProblem> {
    let (start, bytes) = source::peek(bytes)?;
    let mut reader = VectorReader {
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
    let dimensions = if start == NPY[..4] {
        reader.npy()?
    } else {
        reader.vecs(NumberFormat {
            kind,
            bytes,
            is_big_endian: false,
        })?
    };
    if reader.values.is_empty() {
        return Err(VectorProblem::NoRows);
    }
    Ok(Matrix {
        values: reader.values,
        dimensions: dimensions as usize,
    })
}

pub fn open<T: Copy>(
    pipes: &Pipes,
    path: &Path,
    most_rows: Option<u64>,
    convert: fn(f64) -> T,
) -> Result<Matrix<T>, VectorProblem> {
    let bytes = pipes.open_binary(path)?;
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

    fn matrix(name: &str, bytes: Vec<u8>, rows: Option<u64>) -> Result<Matrix<f64>, VectorProblem> {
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
            let refusal = matrix("a", bytes, None).unwrap_err().to_string();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }
}
