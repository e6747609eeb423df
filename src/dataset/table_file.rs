//! Opens a data file, and tells which format it has.

use std::io::{self, BufReader, Cursor, Read};

use super::delimited::{self, CsvLayout};
use super::error::TableProblem;
use super::json_lines;
use super::table::{DataTable, TableBuilder};

use crate::system::source::Bytes;

/// The header must begin and end within this many bytes of the file's start.
const START_BYTES: u64 = 256 << 10;
const BUFFER_BYTES: usize = 64 << 10;

pub fn read(
    open: &dyn Fn() -> io::Result<Bytes>,
    name: &str,
    wanted: &[String],
    rows: Option<u64>,
) -> Result<DataTable, TableProblem> {
    let mut bytes = open()?;
    let mut start = Vec::new();
    bytes.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    refuse_other_formats(&start)?;
    let buffered = |bytes: Bytes| BufReader::with_capacity(BUFFER_BYTES, bytes);
    let input = buffered(Box::new(Cursor::new(start.clone()).chain(bytes)));
    let mut table = TableBuilder::new(wanted, rows);
    if json_lines::begins(&start) {
        json_lines::read(input, &mut table)?;
        return table.finish();
    }
    let layout = CsvLayout::find(&start, wanted, name.to_lowercase().contains(".tsv"))?;
    let outcome = delimited::read(input, layout, &mut table);
    // Spreadsheets quote cells between tabs, and scripts do not. A quote that closes no cell shows which this is.
    if let (Ok(Some(_)) | Err(TableProblem::TextAfterQuote(_)), Some(unquoted)) =
        (&outcome, layout.without_quoting())
    {
        let mut unquoted_table = TableBuilder::new(wanted, rows);
        match (
            &outcome,
            delimited::read(buffered(open()?), unquoted, &mut unquoted_table),
        ) {
            (Ok(Some(line)), Ok(_)) => return Err(TableProblem::AmbiguousQuote(*line)),
            (Err(_), Ok(_)) => return unquoted_table.finish(),
            (Err(_), Err(problem)) => return Err(problem),
            _ => {}
        }
    }
    outcome?;
    table.finish()
}

fn refuse_other_formats(start: &[u8]) -> Result<(), TableProblem> {
    let kind = match start.trim_ascii() {
        [] => return Err(TableProblem::Empty),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
            return Err(TableProblem::NumPyArray);
        }
        [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => {
            return Err(TableProblem::JsonArray);
        }
        [b'P', b'K', 3, 4, ..] => "a workbook or a zip archive",
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "a workbook",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "a Parquet file",
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "compressed with xz or bzip2"
        }
        _ => return Ok(()),
    };
    Err(TableProblem::OtherFormat(kind))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::system::source;

    fn cells(bytes: impl AsRef<[u8]>, wanted: &str) -> Result<Vec<Vec<String>>, String> {
        let wanted: Vec<_> = wanted.split(',').map(String::from).collect();
        let open = || source::decode(Box::new(Cursor::new(bytes.as_ref().to_vec())));
        let table = read(&open, "file", &wanted, None).map_err(|problem| problem.to_string())?;
        let row = |row| {
            let cell = |name: &String| String::from_utf8_lossy(table.column(name).cell(row)).into();
            wanted.iter().map(cell).collect()
        };
        Ok((0..table.rows()).map(row).collect())
    }

    #[test]
    fn files_as_people_save_them_read_like_a_clean_one() {
        let expected =
            [["1", "Ann, \"A\"\nLee"], ["2", ""]].map(|row| row.map(String::from).to_vec());
        let clean = "id,x,full name\n1,a,\"Ann, \"\"A\"\"\nLee\"\n2,b,\n";
        let utf16 = "\u{feff}".encode_utf16().chain(clean.encode_utf16());
        assert_eq!(
            cells(
                Vec::from_iter(utf16.flat_map(u16::to_le_bytes)),
                "id,full_name"
            )
            .unwrap(),
            expected
        );
        for text in [
            clean,
            "\u{feff}ID;X;Full Name\r\n1;a;\"Ann, \"\"A\"\"\nLee\"\r\n2;b;\r\n\u{1a}",
            "sep=|\rid|x|full-name\r1|a|\"Ann, \"\"A\"\"\nLee\"\r2|b|",
            "Our \"best\" users, 2026\t\t\n\nid\tx\tfull name\n\t\t\n1\ta\t\"Ann, \"\"A\"\"\nLee\"\n  \n2\tb\t\n\n",
            "\"id\",\"x\",\"full\nname\",\n\"1\",\"a\",\"Ann, \"\"A\"\"\nLee\",\n\"\",\"\",\"\",\n\"2\",\"b\",\"\",\n",
            "id , x , full name\n 1 , a , \"Ann, \"\"A\"\"\nLee\" \n2, b, \n",
            "id,x,full name\n1,a,\"Ann, \"\"A\"\"\nLee\",\n\u{feff}id,x,full name\n2,b,,\n",
            "{\"ID\": 1, \"full name\": \"Ann, \\\"A\\\"\\nLee\"}\r\n\n{\"full name\": \"\", \"x\": [], \"ID\": 2}",
        ] {
            assert_eq!(
                cells(text, "id,full_name").as_deref(),
                Ok(&expected[..]),
                "{text:?}"
            );
        }
    }

    #[test]
    fn cells_keep_their_spaces_quotes_and_digits() {
        for (text, expected) in [
            ("a,b\n x ,1\n5\" nail,2\n", &[" x ", "5\" nail"][..]),
            (
                "a\tb\n\"x\"\t1\n\"Hi\" she said\t2\n",
                &["\"x\"", "\"Hi\" she said"],
            ),
            ("A\n\na,b\nx,1\n", &["x"]),
            ("Sales, 2026\na,b\nx,1\n", &["x"]),
            ("a\nx;y\n\"\"\na\n", &["x;y", "", "a"]),
            ("A,a\n1,2\n", &["2"]),
            (
                "{\"a\": 1.10}\n{\"a\": {\"b\": [1e3, null]}}\n",
                &["1.10", "{\"b\": [1e3, null]}"],
            ),
        ] {
            assert_eq!(cells(text, "a").unwrap().concat(), expected, "{text:?}");
        }
        assert_eq!(cells(" {\"a\":1}\r\n", "$").unwrap(), [["{\"a\":1}"]]);
    }

    #[test]
    fn what_is_ambiguous_is_refused_with_its_line_or_the_nearest_name() {
        for (text, cause) in [
            ("id,name\n1,\"a\nb\"\n2,c,d\n", "line 4 has 3 cells"),
            ("id,name,note\n1,a,\n2,Lee, Ann,\n", "line 3 has 4 cells"),
            ("id,name\n1\n", "line 2 has 1 cell"),
            ("id,name\n1,\"a\n2,b\n", "line 2 is never closed"),
            ("id\tname\n1\t\"a\"\n2\t\"b", "line 3 is never closed"),
            ("id,name\n1,\"a\"b\n", "line 2"),
            ("Title\nid;nmae\n1;a\n", "did you mean 'nmae'"),
            ("1,a\n2,b\n", "unknown column 'id'; use one of: 1, a"),
            ("id,Name,NAME\n1,a,b\n", "columns 2 and 3"),
            ("id,name\n\n", "no rows"),
            (
                "id,nam\n1,Ann\nid,name\n3,Bob\n",
                "line 3 names the columns",
            ),
            (
                "id\tname\n1\t\"Weird Al\n2\tsingle 12\"\n",
                "line 2 has a quote",
            ),
            (" \n", "empty"),
            (
                "{\"id\":1,\"name\":2}\n{\"id\":1}\n",
                "line 2: unknown column 'name'",
            ),
            ("{\"id\":1,\"name\":2}\n{\"id\":1,\"na", "line 2"),
            ("{\"id\":1, \"name\": NaN}\n", "line 1: JSON has no NaN"),
            ("[\n {\"id\":1}]", "jq -c"),
            ("PK\x03\x04", "workbook"),
        ] {
            let refusal = cells(text, "id,name").unwrap_err();
            assert!(refusal.contains(cause), "{text:?}: {refusal}");
        }
    }

    #[test]
    fn a_row_that_holds_a_columns_name_is_not_taken_for_the_header() {
        for text in [
            "id,nam\n1,Ann\nb,name\n3,Bob\n",
            "id,nam\n1,name\n2,Bob\n",
            "name\nhello\nname, more\nfoo, bar\n",
        ] {
            let refusal = cells(text, "name").unwrap_err();
            assert!(refusal.contains("look like rows"), "{text:?}: {refusal}");
        }
    }

    proptest! {
        #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_a_library_writes_reads_back(texts in prop::collection::vec("[ab,;\t|\" \r\né]{0,6}", 1..6), separator in prop::sample::select(&b",;\t|"[..])) {
            let rows: Vec<_> = (0..).zip(texts).map(|(id, text)| vec![id.to_string(), text]).collect();
            let mut writer = csv::WriterBuilder::new().delimiter(separator).from_writer(Vec::new());
            writer.write_record(["id", "text"]).unwrap();
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let file = String::from_utf8(writer.into_inner().unwrap()).unwrap();
            // Between tabs, lines that each have a row's cells may as well be rows.
            let lines: Vec<_> = file.split(['\r', '\n']).filter(|line| !line.trim().is_empty()).collect();
            let is_ambiguous = file.matches(['\r', '\n']).count() > rows.len() + 1 && lines.iter().all(|line| line.matches('\t').count() == 1);
            match separator == b'\t' && is_ambiguous {
                true => prop_assert!(cells(file, "id,text").unwrap_err().contains("one row or several")),
                false => prop_assert_eq!(cells(file, "id,text").unwrap(), rows),
            }
        }
    }
}
