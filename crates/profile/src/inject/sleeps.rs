//! Where threads slept, and for how long.
//!
//! A `sched_switch` sample has the stack at which a thread left the CPU; a later `sched_stat_*` sample, taken in
//! whichever thread woke it, has the time as its period. Each of the second kind becomes a copy of the first.

use std::collections::BTreeMap;

use foldhash::HashMap;
use perfx_data::tracepoint::{Field, Tracepoints};
use perfx_data::{Block, Header, Malformed, Moment, Record, Sample, SampleType};

use super::Error;

enum Role {
    Switch,
    Exit,
    /// With the field that names the thread.
    Statistic(Field),
    Other,
}

pub(super) struct Sleeps {
    /// By event.
    roles: Vec<Role>,
    /// By thread: each sample in which it left the CPU, or no bytes where it ended.
    switches: HashMap<i32, BTreeMap<Moment, Vec<u8>>>,
}

impl Sleeps {
    pub fn new(header: &Header) -> Result<Self, Error> {
        let formats = Tracepoints::new(header);
        let role = |event| {
            let Some(format) = formats.get(event) else { return Role::Other };
            let has_period = header.event(event).attr().sample_type.contains(SampleType::TID | SampleType::PERIOD);
            match (format.name.as_str(), format.fields.iter().find(|field| field.name == "pid")) {
                ("sched:sched_switch", _) if has_period => Role::Switch,
                ("sched:sched_process_exit", _) => Role::Exit,
                (name, Some(field)) if name.starts_with("sched:sched_stat_") => Role::Statistic(field.clone()),
                _ => Role::Other,
            }
        };
        let roles = Vec::from_iter(header.event_ids().map(role));
        let has_switches = roles.iter().any(|role| matches!(role, Role::Switch));
        if !has_switches || !roles.iter().any(|role| matches!(role, Role::Statistic(_))) {
            return Err(Error::Unfit(
                "there is nothing to merge; record with -g -e sched:sched_switch -e sched:sched_stat_sleep, without -c",
            ));
        }
        Ok(Self { roles, switches: HashMap::default() })
    }

    fn role(&self, sample: &Sample) -> &Role {
        self.roles.get(sample.event.index()).unwrap_or(&Role::Other)
    }

    /// Notes the switches of a block as soon as it is read: an earlier block may hold a later statistic.
    pub fn note(&mut self, block: &Block) {
        for (offset, record) in block.records() {
            let Some(sample) = block.sample(record) else { continue };
            let bytes = match self.role(&sample) {
                Role::Switch => record.bytes.into(),
                Role::Exit => Vec::new(),
                _ => continue,
            };
            self.switches.entry(sample.pid_tid().1).or_default().insert(block.moment(offset, sample.time()), bytes);
        }
    }

    /// Forgets what no sample from `floor` on can need.
    pub fn forget(&mut self, floor: Moment) {
        self.switches.retain(|_, switches| {
            if let Some((&last, _)) = switches.range(..=floor).next_back() {
                *switches = switches.split_off(&last);
            }
            switches.values().any(|bytes| !bytes.is_empty())
        });
    }

    /// Appends what a sample becomes, which may be nothing. Returns false if it is none of the scheduler's.
    pub fn merge(
        &self,
        sample: &Sample,
        moment: Moment,
        header: &Header,
        out: &mut Vec<u8>,
    ) -> Result<bool, Malformed> {
        let Role::Statistic(thread) = self.role(sample) else { return Ok(!matches!(self.role(sample), Role::Other)) };
        let thread = thread.number(sample.tail()?.raw, header.order);
        let last = thread.and_then(|thread| self.switches.get(&(thread as i32))?.range(..=moment).next_back());
        let record = last.and_then(|(_, bytes)| Record::first(bytes, header.order).ok());
        if let Some(switch) = record.map(|record| header.sample(record)).transpose()?.flatten() {
            switch.write_retimed(sample.time().unwrap_or(0), sample.period(), out);
        }
        Ok(true)
    }
}
