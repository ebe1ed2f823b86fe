//! The kernel's own list of symbols: `ADDRESS TYPE NAME`, and `[MODULE]` after those of a module.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use crate::file::{leading_hex, open_regular, without_bom};
use crate::symbols::{Binding, Entry, Kind, Reach, Strings, Table, push_name};
use crate::{Missing, Reason};

/// The list gives no sizes. A longer gap between two functions is a hole, not code.
const MAX_FUNCTION: u64 = 1 << 20;
const MAX_VARIABLE: u64 = 16 << 20;
const PIECE: usize = 64 << 10;

/// The symbols of the kernel proper, or of one module.
#[derive(Clone)]
pub(crate) struct Tables {
    pub functions: Arc<Table>,
    pub variables: Arc<Table>,
}

pub(crate) struct Kallsyms {
    pub core: Tables,
    pub modules: BTreeMap<Vec<u8>, Tables>,
}

impl Kallsyms {
    pub(crate) fn read(path: &Path) -> Result<Self, Missing> {
        let lists = open_regular(path).and_then(Lists::read).map_err(|error| Reason::Unreadable(error.to_string()));
        lists.and_then(Lists::finish).map_err(|reason| reason.at(path))
    }

    pub(crate) fn tables(&self, module: Option<&str>) -> Option<&Tables> {
        module.map_or(Some(&self.core), |name| self.modules.get(name.as_bytes()))
    }
}

#[derive(Default)]
struct List {
    functions: Vec<Entry>,
    variables: Vec<Entry>,
}

#[derive(Default)]
struct Lists {
    names: Vec<u8>,
    core: List,
    modules: BTreeMap<Vec<u8>, List>,
    has_zeros: bool,
}

impl Lists {
    /// One thread waits for the kernel to format the list, while this one parses what has come.
    fn read(input: impl Read + Send) -> io::Result<Self> {
        let (sender, pieces) = std::sync::mpsc::sync_channel(16);
        let mut input = BufReader::new(input);
        let read = move || loop {
            let mut piece = Vec::with_capacity(PIECE + 1024);
            let len = (&mut input).take(PIECE as u64).read_to_end(&mut piece);
            let len = len.and_then(|len| Ok(len + input.read_until(b'\n', &mut piece)?));
            if matches!(len, Ok(0)) || sender.send(len.map(|_| piece)).is_err() {
                return;
            }
        };
        std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, read)?;
            let mut lists = Self::default();
            for piece in pieces {
                let piece = piece?;
                let (text, mut start) = (without_bom(&piece), 0);
                for end in memchr::memchr_iter(b'\n', text).chain([text.len()]) {
                    lists.add(&text[start..end]);
                    start = end + 1;
                }
            }
            Ok(lists)
        })
    }

    fn add(&mut self, line: &[u8]) {
        let Some((address, &[b' ', letter, b' ', ref rest @ ..])) = leading_hex(line.trim_ascii()) else { return };
        let (name, module) = match rest.strip_suffix(b"]").and_then(|rest| memchr::memrchr(b'[', rest)) {
            Some(open) => (rest[..open].trim_ascii_end(), Some(&rest[open + 1..rest.len() - 1])),
            None => (rest, None),
        };
        self.has_zeros |= address == 0;
        let (is_code, binding) = match letter {
            _ if address == 0 || name.starts_with(b"$") || name.starts_with(b".L") => return,
            b'T' => (true, Binding::Global),
            b'W' | b'w' => (true, Binding::Weak),
            b't' => (true, Binding::Local),
            b'D' | b'B' | b'R' | b'V' => (false, Binding::Global),
            b'd' | b'b' | b'r' | b'v' => (false, Binding::Local),
            _ => return,
        };
        let (kind, most) = match name {
            b"_etext" | b"_einittext" | b"_end" => (Kind::Label, 0),
            _ if !is_code => (Kind::Plain, MAX_VARIABLE),
            b"_text" | b"_stext" | b"_sinittext" => (Kind::Label, MAX_FUNCTION),
            _ if name.ends_with(b"text_start") || name.ends_with(b"text_end") => (Kind::Label, MAX_FUNCTION),
            _ => (Kind::Plain, MAX_FUNCTION),
        };
        let Some(name) = push_name(&mut self.names, name) else { return };
        let list = module.map_or(&mut self.core, |module| self.modules.entry(module.into()).or_default());
        let entries = if is_code { &mut list.functions } else { &mut list.variables };
        entries.push(Entry::new(address, Reach::AtMost(most), name, kind, binding));
    }

    fn finish(self) -> Result<Kallsyms, Reason> {
        if self.core.functions.is_empty() {
            return Err(if self.has_zeros {
                Reason::HiddenAddresses
            } else {
                Reason::Malformed("not kallsyms".into())
            });
        }
        let names = Arc::new(self.names);
        let table = |entries| Arc::new(Table::new(entries, vec![Strings::Owned(Arc::clone(&names))]));
        let tables = |list: List| Tables { functions: table(list.functions), variables: table(list.variables) };
        let modules = self.modules.into_iter().map(|(name, list)| (name, tables(list))).collect();
        Ok(Kallsyms { core: tables(self.core), modules })
    }
}
