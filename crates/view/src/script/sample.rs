//! A sample's line, from behind its event's name, in perf's order of fields.

use perfx_data::memory::Weight;
use perfx_data::sample::{Tail, context};
use perfx_data::{RecordType, Sample};
use perfx_profile::stream::Item;

use super::{EventStyle, Fields, Printer, Scene, details};
use crate::text::{Text, escape};

impl Printer {
    #[inline(always)]
    pub(super) fn print_sample(&self, scene: Scene, item: &Item, event: &EventStyle, out: &mut Vec<u8>) {
        if event.fields.contains(Fields::TRACE) {
            self.print_trace(scene, item, out);
        }
        if event.fields.intersects(Fields::ADDR | Fields::DETAILS) {
            self.print_from_record(scene, item, event, out);
        } else {
            self.print_code(scene, item, event, out);
            self.print_about_place(scene, item, event.instruction_style, out);
        }
        out.text("\n");
    }

    #[inline(always)]
    fn print_trace(&self, scene: Scene, item: &Item, out: &mut Vec<u8>) {
        if let Some(format) = self.tracepoints.get(item.event)
            && let Some(raw) = scene.slice.raw_fields(item)
        {
            let start = out.len();
            format.write(raw, scene.kernel_symbols, out);
            if !format.is_printable {
                escape_from(start, out);
            }
        }
    }

    /// The rest of a line that needs more than its item holds.
    #[inline(never)]
    fn print_from_record(&self, scene: Scene, item: &Item, event: &EventStyle, out: &mut Vec<u8>) {
        let Some((_, Some(sample))) = &scene.slice.record(item) else { return };
        let has = |field| event.fields.contains(field);
        if let (true, Some(data)) = (has(Fields::ADDR), item.data) {
            self.places[event.data_style].write(scene.slice, data, sample.addr().unwrap_or(0), out);
        }
        if event.fields.intersects(Fields::DETAILS) {
            self.print_with_details(scene, item, sample, event, out);
        } else {
            self.print_code(scene, item, event, out);
            self.print_about_place(scene, item, event.instruction_style, out);
        }
    }

    /// A text without an address, if there is a style for it.
    #[inline(always)]
    fn print_about_place(&self, scene: Scene, item: &Item, style: Option<usize>, out: &mut Vec<u8>) {
        if let Some((style, location)) = style.zip(item.location) {
            self.places[style].write(scene.slice, location, 0, out);
        }
    }

    #[inline(always)]
    fn print_code(&self, scene: Scene, item: &Item, event: &EventStyle, out: &mut Vec<u8>) {
        if event.has_chain {
            self.print_chain(scene, item, event, out);
            if self.style.records.contains(&RecordType::CALLCHAIN_DEFERRED)
                && let Some((_, Some(sample))) = scene.slice.record(item)
            {
                print_cookie(&sample, event.fields, out);
            }
        } else if let (true, Some(location)) = (event.fields.contains(Fields::IP), item.location) {
            self.places[event.code_style].write(scene.slice, location, item.ip, out.text(" "));
            self.print_about_place(scene, item, event.line_style, out);
        }
    }

    #[inline]
    pub(super) fn print_chain(&self, scene: Scene, item: &Item, event: &EventStyle, out: &mut Vec<u8>) {
        out.text("\n");
        for frame in scene.chunk.stack(item) {
            self.places[event.code_style].write(scene.slice, frame.location, frame.address, out);
        }
    }

    #[inline(never)]
    fn print_with_details(&self, scene: Scene, item: &Item, sample: &Sample, event: &EventStyle, out: &mut Vec<u8>) {
        let (tail, attr, fields) = (sample.tail().unwrap_or_default(), sample.attr, event.fields);
        details::write_access(fields, &tail, Weight::new(tail.weight, attr), out);
        if fields.contains(Fields::CGROUP) {
            out.text(" ")
                .text(&escape(scene.slice.timeline.cgroups.get(&tail.cgroup).map_or("unknown", String::as_str)));
        }
        self.print_code(scene, item, event, out);
        if fields.contains(Fields::IREGS) {
            details::write_registers(tail.intr_regs, attr.sample_regs_intr, &self.register_names, out);
        }
        if fields.contains(Fields::UREGS) {
            details::write_registers(tail.user_regs, attr.sample_regs_user, &self.register_names, out);
        }
        if fields.intersects(Fields::BRANCHES) {
            self.print_branches(scene, item, &tail, event, out);
        }
        self.print_about_place(scene, item, event.instruction_style, out);
        details::write_pages(fields, &tail, out);
    }

    fn print_branches(&self, scene: Scene, item: &Item, tail: &Tail, event: &EventStyle, out: &mut Vec<u8>) {
        let located = if event.locates_branches() { scene.chunk.branches(item) } else { &[] };
        for (index, branch) in tail.branches.iter().enumerate() {
            let is_apart = event.fields.contains(Fields::BRSTACKSYM) && out.last().is_none_or(u8::is_ascii_whitespace);
            for (end, (before, address)) in
                [(if is_apart { "" } else { " " }, branch.from), ("/", branch.to)].into_iter().enumerate()
            {
                out.text(before);
                if event.fields.contains(Fields::BRSTACK) {
                    out.hex(address);
                }
                if let Some(ends) = located.get(index) {
                    self.places[event.branch_style].write(scene.slice, ends[end].location, 0, out);
                }
            }
            details::write_branch_flags(branch.flags, out);
        }
    }
}

/// The frame that stands for the user frames in a later record.
fn print_cookie(sample: &Sample, fields: Fields, out: &mut Vec<u8>) {
    if let Some(cookie) = context::cookie(sample.callchain().unwrap_or_default().iter()) {
        let text_if = |field, text| if fields.intersects(field) { text } else { "" };
        out.format(format_args!("\t{cookie:16x}")).text(text_if(Fields::SYM, " (cookie)"));
        out.text(text_if(Fields::DSO | Fields::DSOFF, " ([unknown])")).text("\n");
    }
}

/// Makes the bytes from `start` on safe to show. A tracepoint's strings are whatever a program passed. Tabs stay,
/// as some formats lay out their text with them.
#[inline]
fn escape_from(start: usize, out: &mut Vec<u8>) {
    if out[start..].iter().fold(false, |any, byte| any | !matches!(byte, b' '..=b'~')) {
        let bytes = out.split_off(start);
        for (index, part) in String::from_utf8_lossy(&bytes).split('\t').enumerate() {
            out.text(if index == 0 { "" } else { "\t" }).text(&escape(part));
        }
    }
}
