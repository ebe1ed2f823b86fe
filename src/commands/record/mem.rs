//! `perfx mem record`: `record` with the machine's events for loads and stores.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Result, bail};
use perfx_data::{AttrFlags, SampleType};
use perfx_record::event::{Level, memory_events};

use super::Record;
use crate::cli::{Command, Context, List, Operands, Options};

#[derive(Default)]
pub struct MemRecord {
    record: Record,
    loads: bool,
    stores: bool,
    latency: Option<u32>,
    list: bool,
}

impl MemRecord {
    fn choose(&mut self, List(kinds): List<String>) -> Result<()> {
        for kind in kinds {
            match kind.as_str() {
                "load" | "ldlat-loads" | "mem-loads" => self.loads = true,
                "store" | "ldlat-stores" | "mem-stores" => self.stores = true,
                "mem-ldst" => (self.loads, self.stores) = (true, true),
                "list" => self.list = true,
                _ => bail!("`{kind}` is not `load` or `store`"),
            }
        }
        Ok(())
    }
}

impl Command for MemRecord {
    const NAME: &str = "mem record";
    const SUMMARY: &str = "Sample loads and stores, with their addresses and costs";
    const OPERANDS: Operands = Record::OPERANDS;

    fn options() -> Options<Self> {
        let of_record = Record::options().without("--event").without("--phys-data").without("-t").without("-p");
        Options::<Self>::new()
            .checked("-t, --type=KINDS", "load, store, or by default both", Self::choose)
            .checked("-e, --event=EVENT", "ldlat-loads or ldlat-stores; list shows what they stand for", Self::choose)
            .value("--ldlat=CYCLES", "only loads that take at least so long", |s, cycles| s.latency = cycles)
            .switch("-p, --phys-data", "record physical addresses", |s, on| {
                s.record.recording.sampling.fields.set(SampleType::PHYS_ADDR, on);
            })
            .switch("-U", "as --all-user", |s, _| s.record.recording.sampling.level = Some(Level::User))
            .switch("-K", "as --all-kernel", |s, _| s.record.recording.sampling.level = Some(Level::Kernel))
            .ignored(&["-f, --force"], "recording reads no file")
            .include(of_record, |s| &mut s.record)
    }

    fn run(mut self, command: Vec<OsString>, context: &Context) -> Result<ExitCode> {
        let events = &mut self.record.events;
        let list =
            memory_events(&events.machine, self.loads || !self.stores, self.stores || !self.loads, self.latency)?;
        if self.list {
            return context.terminal.print(&format!("{list}\n"));
        }
        events.add(&list)?;
        let sampling = &mut self.record.recording.sampling;
        sampling.fields |= SampleType::ADDR | SampleType::DATA_SRC | SampleType::WEIGHT_STRUCT;
        sampling.tracking |= AttrFlags::MMAP_DATA;
        self.record.run(command, context)
    }
}
