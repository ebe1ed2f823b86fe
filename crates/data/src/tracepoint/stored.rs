//! The `TRACING_DATA` feature, in the layout of trace-cmd.dat.v6(5). It states its own byte order.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::Malformed;
use crate::wire::{ByteOrder, Cursor, Wire, until_nul, write_padded};

const MAGIC: &[u8] = b"\x17\x08\x44tracing";
/// The system whose formats come first, and without its name.
const FTRACE: &str = "ftrace";
const RING_FILES: [&str; 2] = ["header_page", "header_event"];

/// The files of tracefs that describe a recording's tracepoints.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TracingData {
    /// The byte order of the samples' fields. What is written is in the host's.
    pub order: ByteOrder,
    /// The bytes in the kernel's `long`.
    pub long_size: u8,
    /// The bytes in a page.
    pub page_size: u32,
    /// `events/header_page` and `events/header_event`, which describe ftrace's rings. perf requires them.
    pub ring_files: [Vec<u8>; 2],
    /// By system, the `format` files of its events.
    pub formats: BTreeMap<String, Vec<Vec<u8>>>,
    /// `printk_formats`.
    pub strings: Vec<u8>,
}

impl TracingData {
    /// Reads the feature.
    pub fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let rest = bytes.strip_prefix(MAGIC).ok_or(Malformed("the tracepoint formats lack their magic number"))?;
        let mut start = Cursor::new(rest, ByteOrder::default());
        let (_version, sizes) = (take_name(&mut start)?, start.bytes(2)?);
        let order = ByteOrder { swapped: (sizes[0] != 0) != cfg!(target_endian = "big") };
        let fields = &mut Cursor::new(start.rest(), order);
        let long_size = if sizes[1] == 4 { 4 } else { 8 };
        let mut data = Self { order, long_size, page_size: fields.u32()?, ..Self::default() };
        for file in &mut data.ring_files {
            take_name(fields)?;
            *file = take_file(fields)?;
        }
        // The recorder's own `long` is stated above, but a 32-bit one may run on a 64-bit kernel.
        data.long_size = kernel_long_size(&data.ring_files[0]).unwrap_or(long_size);
        data.take_formats(FTRACE.into(), fields)?;
        for _ in 0..fields.u32()? {
            data.take_formats(take_name(fields)?, fields)?;
        }
        let mut take_short_file = || fields.u32().and_then(|size| fields.bytes(size.into()));
        let _kernel_symbols = take_short_file()?;
        data.strings = take_short_file()?.into();
        Ok(data)
    }

    fn take_formats(&mut self, system: String, fields: &mut Cursor) -> Result<(), Malformed> {
        let formats = (0..fields.u32()?).map(|_| take_file(fields)).collect::<Result<Vec<_>, _>>()?;
        if !formats.is_empty() {
            self.formats.entry(system).or_default().extend(formats);
        }
        Ok(())
    }

    /// The feature's bytes. The kernel's symbols and the names of threads are left out, as they are stored elsewhere.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = [MAGIC, b"0.6\0", &[cfg!(target_endian = "big").into(), self.long_size]].concat();
        self.page_size.write(&mut out);
        for (name, content) in RING_FILES.iter().zip(&self.ring_files) {
            write_padded(name.as_bytes(), 1, &mut out);
            write_file(content, &mut out);
        }
        write_files(self.formats.get(FTRACE).map_or(&[], Vec::as_slice), &mut out);
        let systems = self.formats.iter().filter(|(system, _)| *system != FTRACE);
        (systems.clone().count() as u32).write(&mut out);
        for (system, formats) in systems {
            write_padded(system.as_bytes(), 1, &mut out);
            write_files(formats, &mut out);
        }
        [0, self.strings.len() as u32].iter().for_each(|size| size.write(&mut out));
        out.extend(&self.strings);
        write_file(&[], &mut out);
        out
    }

    /// By [`Attr::config`](crate::Attr::config), each tracepoint's `system:name` and format.
    pub(crate) fn by_id(&self) -> HashMap<u64, (String, &[u8])> {
        let all = self.formats.iter().flat_map(|(system, formats)| formats.iter().map(move |format| (system, format)));
        HashMap::from_iter(all.filter_map(|(system, format)| {
            let mut lines = format.split(|&byte| byte == b'\n').map(String::from_utf8_lossy);
            let name = format!("{system}:{}", lines.next()?.strip_prefix("name: ")?);
            Some((lines.next()?.strip_prefix("ID: ")?.parse().ok()?, (name, &format[..])))
        }))
    }
}

/// The size of the field `commit` in `header_page`, which is a `long`.
fn kernel_long_size(header_page: &[u8]) -> Option<u8> {
    let text = String::from_utf8_lossy(header_page);
    let size = text.split_once(" commit;")?.1.split_once("size:")?.1.split_once(';')?.0;
    size.parse().ok().filter(|size| matches!(size, 4 | 8))
}

fn take_name(fields: &mut Cursor) -> Result<String, Malformed> {
    let name = until_nul(fields.rest());
    fields.bytes(name.len() as u64 + 1).map(|_| String::from_utf8_lossy(name).into_owned())
}

fn take_file(fields: &mut Cursor) -> Result<Vec<u8>, Malformed> {
    let size = fields.u64()?;
    Ok(fields.bytes(size)?.into())
}

fn write_file(content: &[u8], out: &mut Vec<u8>) {
    (content.len() as u64).write(out);
    out.extend(content);
}

fn write_files(contents: &[Vec<u8>], out: &mut Vec<u8>) {
    (contents.len() as u32).write(out);
    contents.iter().for_each(|content| write_file(content, out));
}
