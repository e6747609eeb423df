//! Reads the symbols and the unwinding tables of programs and libraries, and the symbols of the kernel.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use framehop::ExplicitModuleSectionInfo;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};

use crate::system::lock;

/// The folder in which distributions install the symbols that they strip.
const DEBUG_FOLDER: &str = "/usr/lib/debug";

type Elf<'a> = object::File<'a, &'a ReadCache<File>>;
/// A file's device, inode and time of change, which differ between two builds at one path.
type FileIdentity = (u64, u64, i64, i64);

/// The files that have been read, since every trial starts the same programs again.
#[derive(Clone, Default)]
pub struct Binaries {
    files: Arc<Mutex<HashMap<FileIdentity, Arc<Binary>>>>,
    kernel: Arc<OnceLock<Arc<Symbols>>>,
}

impl Binaries {
    pub(super) fn program_of(&self, process: u32) -> io::Result<Arc<Binary>> {
        self.read(Path::new(&format!("/proc/{process}/exe")))
    }

    pub(super) fn read(&self, path: &Path) -> io::Result<Arc<Binary>> {
        let file = File::open(path)?;
        let about = file.metadata()?;
        let identity = (about.dev(), about.ino(), about.mtime(), about.mtime_nsec());
        if let Some(binary) = lock(&self.files).get(&identity) {
            return Ok(binary.clone());
        }
        let contents = ReadCache::new(file);
        let elf =
            Elf::parse(&contents).map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause))?;
        let binary = Arc::new(Binary::of(
            &elf,
            &path.canonicalize().unwrap_or(path.into()),
        ));
        lock(&self.files).insert(identity, binary.clone());
        Ok(binary)
    }

    /// The kernel's functions. There are none if the kernel hides their addresses.
    pub(super) fn kernel(&self) -> Arc<Symbols> {
        let read = || {
            let listing = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
            let symbol = |line: &str| {
                let mut fields = line.split_whitespace();
                let address = u64::from_str_radix(fields.next()?, 16).ok()?;
                let is_code = matches!(fields.next()?, "t" | "T" | "w" | "W");
                (is_code && address > 0).then_some((address..u64::MAX, fields.next()?.into()))
            };
            Arc::new(Symbols::of(listing.lines().filter_map(symbol).collect()))
        };
        self.kernel.get_or_init(read).clone()
    }
}

/// The addresses and the names of functions, in order of address.
pub struct Symbols(Vec<(Range<u64>, Box<str>)>);

impl Symbols {
    /// Of several names for one function, keeps the one that programmers write, such as `write` for `__libc_write`.
    fn of(mut symbols: Vec<(Range<u64>, Box<str>)>) -> Symbols {
        symbols
            .sort_by_key(|(addresses, name)| (addresses.start, name.starts_with('_'), name.len()));
        symbols.dedup_by_key(|(addresses, _)| addresses.start);
        Symbols(symbols)
    }

    fn in_file(elf: &Elf) -> Symbols {
        let all = elf.symbols().chain(elf.dynamic_symbols());
        let functions = all.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0);
        let entry = |symbol: object::Symbol<_>| {
            let addresses = symbol.address()..symbol.address().checked_add(symbol.size())?;
            Some((addresses, symbol.name().ok()?.into()))
        };
        Symbols::of(functions.filter_map(entry).collect())
    }

    pub fn name_at(&self, address: u64) -> Option<&str> {
        let following = self
            .0
            .partition_point(|(addresses, _)| addresses.start <= address);
        let (addresses, name) = &self.0[following.checked_sub(1)?];
        addresses.contains(&address).then_some(name)
    }
}

/// A program or a library. Its addresses are those that the file states, before it is loaded.
pub struct Binary {
    pub symbols: Symbols,
    /// Whether only the exported functions have names.
    pub is_stripped: bool,
    pub unwinding: ExplicitModuleSectionInfo<Arc<[u8]>>,
    /// Each part of the file that is loaded, with the address of its first byte.
    segments: Vec<(Range<u64>, u64)>,
}

impl Binary {
    fn of(elf: &Elf, path: &Path) -> Binary {
        let own_symbols = elf.symbol_table().map(|_| Symbols::in_file(elf));
        let all_symbols = own_symbols.or_else(|| {
            debug_files(elf, path)
                .iter()
                .find_map(|file| symbols_for(elf, file))
        });
        let section = |name| elf.section_by_name(name);
        let addresses =
            |name| section(name).map(|it| it.address()..it.address().saturating_add(it.size()));
        let bytes = |name| section(name).and_then(|it| it.data().ok()).map(Arc::from);
        let segment = |segment: object::Segment<_>| {
            let (offset, length) = segment.file_range();
            (offset..offset.saturating_add(length), segment.address())
        };
        Binary {
            is_stripped: all_symbols.is_none(),
            symbols: all_symbols.unwrap_or_else(|| Symbols::in_file(elf)),
            unwinding: ExplicitModuleSectionInfo {
                text_svma: addresses(".text"),
                got_svma: addresses(".got"),
                eh_frame_svma: addresses(".eh_frame"),
                eh_frame: bytes(".eh_frame"),
                eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
                eh_frame_hdr: bytes(".eh_frame_hdr"),
                ..ExplicitModuleSectionInfo::default()
            },
            segments: elf.segments().map(segment).collect(),
        }
    }

    /// How far a process has moved the file's addresses, if it has the code from `offset` on at `mapped`.
    pub fn displacement(&self, mapped: &Range<u64>, offset: u64) -> Option<u64> {
        // A mapping is rounded to pages, so its ends may hold bytes of the neighbouring segments.
        let end = offset + (mapped.end - mapped.start);
        let shared_bytes = |(bytes, _): &&(Range<u64>, u64)| {
            bytes.end.min(end).saturating_sub(bytes.start.max(offset))
        };
        let (bytes, address) = self.segments.iter().max_by_key(shared_bytes)?;
        Some(
            mapped
                .start
                .wrapping_sub(offset)
                .wrapping_add(bytes.start)
                .wrapping_sub(*address),
        )
    }
}

/// The places in which the symbols of a stripped file may have been put, as GDB's manual lists them.
fn debug_files(elf: &Elf, path: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    if let Ok(Some([first, rest @ ..])) = elf.build_id() {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        files.push(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
    }
    if let (Ok(Some((name, _))), Some(folder)) = (elf.gnu_debuglink(), path.parent()) {
        let name = &*String::from_utf8_lossy(name);
        let mirrored = format!("{DEBUG_FOLDER}{}", folder.display());
        files.extend(
            [folder.into(), folder.join(".debug"), mirrored.into()]
                .map(|folder: PathBuf| folder.join(name)),
        );
    }
    files
}

/// The symbols in `file`, unless it is of another build than `stripped`.
fn symbols_for(stripped: &Elf, file: &Path) -> Option<Symbols> {
    let contents = ReadCache::new(File::open(file).ok()?);
    let elf = Elf::parse(&contents).ok()?;
    (elf.symbol_table().is_some() && elf.build_id().ok()? == stripped.build_id().ok()?)
        .then(|| Symbols::in_file(&elf))
}
