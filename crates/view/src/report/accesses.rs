//! `mem report -D`: a line for each memory sample, for other programs to read.

use perfx_data::memory::{PageSize, Weight};
use perfx_data::{Error, Malformed, Sample};
use perfx_profile::query::Filter;
use perfx_profile::stream::{Item, Slice};

use super::table::without_separator;
use crate::text::Text;

/// What the lines hold.
#[derive(Clone, Debug, Default)]
pub struct AccessList {
    /// What parts their fields, if not a space.
    pub separator: Option<String>,
    /// Add the physical address.
    pub physical: bool,
    /// Add the size of the data's page.
    pub page_size: bool,
    /// Which samples have one.
    pub filter: Filter,
}

impl AccessList {
    /// The comment that names the fields.
    pub fn header(&self) -> String {
        let physical = if self.physical { "PHYS ADDR, " } else { "" };
        let page_size = if self.page_size { "DATA PAGE SIZE, " } else { "" };
        format!("# PID, TID, IP, ADDR, {physical}{page_size}LOCAL WEIGHT, DSRC, SYMBOL\n")
    }

    /// The lines of a slice.
    pub fn lines(&self, slice: &Slice) -> Result<Vec<u8>, Error> {
        let mut out = Vec::new();
        for item in slice.chunks().flat_map(|chunk| chunk.items) {
            let item = &item;
            if let Some((_, Some(sample))) = slice.record(item) {
                let (block, offset) = slice.origin(item);
                self.line(slice, item, &sample, &mut out).map_err(|cause| block.damaged(offset, cause))?;
            }
        }
        Ok(out)
    }

    fn line(&self, slice: &Slice, item: &Item, sample: &Sample, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let Some(location) = item.location else { return Ok(()) };
        let (files, threads, thread) = (&slice.timeline.files, &slice.timeline.thread_names, item.thread);
        let function = slice.names.function(slice.names.physical(location));
        let comm = || threads.text_or_id(thread.comm, thread.tid);
        if !self.filter.admits_thread(thread, comm) || !self.filter.admits_function(function, files) {
            return Ok(());
        }
        let (head, tail) = (sample.head(), sample.tail()?);
        let place = format!("{}:{}", files[function.file].path(), function.name);
        let fields = [
            Some(head.pid.to_string()),
            Some(head.tid.to_string()),
            Some(format!("{:#x}", head.ip)),
            Some(format!("{:#x}", head.addr)),
            self.physical.then(|| format!("{:#018x}", tail.phys_addr)),
            self.page_size.then(|| PageSize(tail.data_page_size).to_string()),
            Some(Weight::new(tail.weight, sample.attr).access.to_string()),
            Some(format!("{:#x}", tail.data_src)),
            Some(without_separator(&place, self.separator.as_deref()).into()),
        ];
        let fields = Vec::from_iter(fields.into_iter().flatten());
        out.text(&fields.join(self.separator.as_deref().unwrap_or(" "))).text("\n");
        Ok(())
    }
}
