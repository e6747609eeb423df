//! Gives a function the same name in every build, and tells from its name what kind of work it does.

use std::sync::LazyLock;

use wildmatch::WildMatch;

use crate::results::cpu_profile::Activity;

/// What compilers add to the name of a copy or a part of a function.
const CLONE_SUFFIXES: [&str; 9] = [
    ".lto_priv.",
    ".constprop.",
    ".isra.",
    ".part.",
    ".cold",
    ".llvm.",
    ".__uniq.",
    ".localalias",
    ".specialized.",
];

/// What the C library adds to the name of a function's version for one kind of processor.
const PROCESSOR_VARIANTS: [&str; 8] = [
    "_l_", "_sse", "_ssse", "_avx", "_evex", "_erms", "_sve", "_generic",
];

/// The functions that begin each kind of work, in Redis and its descendants, memcached, Kvrocks and Dragonfly. The
/// first pattern that matches counts.
const ACTIVITIES: [(Activity, &str); 5] = [
    (
        Activity::Locks,
        "*mutex_lock* *mutex_trylock* *mutex_unlock* *rwlock* pthread_spin_* *lll_lock* pthread_cond_* sem_wait *Mutex*Lock* \
         *Mutex*::lock* *futex_wait* *futex_wake*",
    ),
    (
        Activity::Allocator,
        "*malloc* *calloc* *realloc* free cfree _int_free* zfree* valkey_free* *sdallocx je_* tc_* mi_* _rjem_* *slabs_alloc \
         *slabs_free operator?new* operator?delete* __rust_alloc* __rust_dealloc",
    ),
    (
        Activity::Protocol,
        "*addReply* prepareClientToWrite processInputBuffer processMultibulkBuffer processInlineBuffer parse*Buffer parseMultibulk* \
         parseCommand readQueryFromClient *writeToClient *writevToClient handleClientsWithPendingWrites* resetClient* \
         commandProcessed processCommandAndResetClient aeProcessEvents aeMain connSocket* SSL_* IOThreadMain drive_machine \
         try_read_* transmit resp_* tokenize_command event_base_loop evbuffer_* bufferevent_* *::Tokenize *Parser::* *ReplyBuilder::*",
    ),
    (
        Activity::Commands,
        "call *Command process_*_command process_command* do_item_* item_* assoc_* *::Execute *::ExecuteCommands *Family::*",
    ),
    (
        Activity::Other,
        "*Cron activeExpireCycle performEvictions flushAppendOnlyFile rdbSave* rewriteAppendOnlyFile* bioProcess*",
    ),
];

static PATTERNS: LazyLock<Vec<(WildMatch, Activity)>> = LazyLock::new(|| {
    let patterns = |(activity, list): (Activity, &'static str)| {
        list.split_whitespace()
            .map(move |it| (WildMatch::new(it), activity))
    };
    ACTIVITIES.into_iter().flat_map(patterns).collect()
});

/// Whose code a function is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    Program,
    Library,
    CLibrary,
    Kernel,
}

pub fn owner_of_library(file_name: &str) -> Owner {
    let starts = ["libc.so", "libc-2", "libpthread", "ld-musl", "[vdso]"];
    match starts.iter().any(|start| file_name.starts_with(start)) {
        true => Owner::CLibrary,
        false => Owner::Library,
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    pub module: String,
    pub owner: Owner,
    /// The kind of work that the function and those that it calls do, unless one of those says otherwise.
    pub activity: Option<Activity>,
}

impl Function {
    /// Code without a symbol is named after its module. In the program it has one name, whatever the program is called.
    pub fn new(symbol: Option<&str>, module: &str, owner: Owner) -> Function {
        let name = match symbol {
            Some(symbol) if owner == Owner::CLibrary => public_name(&plain_name(symbol)).into(),
            Some(symbol) => plain_name(symbol),
            None if owner == Owner::Program => "[unnamed code]".into(),
            None => format!("[{}]", module.trim_matches(['[', ']'])),
        };
        let matching = PATTERNS
            .iter()
            .find(|(pattern, _)| owner != Owner::Kernel && pattern.matches(&name));
        Function {
            activity: matching.map(|&(_, activity)| activity),
            name,
            module: module.into(),
            owner,
        }
    }
}

/// The name that a function has in its source, without a compiler's suffixes, a version, a hash or parameters.
fn plain_name(symbol: &str) -> String {
    let ends = CLONE_SUFFIXES
        .into_iter()
        .chain(["@"])
        .filter_map(|suffix| symbol.find(suffix));
    let bare = &symbol[..ends.min().unwrap_or(symbol.len())];
    if let Ok(of_rust) = rustc_demangle::try_demangle(bare) {
        return format!("{of_rust:#}");
    }
    // Only such a name is mangled. The parser would also read a C function `f` as the type `float`.
    let of_cpp = bare
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(bare).ok())
        .flatten();
    let options = cpp_demangle::DemangleOptions::new()
        .no_params()
        .no_return_type();
    of_cpp
        .and_then(|symbol| symbol.demangle_with_options(&options).ok())
        .unwrap_or_else(|| bare.into())
}

/// The name by which a program calls a function of the C library, such as `memcpy` for `__memcpy_avx_unaligned`.
fn public_name(name: &str) -> &str {
    let ends = PROCESSOR_VARIANTS
        .into_iter()
        .filter_map(|variant| name.find(variant));
    match (name.strip_prefix("__"), ends.min()) {
        (Some(_), Some(end @ 3..)) => &name[2..end],
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_has_one_name_in_every_build() {
        for (symbol, name) in [
            ("hashTypeNext", "hashTypeNext"),
            ("hashTypeNext.lto_priv.0", "hashTypeNext"),
            ("lpGet.constprop.0.isra.1", "lpGet"),
            ("call.part.0.cold", "call"),
            ("dictFind.llvm.8429103", "dictFind"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("f", "f"),
            ("runtime.mallocgc", "runtime.mallocgc"),
            (
                "_ZN5redis7Request8TokenizeEP8evbuffer.cold",
                "redis::Request::Tokenize",
            ),
            ("_ZN6server4main17h0123456789abcdefE", "server::main"),
        ] {
            assert_eq!(plain_name(symbol), name);
        }
        for (symbol, name) in [
            ("__memcpy_avx_unaligned_erms", "memcpy"),
            ("__strcasecmp_l_avx2", "strcasecmp"),
            ("write", "write"),
        ] {
            assert_eq!(public_name(symbol), name);
        }
    }
}
