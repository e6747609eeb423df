//! Writing outputs to files, links, pipes and devices.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::{FileTypeExt, PermissionsExt, symlink};
use std::process::Command;

use respbench::internals::error::Error;
use respbench::internals::report::Format;
use respbench::internals::report::file::{check_writable, is_stream, write_atomically};
use respbench::internals::results::ResultFile;
use tempfile::TempDir;

use super::render;
use super::samples::healthy;
use crate::support::respbench;

#[test]
fn a_file_is_replaced_whole_and_keeps_its_permissions() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("result.json");
    check_writable(&path).unwrap();
    assert!(!path.exists());
    write_atomically(&path, b"old").unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o640)).unwrap();
    let mut reader = File::open(&path).unwrap();
    check_writable(&path).unwrap();
    write_atomically(&path, b"newer").unwrap();

    let mut seen = String::new();
    reader.read_to_string(&mut seen).unwrap();
    assert_eq!([seen, fs::read_to_string(&path).unwrap()], ["old", "newer"]);
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o640
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
}

#[test]
fn a_link_stays_a_link_even_if_it_dangles() {
    let folder = TempDir::new().unwrap();
    let link = folder.path().join("latest.json");
    fs::create_dir(folder.path().join("runs")).unwrap();
    symlink("runs/1.json", &link).unwrap();
    for text in ["first", "second"] {
        check_writable(&link).unwrap();
        write_atomically(&link, text.as_bytes()).unwrap();
        assert!(link.is_symlink());
        assert_eq!(
            fs::read_to_string(folder.path().join("runs/1.json")).unwrap(),
            text
        );
    }
}

#[test]
fn impossible_paths_are_refused_up_front() {
    let folder = TempDir::new().unwrap();
    let within = |name: &str| folder.path().join(name);
    symlink("loop", within("loop")).unwrap();
    fs::write(within("file"), "").unwrap();
    let cases = [
        (within("missing/a.json"), "folder does not exist"),
        (within("new/"), "it is a folder"),
        (folder.path().into(), "it is a folder"),
        (within("file/a.json"), "not a directory"),
        (within("loop"), "symbolic links"),
        (within(&"x".repeat(300)), "too long"),
        ("".into(), "empty"),
    ];
    for (path, cause) in cases {
        let outcome = check_writable(&path);
        assert!(
            matches!(&outcome, Err(Error::Usage(message)) if message.contains(cause)),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_named_pipe_is_written_through_and_never_waited_on_for_ever() {
    let folder = TempDir::new().unwrap();
    let pipe = folder.path().join("pipe");
    assert!(
        Command::new("mkfifo")
            .arg(&pipe)
            .status()
            .unwrap()
            .success()
    );
    check_writable(&pipe).unwrap();
    assert!(is_stream(&pipe));
    assert!(
        write_atomically(&pipe, b"unheard")
            .unwrap_err()
            .to_string()
            .contains("nothing is reading")
    );

    let more_than_it_holds = vec![b'x'; 1 << 20];
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| fs::read(&pipe).unwrap());
        write_atomically(&pipe, &more_than_it_holds).unwrap();
        assert!(reader.join().unwrap() == more_than_it_holds);
    });
    assert!(fs::metadata(&pipe).unwrap().file_type().is_fifo());
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_device_is_an_error_and_stays_a_device() {
    let full = std::path::Path::new("/dev/full");
    assert!(is_stream(full));
    let outcome = write_atomically(full, b"result");
    assert!(
        matches!(&outcome, Err(Error::Failed(message)) if message.contains("no space left")),
        "{outcome:?}"
    );
    assert!(fs::metadata(full).unwrap().file_type().is_char_device());
}

#[test]
fn a_file_behind_stdout_is_added_to_rather_than_replaced() {
    let result = ResultFile::new(vec![healthy("GET")]);
    let folder = TempDir::new().unwrap();
    for name in ["/dev/stdout", "/dev/fd/1"] {
        let path = folder.path().join("log");
        let mut log = File::create(&path).unwrap();
        log.write_all(b"before\n").unwrap();
        let command = respbench("report - -q --csv")
            .arg(name)
            .stdin(render(&result, Format::Json));
        command.stdout(log.try_clone().unwrap()).run().succeeds();
        log.write_all(b"after\n").unwrap();
        let text = fs::read_to_string(&path).unwrap();
        assert!(
            text.starts_with("before\n")
                && text.ends_with(&(render(&result, Format::Csv) + "after\n")),
            "{text}"
        );
    }
}
